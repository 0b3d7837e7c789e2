"""Loading and saving checkpoints, and the code that they carry."""
