"""Other SLIM libraries behind one signature: fit(X, l1, l2, n_threads) gives W and the seconds.

Each runs with its default stopping rule. Putting X into a peer's own container is not timed.
"""

import warnings
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec

import numpy as np
import scipy.sparse as sp

from bench.measure import timed


def _scaled_penalties(n_users, l1, l2):
    return {"alpha": (l1 + l2) / n_users, "l1_ratio": l1 / (l1 + l2)}


def fit_irspack(X, l1, l2, n_threads):
    from irspack import SLIMRecommender

    penalties = _scaled_penalties(X.shape[0], l1, l2)
    model, seconds = timed(
        SLIMRecommender(sp.csr_matrix(X), **penalties, n_threads=n_threads).learn
    )
    return sp.csr_array(model.W), seconds


def fit_lenskit(X, l1, l2, n_threads, **limits):
    """LensKit fixes its thread count at its first use in a process."""
    import pandas as pd
    from lenskit.data import DatasetBuilder
    from lenskit.knn.slim import SLIMScorer
    from lenskit.parallel import initialize
    from lenskit.training import TrainingOptions

    initialize(threads=n_threads, backend_threads=1)
    pairs = X.tocoo()
    builder = DatasetBuilder()
    builder.add_entities("item", np.arange(X.shape[1]))
    frame = pd.DataFrame({"user_id": pairs.row, "item_id": pairs.col.astype(np.int64)})
    builder.add_interactions("click", frame, entities=["user", "item"], missing="insert")
    data = builder.build()
    data.interactions().matrix()
    model = SLIMScorer(l1_reg=l1, l2_reg=l2, **limits)
    _, seconds = timed(model.train, data, TrainingOptions())
    return model.weights, seconds


def fit_elastic_net(X, l1, l2, n_threads, columns):
    """scikit-learn on some columns only, as recommender toolkits use it: one regression each."""
    from sklearn.linear_model import ElasticNet

    settings = {"positive": True, "fit_intercept": False, "copy_X": False, "selection": "random"}
    settings |= {"max_iter": 100, "random_state": 0, **_scaled_penalties(X.shape[0], l1, l2)}

    def fit_share(share):
        design, rows = sp.csc_matrix(X, copy=True), []
        for column in share:
            target = design[:, [column]].toarray().ravel()
            own = design.data[design.indptr[column] : design.indptr[column + 1]]
            kept, own[:] = own.copy(), 0
            rows.append(sp.csr_array(ElasticNet(**settings).fit(design, target).coef_[None]))
            own[:] = kept
        return rows

    with warnings.catch_warnings(action="ignore"), ThreadPoolExecutor(n_threads) as pool:
        shares, seconds = timed(list, pool.map(fit_share, np.array_split(columns, n_threads)))
    solved = sp.vstack([row for share in shares for row in share]).tocoo()
    return sp.csr_array(
        (solved.data, (solved.col, columns[solved.row])), (X.shape[1],) * 2
    ), seconds


def implicit_ranking(X, weights, k):
    """A call that gives the best k scores by implicit's item-item model, and the seconds."""
    from implicit.nearest_neighbours import ItemItemRecommender, NearestNeighboursScorer

    model = ItemItemRecommender()
    model.similarity = sp.csr_matrix(weights, dtype=np.float64, copy=True)
    model.scorer = NearestNeighboursScorer(model.similarity)
    histories = sp.csr_matrix(X, dtype=np.float64)
    return lambda: timed(lambda: model.recommend(np.arange(X.shape[0]), histories, N=k)[1])


PEERS = {"irspack": fit_irspack, "lenskit": fit_lenskit}


def installed_peers():
    """The peers that can fit a whole model here."""
    return {name: fit for name, fit in PEERS.items() if find_spec(name)}
