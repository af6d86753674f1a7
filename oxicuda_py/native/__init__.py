"""All that Numba compiles, behind plain typed functions."""
