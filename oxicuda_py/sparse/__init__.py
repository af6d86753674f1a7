"""Sparse rows as plain arrays, which every layer shares. It needs NumPy alone."""
