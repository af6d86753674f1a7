"""Benchmarks. docs/benchmarks/ has the method and the results."""
