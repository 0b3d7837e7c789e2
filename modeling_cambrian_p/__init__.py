"""The model. Its modules are flat siblings, because they travel with saved checkpoints."""
