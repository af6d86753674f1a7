from dataclasses import asdict

import numpy as np
import pytest
import scipy.sparse as sp

from oxicuda_py.backends.cuda.limits import Limits
from oxicuda_py.backends.cuda.residual_solver import KERNEL
from oxicuda_py.backends.problem import Problem
from oxicuda_py.backends.reference import ReferenceBackend
from oxicuda_py.sparse.rows import Rows
from tests.cuda.cases import (
    KINDS,
    SETTINGS,
    assert_optimal,
    assert_same_bits,
    dense_weights,
    interactions,
    solve,
    true_steps,
)
from tests.slim_checks import random_term
from tests.solver_parts import footprint

COLUMNS = [0, 1, 7, 20, 33, 43, 44]
ONE_WARP, WIDE = ((None, 32),), ((None, 96),)
SUPPORT_FITS = {"working_set": 30, "newcomers": 2}
SUPPORT_OVERFLOWS = {"working_set": 6, "newcomers": 2}

# The solver, its number of head items, and the limits that force a path.
PATHS = {
    "gram": ("gram", 0, {}),
    "gram, one warp": ("gram", 0, {"greedy_threads": 32}),
    "gram, working sets": ("gram", 0, SUPPORT_FITS),
    "gram, support overflows": ("gram", 0, SUPPORT_OVERFLOWS),
    "residual": ("residual", 0, {"widths": ONE_WARP}),
    "residual, head": ("residual", 6, {"widths": ONE_WARP, "direct_share": 2}),
    "residual, all head": ("residual", 45, {}),
    "residual, wide": ("residual", 6, {"widths": WIDE, "candidates_per_warp": 4}),
    "residual, tiers": ("residual", 3, {"widths": ((30, 32), (44, 64), (None, 96))}),
    "residual, greedy": ("residual", 6, {"max_sweeps": 1, "direct_share": 2}),
    "residual, support overflows": ("residual", 6, {"max_sweeps": 0, **SUPPORT_OVERFLOWS}),
}
MAIN_PATHS = ["gram, working sets", "residual, head", "residual, wide", "residual, greedy"]


def solve_by(cuda, path, x, columns=COLUMNS, **request):
    solver, n_head, limits = PATHS[path]
    return solve(cuda(**limits), x, solver, columns, n_head=min(n_head, x.shape[1]), **request)


@pytest.mark.parametrize("path", PATHS)
@pytest.mark.parametrize("kind", KINDS)
def test_every_path_reaches_the_optimum(cuda, path, kind):
    x = interactions(kind)
    assert_optimal(x, solve_by(cuda, path, x), COLUMNS)


@pytest.mark.parametrize("solver", ["gram", "residual"])
@pytest.mark.parametrize("threads", [32, 256, "as shipped"])
def test_more_candidates_than_threads_and_slots(cuda, solver, threads):
    limits = asdict(Limits())
    if threads != "as shipped":
        limits |= {"greedy_threads": threads, "widths": ((None, 2 * threads),)}
    x = interactions("signed" if threads == 32 else "binary", 200, 300, density=0.06)
    settings = SETTINGS._replace(lambda_l2=60.0)
    backend = cuda(**limits | {"max_sweeps": 2})
    solution = solve(backend, x, solver, [0, 150], n_head=40, settings=settings)
    assert_optimal(x, solution, [0, 150], settings)


@pytest.mark.parametrize("path", MAIN_PATHS)
def test_weights_match_the_reference_at_a_tight_tolerance(cuda, path):
    x, settings = interactions("fractions"), SETTINGS._replace(tol=1e-6)
    expected = solve(ReferenceBackend(1), x, "gram", COLUMNS, settings=settings._replace(tol=2e-7))
    solution = solve_by(cuda, path, x, settings=settings)
    np.testing.assert_allclose(dense_weights(solution, x), dense_weights(expected, x), atol=5e-6)


@pytest.mark.parametrize("path", [*MAIN_PATHS, "residual, tiers"])
def test_bits_depend_on_neither_workers_nor_batches(cuda, path):
    x = interactions("fractions")
    together = solve_by(cuda, path, x, n_workers=1)
    assert_same_bits(together, solve_by(cuda, path, x, n_workers=5))
    apart = [dense_weights(solve_by(cuda, path, x, [column]), x)[0] for column in COLUMNS]
    np.testing.assert_array_equal(apart, dense_weights(together, x))


@pytest.mark.emulator
@pytest.mark.parametrize("cuda", ["emulated_cuda"], indirect=True)
@pytest.mark.parametrize("path", MAIN_PATHS)
def test_bits_do_not_depend_on_the_order_of_threads(cuda, emulated_cuda, path):
    x = interactions("fractions")
    forward = solve_by(cuda, path, x)
    emulated_cuda.reversed, emulated_cuda.resident_blocks = True, 2
    assert_same_bits(forward, solve_by(cuda, path, x))


