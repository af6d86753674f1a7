"""The `gram` solver: building G, and greedy descent on it."""
