"""What the solvers are given and what they return. Importing this needs no compiler."""

from typing import NamedTuple

from oxicuda_py.sparse.rows import Doubles, Floats, Indices, Offsets, Rows

# Greedy descent stops right at its threshold, so it aims below `tol`, and a column is done when
# the recomputed gradient confirms nearly as much. Both are fractions of tol × max(1, max w).
AIM = 1 / 3
ACCEPT = 1 / 2

# Sweeps that the residual solver spends on a column before it turns to the greedy order.
MAX_SWEEPS = 20

# A backend may solve this many consecutive columns together, so batches keep tiles whole.
TILE = 16

# A float32 sum of this many users' weights is still right to about 1e-6.
MOST_USERS_SUMMED = 2**16


class Settings(NamedTuple):
    lambda_l1: float
    lambda_l2: float  # for each item, times its `Problem.ridge_scales`
    tol: float
    max_updates: int  # per column


class Solution(NamedTuple):
    """One row or element for each column that was asked for, in that order, on the backend."""

    weights: Rows  # the positive weights only, in any order that repeats from run to run
    n_updates: Offsets
    max_step: Floats  # the largest |step|, on a gradient recomputed at these weights


class HeadRows(NamedTuple):
    """G[:, :n_head], which spares the residual solver the long user lists of the best-sellers.

    The head is the first `n_head` items, and the tail is the rest.
    """

    among_head: Floats  # dense, n_head × n_head
    with_tail: Rows  # a row per item, empty for head items; head indices ascend


class ProblemArrays(NamedTuple):
    """The fields of a `Problem` that compiled code reads. That class describes them."""

    by_user: Rows
    by_item: Rows
    norms: Doubles
    reach: Offsets
    ridge_scales: Doubles
    binary: bool
    flat: bool
    nonnegative: bool


class Batch(NamedTuple):
    """Columns to solve. `start` and `allowed` have a row for each, which may be empty."""

    columns: Indices
    settings: Settings
    start: Rows
    allowed: Rows
    restricted: bool  # whether `allowed` applies
    has_term: bool  # whether `allowed` is a given linear term, whose indices then ascend
    float32_suffices: bool  # whether float32 sums give every step well within the tolerance
    solution: Solution  # to be filled in; its weights have room for every candidate
