"""The trainer, its arguments and its optimiser."""
