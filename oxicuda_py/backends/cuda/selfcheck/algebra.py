"""Each routine of cuBLAS and cuSOLVER that EASE and ridge regression call."""

import numpy as np

from oxicuda_py.backends.algebra import Algebra, Array, add_to_diagonal
from oxicuda_py.backends.cuda.selfcheck.sample import Mismatch
from oxicuda_py.backends.inverse import negated_inverse

_TOLERANCE = 1e-4  # far above float32's rounding here, and far below any wrong answer


def check_algebra(algebra: Algebra) -> None:
    def require(what: str, found: Array, expected: np.ndarray) -> None:
        if not np.allclose(found, expected, rtol=0, atol=_TOLERANCE):
            raise Mismatch(f"the {what} differs from NumPy's")

    for dtype in (np.float32, np.float64):
        x: Array = np.random.default_rng(0).uniform(-0.5, 0.5, (12, 5)).astype(dtype)
        gram, host = x.T @ x, algebra.to_host
        with algebra.active():
            tall, square = algebra.to_device(x), algebra.to_device(gram)
            values, vectors = map(host, algebra.eigh(square))
            require("eigendecomposition", (vectors * values) @ vectors.T, gram)
            require("spectrum", host(algebra.eigenvalues(square)), np.linalg.eigvalsh(gram))
            u, s, vt = map(host, algebra.svd(tall))
            require("singular value decomposition", (u * s) @ vt, x)
            add_to_diagonal(algebra, square, 1.0)
            negated_inverse(algebra, square, lambda done: None)
            require("inverse", -host(square), np.linalg.inv(gram + np.eye(len(gram))))
