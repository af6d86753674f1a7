"""Ridge2FoldCV beside scikit-matter's, in one run, on the same threads and at the same answer."""

import time

import numpy as np
import pytest
from numpy.testing import assert_allclose
from threadpoolctl import threadpool_limits

import oxicuda_py as ox
from bench.measure import timed
from bench.ridge_workloads import WORKLOADS

skmatter = pytest.importorskip("skmatter.linear_model", reason="scikit-matter is not installed")

TARGETS = {"A": 2, "B": 1, "Large": 8, "Ill-conditioned": 4}
ROUNDS = {"A": 15, "B": 15, "Large": 1, "Ill-conditioned": 1}
# Relative. In the ill-conditioned two, both libraries are rounded by ε times a condition number of
# 1e8 (B, down to its lowest cutoff) or 1e10.
AGREEMENT = {"A": 1e-8, "B": 1e-7, "Large": 1e-8, "Ill-conditioned": 1e-6}
# Idle BLAS threads spin for a moment, which would slow whichever library came next.
SETTLE_SECONDS = 0.3


@pytest.mark.parametrize(
    ("name", "method"),
    [
        ("A", "tikhonov"),
        ("A", "cutoff"),
        ("B", "tikhonov"),
        ("B", "cutoff"),
        ("Large", "tikhonov"),
        ("Ill-conditioned", "tikhonov"),
    ],
)
def test_ridge(target, benchmark, record, n_threads, name, method):
    workload = WORKLOADS[name]()
    data, settings = (workload.x, workload.y), workload.settings(method)
    ours = workload.model(method, backend="cpu", n_threads=n_threads)
    theirs = skmatter.Ridge2FoldCV(**settings)
    with threadpool_limits(n_threads):
        ours.fit(*data)  # loads the libraries
        time.sleep(SETTLE_SECONDS)
        their_seconds = min(timed(theirs.fit, *data)[1] for _ in range(ROUNDS[name]))
        time.sleep(SETTLE_SECONDS)
        benchmark.pedantic(ours.fit, data, rounds=ROUNDS[name])
    seconds = benchmark.stats["min"]

    coef_gap = np.abs(ours.coef_ - theirs.coef_).max() / np.abs(theirs.coef_).max()
    error, their_error = workload.test_error(ours), workload.test_error(theirs)
    record(
        "ridge",
        {
            "workload": name,
            "method": method,
            "seconds": round(seconds, 4),
            "skmatter_seconds": round(their_seconds, 4),
            "speedup": round(their_seconds / seconds, 2),
            "target": TARGETS[name],
            "coef_gap": float(f"{coef_gap:.2g}"),
            "test_mse": float(f"{error:.4g}"),
            "skmatter_test_mse": float(f"{their_error:.4g}"),
        },
    )
    assert ours.alpha_ == theirs.alpha_
    assert_allclose(ours.cv_values_, theirs.cv_values_, rtol=AGREEMENT[name])
    assert coef_gap <= AGREEMENT[name]
    assert error <= their_error * (1 + AGREEMENT[name])
    what = f"Ridge, {name}, {method}: speed-up over scikit-matter"
    target(what, their_seconds / seconds, TARGETS[name])


@pytest.mark.parametrize("method", ["tikhonov", "cutoff"])
@pytest.mark.parametrize("alpha_type", ["absolute", "relative"])
@pytest.mark.parametrize("targets", [(), (1,), (12,)])
@pytest.mark.parametrize("shape", [(201, 20), (60, 40), (30, 90)])
def test_ridge_is_a_drop_in(shape, targets, alpha_type, method):
    rng = np.random.default_rng(0)
    x = rng.standard_normal(shape)
    y = x @ rng.standard_normal((shape[1], *targets)) + rng.standard_normal((shape[0], *targets))
    alphas = np.geomspace(1e-3, 0.9, 8) * (1 if alpha_type == "relative" else 10)
    settings = alphas, alpha_type, method
    ours = ox.Ridge2FoldCV(*settings, random_state=1, fit_intercept=False).fit(x, y)
    theirs = skmatter.Ridge2FoldCV(*settings, random_state=1).fit(x, y)
    for name in ("cv_values_", "alpha_", "best_score_", "coef_", "n_samples_in_", "n_features_in_"):
        assert_allclose(getattr(ours, name), getattr(theirs, name), rtol=1e-8, strict=True)
    assert_allclose(ours.predict(x), theirs.predict(x), rtol=1e-8, strict=True)
