"""Pose benchmarks."""
