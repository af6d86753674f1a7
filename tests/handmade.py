"""Models with weights that a test chooses, so that it knows the right ranking."""

import numpy as np
import scipy.sparse as sp

import oxicuda_py as ox
from oxicuda_py.models.fitter import Solved
from oxicuda_py.models.loading import fitter_class
from oxicuda_py.serving.popularity import item_popularity


def model_with(weights, backend="numpy", *, dense=False, data=None, **parameters):
    """A SLIM, or an EASE if `dense`. `data` gives it ids, popularity and a rule."""
    matrix = sp.csr_array(weights, dtype=np.float32)
    matrix.sum_duplicates()
    n_items = matrix.shape[0]
    if data is None:
        data = ox.Interactions(sp.csr_array((1, n_items)))
    model = (ox.EASE if dense else ox.SLIM)(backend=backend, **parameters)
    weights = matrix.toarray() if dense else matrix
    solved = Solved(weights, item_popularity(data.matrix), {"backend_": backend, "lambda_l2_": 1})
    model._hold(fitter_class(model)(model, data).item_model(solved).contents)
    return model


def random_sparse(shape, density, seed, values=(1,)):
    """Small whole numbers by default, whose float32 sums are exact and often tie."""
    rng = np.random.default_rng(seed)
    return sp.random_array(
        shape,
        density=density,
        format="csr",
        rng=rng,
        data_sampler=lambda size: rng.choice(np.float32(values), size),
    )


def plain_ranking(scores, eligible, k, popularity=None):
    """One user's list, by sorting in Python. Popularity orders the items that score 0."""
    fill = np.zeros(len(scores)) if popularity is None else popularity * (scores == 0)
    return sorted(eligible, key=lambda item: (-scores[item], -fill[item], item))[:k]
