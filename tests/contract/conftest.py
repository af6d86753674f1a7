from functools import partial

import pytest

import oxicuda_py as ox
from tests.slim_checks import WEAK_PENALTIES


@pytest.fixture(params=["gram", "residual"])
def slim(request, backend):
    """Makes a SLIM with each solver on each backend."""
    # The reference's cyclic order needs far more updates than the others.
    patience = {"max_iter": 100_000} if backend == "numpy" else {}
    return partial(ox.SLIM, backend=backend, solver=request.param, **WEAK_PENALTIES, **patience)
