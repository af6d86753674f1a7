import numpy as np
import pytest
import scipy.sparse as sp

from tests.cuda.cases import KINDS, gram_on_host, interactions

ROUTES = {
    "syrk": {"sparse_product_cost": np.inf},
    "syrk in chunks": {"sparse_product_cost": np.inf, "chunk_bytes": 4 * 70 * 23},
    "sparse": {"sparse_product_cost": 0},
    "sparse in tiles": {"sparse_product_cost": 0, "gram_tile_bytes": 104},
    "sparse by one warp": {"sparse_product_cost": 0, "gram_threads": 32},
}


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("kind", KINDS)
def test_every_route_gives_the_gram_matrix(cuda, route, kind):
    x = interactions(kind, n_items=70, density=0.5)
    gram = gram_on_host(cuda(**ROUTES[route]), x)

    exact = (x.T.astype(np.float64) @ x).toarray()
    norms = np.sqrt(np.outer(exact.diagonal(), exact.diagonal()))
    tolerance = 0 if kind in ("binary", "ratings") else 1e-6
    assert gram.dtype == np.float32
    assert (np.abs(gram - exact) <= tolerance * norms).all()
    np.testing.assert_array_equal(gram, gram.T)


@pytest.mark.parametrize("route", ["syrk", "sparse"])
@pytest.mark.parametrize("shape", [(1, 1), (1, 33), (5, 1), (3, 32)])
def test_narrow_shapes(cuda, route, shape):
    x = np.arange(1, np.prod(shape) + 1, dtype=np.float32).reshape(shape)
    np.testing.assert_array_equal(gram_on_host(cuda(**ROUTES[route]), sp.csr_array(x)), x.T @ x)


def test_fixed_point_sums_keep_float32_precision_across_item_scales(cuda):
    x = sp.csr_array(interactions("fractions") * np.logspace(-12, 12, 45).astype(np.float32))
    exact = (x.T.astype(np.float64) @ x).toarray()
    np.testing.assert_allclose(gram_on_host(cuda(**ROUTES["sparse"]), x), exact, rtol=1.2e-7)
