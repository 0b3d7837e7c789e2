"""Frames in, trajectories out. The top-level modules travel with saved checkpoints."""
