"""How well ranked lists, from any source, predict held-out interactions."""
