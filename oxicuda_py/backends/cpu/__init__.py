"""The CPU backend: Numba, with explicit vectors and a batch of columns per thread."""
