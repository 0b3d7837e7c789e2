"""Question-answering benchmarks."""
