"""Many videos in one run: shared by `batch` and `eval qa`."""
