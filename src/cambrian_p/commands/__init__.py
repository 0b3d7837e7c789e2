"""One module for each group of commands. They import their heavy parts only when run."""
