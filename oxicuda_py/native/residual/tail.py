"""The users of a tile's tail candidates: X's own lists, or a small copy for a tile that has few."""

from typing import Any, NamedTuple

import numpy as np

from oxicuda_py.native.access import index_at, prefetch_range, span
from oxicuda_py.native.jit import inlined, routine
from oxicuda_py.native.residual.tables import NumberTable, begin_numbering, number_of
from oxicuda_py.native.residual.tile import NEAR_AHEAD, RIDGE, Tile
from oxicuda_py.native.structures import ProblemArrays
from oxicuda_py.sparse.rows import Floats, Indices, Offsets

# A tile is copied if its candidates have fewer entries than this for each user of X. Most of its
# users then have one candidate only, and the copy leaves them out.
ENTRIES_PER_USER_COPIED = 0.5
# With a given linear term, a copy pays only where Xw is too large for the cache.
FEWEST_USERS_COPIED = 2**17


class Tail(NamedTuple):
    first: int  # the position of its first candidate, and so the number of head candidates
    bounds: Offsets  # in pairs by position: where the candidate's entries begin and end
    users: Indices
    values: Floats
    n_users: int
    n_entries: int
    binary: bool
    flat: bool


class TailScratch(NamedTuple):
    bounds: Offsets
    numbering: NumberTable
    n_uses: Indices  # by a user's number; zero between tiles
    users: Indices
    values: Floats

    @classmethod
    def allocate(cls, n_users: int, most_candidates: int) -> "TailScratch":
        """With `n_users` at 0, no tile is copied."""
        n_uses, users = np.zeros((2, int(ENTRIES_PER_USER_COPIED * n_users) + 1), np.int32)
        bounds, values = np.zeros(2 * most_candidates, np.int64), np.zeros(len(users), np.float32)
        return cls(bounds, NumberTable.allocate(n_users), n_uses, users, values)


@inlined
def bounds_of(tail: Any, position: Any) -> tuple[Any, Any]:
    pair = np.uintp(2 * position)
    return tail.bounds[pair], tail.bounds[pair + np.uintp(1)]


@routine
def list_users(
    problem: ProblemArrays, tile: Tile, first: int, count: int, scratch: TailScratch
) -> Tail:
    lists, n_users, n_entries = problem.by_item, len(tile.xw), 0
    for position in range(first, count):
        item = index_at(tile.items, position)
        begin, end = lists.indptr[item], lists.indptr[item + 1]
        scratch.bounds[2 * position], scratch.bounds[2 * position + 1] = begin, end
        n_entries += end - begin
    users, values = lists.indices, lists.values
    if n_entries < len(scratch.users):
        n_users = _renumber_users(problem, first, count, n_entries, scratch)
        n_entries = _drop_unshared_users(problem, tile, first, count, scratch)
        for number in range(n_users):
            scratch.n_uses[number] = 0
        users, values = scratch.users, scratch.values
    return Tail(
        first, scratch.bounds, users, values, n_users, n_entries, problem.binary, problem.flat
    )


@routine
def _renumber_users(
    problem: ProblemArrays, first: int, count: int, n_entries: int, scratch: TailScratch
) -> int:
    """Number the users as they come, so that Xw stays in cache. Returns how many there are."""
    users, n_slots = problem.by_item.indices, begin_numbering(scratch.numbering, n_entries)
    n_users = n_copied = 0
    for position in range(first, count):
        prefetch_range(users, *bounds_of(scratch, min(position + NEAR_AHEAD, count - 1)))
        begin, end = bounds_of(scratch, position)
        for entry in range(begin, end):
            user = index_at(users, entry)
            number, n_users = number_of(scratch.numbering, n_slots, user, n_users)
            scratch.users[np.uintp(n_copied)] = number
            scratch.n_uses[number] += 1
            n_copied += 1
    return n_users


@routine
def _drop_unshared_users(
    problem: ProblemArrays, tile: Tile, first: int, count: int, scratch: TailScratch
) -> int:
    """Drop the users who have one candidate only, and return the number of entries that stay.

    Such a user adds to that candidate's G_ii and nothing else, so its λ₂ can take the amount.
    """
    lists, n_read, n_kept = problem.by_item, 0, 0
    for position in range(first, count):
        scratch.bounds[2 * position], own_squares = n_kept, 0.0
        for entry in span(lists, tile.items[position]):
            user = index_at(scratch.users, n_read)
            value = np.float32(1) if problem.binary else lists.values[entry]
            is_shared = scratch.n_uses[user] > 1
            scratch.users[np.uintp(n_kept)], scratch.values[np.uintp(n_kept)] = user, value
            own_squares += np.float64(value) ** 2 * (1 - is_shared)
            n_read, n_kept = n_read + 1, n_kept + is_shared
        scratch.bounds[2 * position + 1] = n_kept
        tile.curvatures[2 * position + RIDGE] += own_squares
    return n_kept
