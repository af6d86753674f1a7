"""Sparse rows as compiled code takes them: reading, rearranging and pruning."""
