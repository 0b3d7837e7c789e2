"""Faster and smaller layers, and all that touches torch's private parts."""
