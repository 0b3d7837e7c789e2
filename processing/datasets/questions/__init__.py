"""Questions whose answers follow from geometry."""
