"""Training: settings, the data mixture, the trainer and the built-in recipes."""
