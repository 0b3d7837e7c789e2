"""Refining a path as its frames arrive, from the frames so far."""
