"""Fits that several benchmarks share. Each peer's is timed once in a run."""

from functools import cache, partial
from typing import NamedTuple

import numpy as np
import pytest
import scipy.sparse as sp

import oxicuda_py as ox
from bench import datasets, peers
from bench.measure import best_of, peak_memory, peak_so_far, timed
from bench.objective import objective
from oxicuda_py.backends.selection import select_backend
from oxicuda_py.data.ids import IdIndex
from oxicuda_py.sparse.rows import Rows

# λ₁ and λ₂, at which LensKit's fit is the unit of time. Gowalla's are those of BARS.
PUBLISHED = {"gowalla": (0.000149, 149.29), "citeulike-a": (0.00619, 147.1)}
SAMPLED_COLUMNS, K = 64, 20


class Measured(NamedTuple):
    seconds: float
    peak_bytes: int
    objective: float
    sampled_objective: float
    ndcg: float | None


def fit_oxicuda(X, l1, l2, n_threads, **others):
    model = ox.SLIM(lambda_l1=l1, lambda_l2=l2, backend="cpu", n_threads=n_threads, **others)
    _, seconds = timed(model.fit, X)
    return model.weights_, seconds


@cache
def measured(library, name, l1, l2, n_threads):
    """A fit in a process of its own, whose peak memory is then the library's."""
    has_test = name in PUBLISHED and datasets.paths(name)
    test = held_out_matrix(name) if has_test else None
    return peak_memory(_measure, library, datasets.load(name), test, l1, l2, n_threads)[0]


def _measure(library, X, test, l1, l2, n_threads):
    fit = fit_oxicuda if library == "oxicuda" else peers.PEERS[library]
    # A second fit of ours is always timed, since the first loads the compiled code.
    weights, seconds = best_of(partial(fit, X, l1, l2, n_threads), 1 + (library == "oxicuda"))
    peak = peak_so_far()
    objectives = (objective(X, weights, l1, l2, columns) for columns in (None, sample(X)))
    return Measured(seconds, peak, *objectives, None if test is None else ndcg(X, weights, test))


def sample(X):
    """Columns at even steps through the order of popularity."""
    by_popularity = np.argsort(-np.bincount(X.indices, minlength=X.shape[1]), kind="stable")
    parts = np.array_split(by_popularity, SAMPLED_COLUMNS)
    return np.array([part[len(part) // 2] for part in parts])


@cache
def train_and_test(name):
    if not (paths := datasets.paths(name)):
        pytest.skip(f"OXICUDA_DATA does not name a folder with {name}/ in it")
    return [ox.read_interactions(paths[0].with_stem(p), binary=True) for p in ("train", "test")]


def held_out_matrix(name):
    """With the rows and columns of the training part, which has all of its users and items."""
    train, test = train_and_test(name)
    users, items = test.matrix.nonzero()
    users = IdIndex(train.user_ids).require(test.user_ids, "user")[users]
    items = IdIndex(train.item_ids).require(test.item_ids, "item")[items]
    return sp.csr_array((np.ones(len(users)), (users, items)), train.shape)


def ndcg(X, weights, test):
    """NDCG@20 of any library's weights, with the whole catalogue ranked but for the seen items."""
    weights, seen = sp.csr_array(weights, dtype=np.float32).sorted_indices(), Rows.of(X)
    top, _ = select_backend("cpu").ranker(weights).top_k(seen, seen, None, K)
    hits = test[np.arange(len(top))[:, np.newaxis], top].toarray() > 0
    gains, n_relevant = 1 / np.log2(np.arange(K) + 2), np.diff(test.indptr)
    ideal = np.cumsum(gains)[np.minimum(n_relevant, K) - 1]
    return float(np.mean((hits @ gains / ideal)[n_relevant > 0]))
