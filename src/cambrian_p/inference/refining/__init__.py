"""The ways from inference into refinement: for a whole video, and for frames as they arrive."""
