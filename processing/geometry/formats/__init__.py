"""The file formats of a trajectory."""
