"""How good a model is on held-out interactions, beside the baselines."""
