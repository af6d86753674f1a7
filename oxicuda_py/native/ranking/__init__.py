"""Scoring histories, and selecting their best items."""
