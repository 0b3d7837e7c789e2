"""The benchmarks that run through lmms-eval, which is the `lmms` extra."""
