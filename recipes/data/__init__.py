"""From a recipe's data sets to batches."""
