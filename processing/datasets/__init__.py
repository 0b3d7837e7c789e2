"""Posed clips and manifest rows, from data sets on disk and from generated rooms."""
