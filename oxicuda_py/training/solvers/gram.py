"""The work of the `gram` solver: greedy descent on a dense G."""

import numpy as np

from oxicuda_py.training.solvers.estimates import Bands, Estimate, seconds_for


def estimate(bands: Bands, costs: tuple[float, ...], tile: int) -> Estimate:
    """The costs are those of an entry of G, a weight, and an entry in a weight's row of G."""
    n_items, candidates = float(bands.problem.n_items), bands.chances @ bands.sizes
    # A rule of thumb: the support grows with the root of the candidates, and with λ₂ over λ₁.
    growth = (2 + 8 * np.sqrt(bands.shrinkage)) / np.sqrt(1 + bands.sparsity)
    if bands.problem.linear_term is not None:  # It lists the pairs that are likely to have weights.
        growth *= 2
    weights = float(np.minimum(candidates, np.sqrt(candidates) * growth) @ bands.sizes)
    return Estimate(seconds_for((n_items**2, weights, weights * n_items), costs), holds_gram=True)
