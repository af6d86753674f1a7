"""Interactions: reading them from files, their ids, checking matrices, splitting, and writing."""
