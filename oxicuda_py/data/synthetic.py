"""Generated catalogues, with best-sellers, a long tail and clusters of taste."""

import numpy as np
import scipy.sparse as sp

CLUSTER_SIZE = 500
# Within a cluster, the rank of a pick is CLUSTER_SIZE × uniform ** CLUSTER_SKEW.
CLUSTER_SKEW = 2.5
LONGEST_HISTORY = 400


def catalogue(n_items: int, *, skew: float = 0.8, seed: int = 0) -> sp.csr_array:
    """A binary matrix of 2 × n_items users, who have about ten items each.

    Half of a user's picks follow the overall popularity, which falls as rank ** −skew. The other
    half come from the user's own cluster of 500 items, scattered over the catalogue.
    """
    rng = np.random.default_rng(seed)
    n_users = 2 * n_items
    lengths = np.minimum(2 + rng.lognormal(1.7, 0.9, n_users).astype(np.int64), LONGEST_HISTORY)
    users = np.repeat(np.arange(n_users, dtype=np.int32), lengths)

    cluster_size = min(CLUSTER_SIZE, n_items)
    members = rng.permutation(n_items).astype(np.int32)
    homes = rng.integers(n_items // cluster_size, size=n_users)
    ranks = (cluster_size * rng.random(len(users)) ** CLUSTER_SKEW).astype(np.int32)
    items = members[homes[users] * cluster_size + ranks]

    follows_crowd = rng.random(len(users)) < 0.5
    popularity = np.cumsum(np.arange(1.0, n_items + 1) ** -skew)
    draws = popularity[-1] * rng.random(np.count_nonzero(follows_crowd))
    items[follows_crowd] = np.searchsorted(popularity, draws)

    picked = sp.csr_array((np.ones(len(users), np.bool_), (users, items)), (n_users, n_items))
    return picked.astype(np.float32)
