"""Geometry and least squares, which know nothing of videos."""
