"""Camera poses, trajectories and their files. Only NumPy, so that these import quickly."""