@pytest.mark.parametrize("path", MAIN_PATHS)
@pytest.mark.parametrize("kind", ["ratings", "signed"])
def test_only_allowed_items_get_weights_whatever_the_start(cuda, path, kind):
    x, rng = interactions(kind), np.random.default_rng(1)
    allowed = rng.random((len(COLUMNS), 45)) < 0.4
    allowed[1] = False
    listed = Rows.of(sp.csr_array(allowed.astype(np.float32)))
    listed = listed._replace(
        indices=np.concatenate([row[::-1] for row in np.split(listed.indices, listed.indptr[1:-1])])
    )
    wild = Rows.of(sp.csr_array(10 ** rng.uniform(-3, 6, allowed.shape).astype(np.float32)))
    assert_optimal(x, solve_by(cuda, path, x, allowed=listed, start=wild), COLUMNS, allowed=allowed)


@pytest.mark.parametrize("path", MAIN_PATHS)
def test_a_start_at_the_solution_needs_no_update(cuda, path):
    x = interactions()
    cold = solve_by(cuda, path, x, settings=SETTINGS._replace(tol=1e-5))
    warm = solve_by(cuda, path, x, start=cold.weights)
    assert cold.n_updates.any()
    assert not warm.n_updates.any()
    np.testing.assert_array_equal(dense_weights(warm, x), dense_weights(cold, x))


@pytest.mark.parametrize("path", MAIN_PATHS)
def test_a_column_out_of_updates_reports_its_true_step(cuda, path):
    x, columns = interactions(), [0, 1, 7]
    solution = solve_by(cuda, path, x, columns, settings=SETTINGS._replace(max_updates=11))
    assert (solution.n_updates == 11).all()
    np.testing.assert_allclose(solution.max_step, true_steps(x, solution, columns)[0], rtol=1e-5)


@pytest.mark.parametrize("path", MAIN_PATHS)
def test_a_tolerance_below_float32_ends_early(cuda, path):
    settings = SETTINGS._replace(tol=1e-300)
    solution = solve_by(cuda, path, interactions(), [7], settings=settings)
    assert solution.n_updates[0] < settings.max_updates / 20
    assert 0 < solution.max_step[0] < 1e-6


@pytest.mark.parametrize("path", MAIN_PATHS)
def test_a_correlation_equal_to_the_penalty_gives_no_weight(cuda, path):
    x = sp.csr_array(np.array([[1, 1, 1], [1, 1, 1], [1, 0, 1]], np.float32))
    solution = solve_by(cuda, path, x, [0], settings=SETTINGS._replace(lambda_l1=2.0))
    np.testing.assert_allclose(dense_weights(solution, x), [[0, 0, 1 / 5]], rtol=1e-6)


@pytest.mark.parametrize("path", MAIN_PATHS)
@pytest.mark.parametrize("matrix", [np.zeros((3, 4)), np.eye(4), np.ones((3, 1)), -np.eye(2)])
def test_nothing_to_learn(cuda, path, matrix):
    x = sp.csr_array(matrix.astype(np.float32))
    solution = solve_by(cuda, path, x, np.arange(x.shape[1]))
    assert solution.weights.n_rows == x.shape[1]
    assert not solution.weights.lengths.any()
    assert not solution.max_step.any()


def test_identical_items_converge_though_a_wide_block_moves_them_at_once(cuda):
    x = sp.csr_array(np.ones((3, 24), np.float32))
    assert_optimal(x, solve_by(cuda, "residual, wide", x, [9]), [9])


@pytest.mark.parametrize("path", PATHS)
@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind != "signed"])
def test_every_path_solves_a_given_term(cuda, path, kind):
    x = interactions(kind)
    term = random_term(x, density=0.8)
    assert term.lengths[44] and not x[:, [44]].nnz  # It has a term, though it has no user.
    solution = solve_by(cuda, path, x, term=term)
    assert solution.weights.lengths.all()
    assert_optimal(x, solution, COLUMNS, term=term)


@pytest.mark.parametrize("path", MAIN_PATHS)
@pytest.mark.parametrize("factor", [1e-12, 1e-4, 1e9, 1e20])
def test_a_term_need_not_be_on_the_scale_of_g(cuda, path, factor):
    """With no λ₁, the weights are in proportion to the term."""
    x, settings = interactions("fractions"), SETTINGS._replace(lambda_l1=0.0, tol=1e-5)
    term = random_term(x)
    expected = dense_weights(solve_by(cuda, path, x, term=term, settings=settings), x)
    term = term._replace(values=term.values * np.float32(factor))
    settings = settings._replace(tol=1e-5 * min(factor, 1))
    found = dense_weights(solve_by(cuda, path, x, term=term, settings=settings), x)
    np.testing.assert_allclose(found / factor, expected, atol=1e-4)


