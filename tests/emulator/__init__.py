"""Runs the real CUDA sources and their real launchers on a CPU. See docs/internals/kernels.md."""
