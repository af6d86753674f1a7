"""The linear term of what followed what, and the second hop."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import nnls

import oxicuda_py as ox
from oxicuda_py.data.interactions import events_of
from oxicuda_py.native.order import EVENTS_PER_STEP
from oxicuda_py.training.order import MOST_REPEATS, Sequences, lag_weights
from tests import logs

LOGS = {
    "baskets": logs.shop(40, 25),
    "sessions": logs.sessions(150, 25),
    "rows": logs.sessions(150, 25)[["user", "item"]],
}


def plain_term(log, window, reverse_weight, user_weights):
    B = np.zeros((25, 25))
    for user, baskets in logs.steps_of(log).items():
        for s, sources in enumerate(baskets):
            for t, targets in enumerate(baskets):
                if abs(t - s) <= window:
                    weight = max(abs(t - s), 1) ** -0.5 * (reverse_weight if t < s else 1)
                    B[np.ix_(sources, targets)] += user_weights[user] * weight
    np.fill_diagonal(B, 0)
    return B


def term_of(log, kernel, n_threads=1):
    data = ox.read_interactions(log)
    sequences = Sequences(events_of(data), data.rule)
    return sequences.pairs(kernel, np.ones(data.shape[0]), n_threads).to_csr(data.shape[1])


@pytest.mark.parametrize("log", LOGS.values(), ids=LOGS)
@pytest.mark.parametrize("solver", ["gram", "residual"])
def test_a_fit_is_the_float64_solution_for_the_plainly_counted_term(log, solver):
    settings = {"lambda_l1": 0.5, "lambda_l2": 10, "user_normalization": 0.5, "tol": 1e-6}
    model = ox.SLIM(order_window=3, reverse_weight=0.3, solver=solver, **settings).fit(log)
    X = ox.read_interactions(log).matrix.toarray().astype(float)
    c = X.sum(axis=1) ** -0.5
    c *= X.sum() / (c @ X.sum(axis=1))
    B, G = plain_term(log, 3, 0.3, c), X.T @ (c[:, None] * X) + 10 * np.eye(25)
    for j in range(25):
        others = np.arange(25) != j
        root = np.linalg.cholesky(G[np.ix_(others, others)])
        best = nnls(root.T, np.linalg.solve(root, B[others, j] - 0.5))[0]
        assert_allclose(model.weights_.toarray()[others, j], best, atol=1e-4)


def test_with_every_lag_alike_the_term_is_the_gram_matrix():
    log = LOGS["baskets"].drop_duplicates(["user", "item"])
    log = log.assign(rating=np.random.default_rng(0).integers(1, 6, len(log)))
    X = ox.read_interactions(log).matrix.toarray()
    assert_array_equal(term_of(log, np.ones(41)).toarray(), (X.T @ X) * (1 - np.eye(25)))


def test_the_term_has_the_same_bits_on_any_threads_and_for_any_order_of_timed_rows():
    log, kernel = LOGS["baskets"], lag_weights(5, 0.3)
    expected = term_of(log, kernel)
    assert expected.has_sorted_indices
    assert (term_of(log.sample(frac=1, random_state=0), kernel, 3) != expected).nnz == 0


def test_a_huge_basket_costs_in_proportion_to_its_size():
    n_items = 20_000
    term = term_of(pd.DataFrame({"user": 0, "item": range(n_items), "timestamp": 5}), [1, 1, 1])
    assert term.nnz <= EVENTS_PER_STEP * n_items
    assert np.diff(term.indptr).min() > 0 and term.data.max() == 1


def test_a_bot_cannot_tie_two_items_together():
    kernel = lag_weights(20, 1)
    term = term_of(pd.DataFrame({"user": 0, "item": [0, 1] * 50_000}), kernel)
    assert 0 < term.max() < MOST_REPEATS * kernel.sum()


def test_two_hops_add_the_square_of_the_weights():
    log, settings = LOGS["sessions"], {"lambda_l2": 30, "order_window": 2}
    W = ox.SLIM(**settings).fit(log).weights_.toarray()
    found = ox.SLIM(two_hops=1.5, **settings).fit(log).weights_
    assert found.has_canonical_format
    assert_allclose(found.toarray(), W + 1.5 * (W @ W) * (1 - np.eye(25)), atol=1e-6)
    pruned = ox.SLIM(two_hops=1.5, row_top_k=4, **settings).fit(log).weights_
    assert np.diff(pruned.indptr).max() == 4


def test_a_checkpoint_knows_the_order_that_it_was_made_from(tmp_path):
    log, model = LOGS["rows"], ox.SLIM(order_window=2)
    first = model.fit(log, checkpoint=tmp_path).weights_
    assert (model.fit(log, checkpoint=tmp_path).weights_ != first).nnz == 0
    with pytest.raises(ox.RecsysError, match="checkpoint"):
        model.fit(log[::-1], checkpoint=tmp_path)
