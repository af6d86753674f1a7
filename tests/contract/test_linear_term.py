"""SLIM for a given linear term and for `row_neighbors`, held to optimality in float64."""

from dataclasses import replace

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal

import oxicuda_py as ox
from oxicuda_py.backends.selection import backend_for
from oxicuda_py.parameters import checked
from oxicuda_py.sparse.rows import Rows
from oxicuda_py.training import arrangement, batching, checkpoint, neighbors
from oxicuda_py.training.arrangement import sorting_bytes
from oxicuda_py.training.trainer import Trainer
from tests.cuda.cases import interactions
from tests.emulator import standin
from tests.emulator.array import memory
from tests.slim_checks import (
    assert_same_bits,
    assert_solves,
    dense_problem,
    each_solver,
    random_term,
    scrambled,
)

X = scrambled(interactions("fractions", 50, 33))
TERM = random_term(X)
WEIGHTED = {"user_normalization": 0.5, "item_normalization": 0.5}


@pytest.fixture
def parameters(slim):
    return checked(slim(lambda_l1=0.3, lambda_l2=3))


def fit(parameters, term=TERM, **options):
    return Trainer(X, parameters).fit(parameters, linear_term=term, **options)


def strongest(B, k):
    """As a term. B has a row for each item of a history, and no ties."""
    ranks = np.argsort(np.argsort(-B, axis=1), axis=1)
    return Rows.of(sp.csr_array((B * (ranks < k)).T))


@pytest.mark.parametrize("weighting", [{}, WEIGHTED], ids=["plain", "weighted"])
def test_a_given_term_is_solved(parameters, weighting):
    found = fit(parameters := replace(parameters, **weighting))
    assert found.converged.all()
    assert_solves(found.weights, X, parameters, TERM)
    with pytest.raises(AssertionError):
        assert_solves(found.weights, X, parameters)


def test_one_trainer_follows_its_terms_and_parameters_from_warm_starts(parameters):
    trainer, start, other = Trainer(X, parameters), None, random_term(X, seed=1)
    for term, changes in [
        (TERM, {}),
        (other, {}),
        (other, {"item_normalization": 1, "lambda_l1": 0}),
        (None, {"item_normalization": 1}),
        (TERM, WEIGHTED),
    ]:
        changed = replace(parameters, **changes)
        found = trainer.fit(changed, linear_term=term, start=start)
        assert_solves(found.weights, X, changed, term)
        start = found.start
    again = trainer.fit(replace(changed, tol=1e-3), linear_term=TERM, start=start)
    assert not again.n_updates.any()


def test_only_some_columns_are_solved(parameters):
    is_asked = np.arange(33) % 4 == 1
    found = fit(parameters, only=np.flatnonzero(is_asked).astype(np.int32))
    assert found.weights.nnz
    assert_solves(found.weights, X, parameters, TERM, allowed=np.tile(is_asked, (33, 1)))


def test_max_neighbors_narrows_a_term(parameters):
    unit = X.toarray() / np.maximum(np.linalg.norm(X.toarray(), axis=0), 1e-30)
    nearest = strongest(unit.T @ unit * (1 - np.eye(33)), 9).to_csr(33).toarray() > 0
    found = fit(replace(parameters, max_neighbors=9))
    assert_solves(found.weights, X, parameters, TERM, allowed=nearest)


def test_an_empty_term_gives_no_weight(parameters):
    found = fit(parameters, Rows.empty(33))
    assert found.converged.all() and not found.weights.nnz


def test_a_checkpoint_resumes_with_its_own_term_alone(parameters, tmp_path, monkeypatch):
    def interrupt(fraction):
        if fraction > 0:
            raise KeyboardInterrupt

    monkeypatch.setattr(checkpoint, "SAVE_SECONDS", 0)
    monkeypatch.setattr(batching, "WORK_PER_OVERHEAD", 0)
    with pytest.raises(KeyboardInterrupt):
        fit(parameters, checkpoint=tmp_path, progress=interrupt)
    for other in (None, random_term(X, seed=1)):
        with pytest.raises(ox.InvalidConfig, match=r"differs in its linear term\."):
            fit(parameters, other, checkpoint=tmp_path)
    with pytest.raises(ox.InvalidConfig, match=r"differs in its row_neighbors\."):
        fit(replace(parameters, row_neighbors=3), checkpoint=tmp_path)
    resumed = fit(parameters, checkpoint=tmp_path)
    assert_array_equal(resumed.weights.toarray(), fit(parameters).weights.toarray())


@pytest.mark.parametrize("term", [None, TERM], ids=["G", "given"])
@pytest.mark.parametrize("k", [1, 6, 10**30])
def test_row_neighbors_solves_exactly_on_the_largest_entries_of_each_row(parameters, term, k):
    parameters = replace(parameters, row_neighbors=k, **WEIGHTED)
    found = fit(parameters, term)
    assert found.converged.all()
    assert 0 < np.diff(found.weights.indptr).max() <= k
    kept = strongest(dense_problem(X, parameters, term)[1], min(k, 33))
    assert_solves(found.weights, X, parameters, kept)


