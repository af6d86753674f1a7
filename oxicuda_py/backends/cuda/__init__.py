"""The CUDA backend: the only package that imports CuPy."""
