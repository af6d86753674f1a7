"""The work of the `residual` solver: sweeps that keep Xw, with rows of G for best-sellers alone."""

from typing import NamedTuple

import numpy as np

from oxicuda_py.backends.protocol import TILE
from oxicuda_py.sparse.rows import Doubles
from oxicuda_py.training.solvers.estimates import Bands, Estimate, seconds_for

HEAD_SIZES = (0, 16, 64, 256, 1024, 2048, 4096)
# A head takes memory, so it must save at least this share of the time.
LEAST_SAVING = 0.1
# An entry of binary data costs less where a tile's Xw stays in a core's own cache.
CACHED_USERS, CACHED_COST = 8192, 0.55
# The sizes to which a tile grows, each time by the users of all that it holds so far. In stages
# its columns have a tenth fewer candidates between them, and take four times as long to group.
AT_ONCE, IN_STAGES = (TILE,), (TILE // 8, TILE // 4, TILE // 2, TILE)


class ResidualWork(NamedTuple):
    """Counts of operations, in the order of their costs."""

    screening: float  # products of two entries of X
    candidates: float
    user_entries: float  # in the candidates' lists of users
    head_entries: float  # between the tail's candidates and the head
    linked_entries: float  # those of them whose head item is a candidate too
    head_pairs: float


def estimate(bands: Bands, costs: tuple[float, ...], tile: int) -> Estimate:
    n_head = best_head(bands, costs, tile)
    # Tiles matter most where one common user is enough to make a candidate.
    stages = IN_STAGES if bands.sparsity < 1 else AT_ONCE
    return Estimate(
        seconds_for(_work(bands, n_head, tile), costs),
        options={"n_head": n_head},
        sizes={"head_entries": bands.problem.head_entry_bound(n_head, bands.algebra)},
        detail=f", with Gram rows for {n_head:,} best-sellers" if n_head else "",
        tile_stages=stages if tile > 1 else (),
    )


def best_head(bands: Bands, costs: tuple[float, ...], tile: int) -> int:
    sizes = [size for size in HEAD_SIZES if size < bands.problem.n_items]
    seconds = {size: seconds_for(_work(bands, size, tile), costs) for size in sizes}
    fastest = min(seconds, key=seconds.__getitem__)
    return fastest if seconds[fastest] <= (1 - LEAST_SAVING) * seconds[0] else 0


def _work(bands: Bands, n_head: int, tile: int) -> ResidualWork:
    in_head = bands.starts < n_head
    candidates: Doubles = (1 - (1 - bands.chances) ** tile) * bands.sizes
    heads, tails = candidates * in_head, candidates * ~in_head
    tiles = bands.sizes / tile
    problem, in_lanes = bands.problem, bands.problem.flat and tile > 1
    screening = np.minimum(problem.reach, problem.n_entries // tile) if in_lanes else problem.reach
    if problem.linear_term is not None:  # Nothing is screened, but the head has to be built.
        screening = problem.reach[:n_head]
    is_cached = in_lanes and problem.n_users <= CACHED_USERS
    return ResidualWork(
        float(screening.sum()),
        float(tiles @ candidates.sum(axis=1)),
        float(tiles @ tails @ bands.users) * (CACHED_COST if is_cached else 1),
        float(tiles @ tails @ bands.meet @ (bands.sizes * in_head)),
        float(tiles @ (tails @ bands.meet * heads).sum(axis=1)),
        float(tiles @ heads.sum(axis=1) ** 2),
    )
