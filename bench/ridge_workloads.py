"""The regression problems that the ridge example, tests and benchmarks share."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from sklearn.datasets import make_regression
from sklearn.model_selection import KFold, train_test_split

import oxicuda_py as ox

SEED = 12616


class Workload(NamedTuple):
    x: np.ndarray
    y: np.ndarray
    x_test: np.ndarray
    y_test: np.ndarray
    alphas: np.ndarray

    def settings(self, method: str = "tikhonov") -> dict[str, Any]:
        """The arguments of scikit-matter's Ridge2FoldCV."""
        folds = KFold(2, shuffle=True, random_state=SEED)
        return {"alphas": self.alphas, "regularization_method": method, "cv": folds}

    def model(self, method: str = "tikhonov", **options: Any) -> Any:
        """Ours for the same problem, so with no intercept, which scikit-matter does not fit."""
        return ox.Ridge2FoldCV(**self.settings(method), fit_intercept=False, **options)

    def test_error(self, model: Any) -> float:
        return float(np.mean((model.predict(self.x_test) - self.y_test) ** 2))


def workload_a() -> Workload:
    """500 × 400 with one target and no noise: each fold is underdetermined, the whole is not."""
    x, y = make_regression(n_samples=1000, n_features=400, random_state=SEED)
    return _halved(x, y, np.geomspace(1e-12, 1e-1, 12))


def workload_b() -> Workload:
    """500 × 400 of low effective rank. The 400 targets are the features in another order."""
    shape = {"n_informative": 400, "effective_rank": 5, "tail_strength": 1e-9}
    x, _ = make_regression(n_samples=1000, n_features=400, random_state=SEED, **shape)
    y = x[:, np.random.default_rng(SEED).permutation(400)]
    return _halved(x, y, np.geomspace(1e-8, 1e-1, 20))


def large(size: int = 1000) -> Workload:
    """8·size × size with `size` targets, and a condition number of about 100."""
    return _graded(size, smallest_scale=1e-2, noise=1.0, alphas=np.geomspace(1e-3, 1e3, 30))


def ill_conditioned(size: int = 1000) -> Workload:
    """As `large`, with a condition number of 1e10, whose square float64 cannot hold."""
    return _graded(size, smallest_scale=1e-10, noise=1e-8, alphas=np.geomspace(1e-20, 1e-2, 30))


WORKLOADS: dict[str, Callable[[], Workload]] = {
    "A": workload_a,
    "B": workload_b,
    "Large": large,
    "Ill-conditioned": ill_conditioned,
}


def _halved(x: np.ndarray, y: np.ndarray, alphas: np.ndarray) -> Workload:
    x, x_test, y, y_test = train_test_split(x, y, test_size=0.5, random_state=SEED)
    return Workload(x, y, x_test, y_test, alphas)


def _graded(size: int, smallest_scale: float, noise: float, alphas: np.ndarray) -> Workload:
    rng = np.random.default_rng(SEED)
    rotation = np.linalg.qr(rng.standard_normal((size, size)))[0]
    x = (rng.standard_normal((9 * size, size)) * np.geomspace(1, smallest_scale, size)) @ rotation
    y = x @ rng.standard_normal((size, size)) + noise * rng.standard_normal((9 * size, size))
    return Workload(x[size:], y[size:], x[:size], y[:size], alphas)