@pytest.mark.parametrize("path", MAIN_PATHS)
def test_g_as_the_term_gives_the_weights_of_no_term(cuda, path):
    x, settings = interactions(), SETTINGS._replace(tol=1e-6)
    gram = (x.T @ x).toarray()
    np.fill_diagonal(gram, 0)
    plain, given = (
        dense_weights(solve_by(cuda, path, x, settings=settings, term=term), x)
        for term in (None, Rows.of(sp.csr_array(gram)))
    )
    np.testing.assert_allclose(given, plain, atol=5e-6)


@pytest.mark.parametrize("path", MAIN_PATHS)
def test_a_term_holds_with_allowed_items_and_any_start(cuda, path):
    x, rng = interactions(), np.random.default_rng(1)
    term, allowed = random_term(x, density=0.6), rng.random((len(COLUMNS), 45)) < 0.6
    listed = Rows.of(sp.csr_array(allowed.astype(np.float32)))
    wild = Rows.of(sp.csr_array(10 ** rng.uniform(-3, 6, allowed.shape).astype(np.float32)))
    solution = solve_by(cuda, path, x, term=term, allowed=listed, start=wild)
    allowed &= term.to_csr(45)[COLUMNS].toarray() > 0
    assert_optimal(x, solution, COLUMNS, allowed=allowed, term=term)


@pytest.mark.parametrize("path", MAIN_PATHS)
def test_with_a_term_bits_repeat_and_a_solution_needs_no_update(cuda, path):
    x = interactions("fractions")
    request = {"term": random_term(x, density=0.8), "settings": SETTINGS._replace(tol=1e-5)}
    cold = solve_by(cuda, path, x, n_workers=1, **request)
    assert_same_bits(cold, solve_by(cuda, path, x, n_workers=5, **request))
    warm = solve_by(cuda, path, x, term=request["term"], start=cold.weights)
    assert not warm.n_updates.any()
    np.testing.assert_array_equal(dense_weights(warm, x), dense_weights(cold, x))


@pytest.mark.parametrize("path", MAIN_PATHS)
def test_a_term_that_is_empty_or_no_more_than_the_penalty_gives_no_weight(cuda, path):
    x = interactions()
    term = random_term(x)
    at_the_penalty = term._replace(values=np.full_like(term.values, 0.5))
    for each in (Rows.empty(45), at_the_penalty):
        solution = solve_by(cuda, path, x, term=each, settings=SETTINGS._replace(lambda_l1=0.5))
        assert not solution.weights.lengths.any()


def launches_of(backend, monkeypatch):
    """Gives a list that gets the blocks, the tasks and the room's bytes of each launch."""
    launches, launch = [], backend.gpu.launch

    def record(kernel, grid, threads, *args, **options):
        if kernel == KERNEL:
            (_, (_, n_tasks, _), *_), _, (_, _, words, _, _) = args
            launches.append((grid[0], n_tasks, 8 * words))
        launch(kernel, grid, threads, *args, **options)

    monkeypatch.setattr(backend.gpu, "launch", record)
    return launches


@pytest.mark.parametrize("path", [path for path in MAIN_PATHS if path.startswith("residual")])
@pytest.mark.parametrize("kind", ["binary", "fractions", "signed"])
def test_bits_depend_on_neither_the_kind_of_table_nor_the_room(cuda, monkeypatch, path, kind):
    x, (_, n_head, limits) = interactions(kind), PATHS[path]
    launches = launches_of(cuda(), monkeypatch)

    def solution(**changes):
        launches.clear()
        backend = cuda(**limits | changes)
        return solve(backend, x, "residual", COLUMNS, n_head=n_head, n_workers=7)

    direct = solution(direct_share=0)
    assert len(launches) == 1
    assert_same_bits(direct, solution(direct_share=2))
    assert_same_bits(direct, solution(scratch_per_warp=0))
    assert len(launches) > 1


def test_a_column_takes_scratch_for_what_it_touches_and_a_heavy_one_waits_for_more(
    cuda, monkeypatch
):
    n_users, n_items = 60_000, 30_000
    light = sp.block_diag([interactions("binary", 30, 10, 0.4)] * 3)
    padded = sp.block_diag([np.ones((3000, 2)), light]).tocoo()
    x = sp.csr_array((padded.data.astype(np.float32), padded.coords), (n_users, n_items))
    backend, columns = cuda(widths=ONE_WARP, scratch_per_warp=2000), np.arange(32)
    problem, launches = Problem.of(x), launches_of(backend, monkeypatch)
    assert footprint(backend, problem, "residual").per_worker == 2000

    assert_optimal(x, solve(backend, x, "residual", columns, n_workers=12), columns)
    (blocks, n_tasks, room), (_, n_deferred, _) = launches
    assert (blocks, n_tasks, n_deferred) == (12, 32, 2)
    assert room < n_users + n_items  # bytes
