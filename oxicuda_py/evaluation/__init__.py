"""How good a model is on held-out interactions, and the search for its penalties."""