def test_a_large_catalogue_keeps_no_entry_that_lambda_rules_out(parameters, monkeypatch):
    monkeypatch.setattr(neighbors, "MOST_ENTRIES_SHARED", 0)
    trainer, kept = Trainer(X, parameters), strongest(dense_problem(X, parameters)[1], 6)
    plans = []
    for lambda_l1 in (3, 0.1):
        changed = replace(parameters, lambda_l1=lambda_l1, row_neighbors=6)
        found = trainer.fit(changed)
        assert_solves(found.weights, X, changed, kept)
        plans.append(found.plan)
    assert plans[0].weights_bound < plans[1].weights_bound


def test_a_search_finds_the_strongest_entries_once_for_each_weighting_of_users(slim, monkeypatch):
    parameters, calls = checked(slim(row_neighbors=5)), []
    kind = type(backend_for(parameters))
    find = kind.strongest_gram_rows
    monkeypatch.setattr(kind, "strongest_gram_rows", lambda *a: calls.append(1) or find(*a))
    trainer = Trainer(X, parameters)
    for changes in ({}, {"lambda_l1": 0, "lambda_l2": 9}, {"item_normalization": 1}, WEIGHTED):
        trainer.plan(replace(parameters, **changes))
    assert len(calls) == 2


@pytest.mark.parametrize("shared", [0, 2**25])
def test_a_sample_of_columns_has_the_whole_fits_weights_and_keeps_its_entries(
    parameters, monkeypatch, shared
):
    monkeypatch.setattr(neighbors, "MOST_ENTRIES_SHARED", shared)
    first, only = (
        replace(parameters, row_neighbors=6, tol=1e-7),
        np.arange(1, 33, 3, dtype=np.int32),
    )
    settings = [{}, WEIGHTED, {"lambda_l1": 0.1}, WEIGHTED, {"row_neighbors": 40}]
    settings = [replace(first, **changes) for changes in settings]
    wholes = [Trainer(X, each).fit(each).weights.toarray() for each in settings]
    kind, calls = type(backend_for(first)), []
    find = kind.strongest_gram_rows
    monkeypatch.setattr(kind, "strongest_gram_rows", lambda *a: calls.append(1) or find(*a))
    trainer = Trainer(X, first)
    for each, whole in zip(settings, wholes, strict=True):
        found = trainer.fit(each, only=only).weights.toarray()
        assert_allclose(found, whole * np.isin(np.arange(33), only), atol=1e-5)
    assert len(calls) == 2


def test_tied_neighbors_depend_on_neither_names_nor_threads_nor_the_backend(slim):
    x = interactions("binary", 90, 30, 0.3)
    model = slim(row_neighbors=4, lambda_l2=20, n_threads=1).fit(x)
    assert_same_bits(slim(row_neighbors=4, lambda_l2=20, n_threads=5).fit(x), model)
    order, W = np.random.default_rng(0).permutation(30), model.weights_.toarray()
    renamed = slim(row_neighbors=4, lambda_l2=20).fit(x[:, order])
    assert_array_equal(renamed.weights_.toarray(), W[np.ix_(order, order)])
    reference = ox.SLIM(row_neighbors=4, lambda_l2=20, backend="numpy").fit(x)
    assert_allclose(W, reference.weights_.toarray(), atol=5e-4)


@pytest.mark.emulator
@each_solver
def test_row_neighbors_on_a_device_keeps_to_its_plan_and_to_its_bits(
    emulated_cuda, solver, monkeypatch
):
    x = interactions("binary", 150, 40, density=0.5)
    model = ox.SLIM(lambda_l2=500, row_neighbors=9, backend="cuda", solver=solver)
    plan, expected = model.plan(x), ox.SLIM(**model.get_params()).fit(x)
    before = memory.peak = memory.used
    model.fit(x)
    assert memory.peak - before <= max(plan.memory_needed, sorting_bytes(x.shape, x.nnz))
    assert_same_bits(model.fit(standin.asarray(x.toarray())), expected)
    monkeypatch.setattr(arrangement, "sorting_bytes", lambda *_: 2**60)  # The host sorts instead.
    assert_same_bits(model.fit(x), expected)


def test_signed_data_is_refused_with_the_remedy(slim):
    with pytest.raises(ox.InvalidData, match="row_neighbors needs data with no negative value"):
        slim(row_neighbors=3).fit(interactions("signed"))


def test_neighbors_that_cannot_fit_are_refused_before_they_are_found(backend):
    one_basket = sp.csr_array(np.ones((1, 20_000), np.float32))
    with pytest.raises(ox.InsufficientMemory, match=r"1,000 strongest .* Lower row_neighbors"):
        ox.SLIM(row_neighbors=1000, backend=backend, memory_limit="100MB").fit(one_basket)
