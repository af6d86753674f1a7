"""The residual solver's order of columns."""

import numpy as np

from oxicuda_py.backends.problem import Problem
from oxicuda_py.backends.protocol import TILE
from oxicuda_py.native.residual.order import grow_tiles
from oxicuda_py.sparse.rows import Indices

# The sizes to which a tile grows, each time by the users of all that it holds so far. In stages
# its columns have a tenth fewer candidates between them, for four times the work here.
AT_ONCE, IN_STAGES = (TILE,), (TILE // 8, TILE // 4, TILE // 2, TILE)


def tiled_order(problem: Problem, in_stages: bool) -> Indices:
    """The columns, roughly heaviest first, so that each tile's share many candidates."""
    stages = np.array(IN_STAGES if in_stages else AT_ONCE)
    return grow_tiles(problem.by_user, problem.by_item, stages)


def sample_of_tiles(problem: Problem, share: float) -> Indices:
    """Whole tiles at even steps through the order, so items of every popularity are among them."""
    order = tiled_order(problem, in_stages=True)
    tiles = np.arange(len(order)) // TILE
    return order[np.floor(tiles * share + 0.5) < np.floor((tiles + 1) * share + 0.5)]
