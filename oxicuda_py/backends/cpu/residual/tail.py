"""The users of a tile's tail candidates: X's own lists, or a small copy for a tile that has few."""

from typing import Any, NamedTuple

import numpy as np

from oxicuda_py.backends.cpu.residual.tile import RIDGE, Tile
from oxicuda_py.backends.cpu.simd import LANES, prefetch
from oxicuda_py.backends.problem import Problem
from oxicuda_py.host.jit import inlined, routine
from oxicuda_py.sparse.access import index_at, span
from oxicuda_py.sparse.rows import Floats, Indices, Offsets

# A tile with fewer entries for each user of X touches most of its own users only once.
ENTRIES_PER_USER_COPIED = 0.5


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
    number_of: Indices  # by user of X, its number in the copy; −1 between tiles
    numbered: Indices  # the inverse
    n_uses: Indices  # by that number; zero between tiles
    users: Indices
    values: Floats

    @classmethod
    def allocate(cls, problem: Problem) -> "TailScratch":
        room = int(ENTRIES_PER_USER_COPIED * problem.n_users) + 1
        numbered, n_uses, users = np.zeros((3, room), np.int32)
        bounds = np.zeros(2 * problem.n_items, np.int64)
        number_of = np.full(problem.n_users, -1, np.int32)
        return cls(bounds, number_of, numbered, n_uses, users, np.zeros(room, np.float32))


def scratch_bytes(n_users: int, n_items: int) -> int:
    return 16 * n_items + int((4 + 16 * ENTRIES_PER_USER_COPIED) * n_users)


@inlined
def bounds_of(tail: Any, position: Any) -> tuple[Any, Any]:
    pair = np.uintp(2 * position)
    return tail.bounds[pair], tail.bounds[pair + np.uintp(1)]


@routine
def list_users(problem: Problem, tile: Tile, first: int, count: int, scratch: TailScratch) -> Tail:
    lists, n_users, n_entries = problem.by_item, len(scratch.number_of), 0
    for position in range(first, count):
        item = index_at(tile.items, position)
        begin, end = lists.indptr[item], lists.indptr[item + 1]
        scratch.bounds[2 * position], scratch.bounds[2 * position + 1] = begin, end
        n_entries += end - begin
    users, values = lists.indices, lists.values
    if n_entries < len(scratch.users):
        n_users = _renumber_users(problem, tile, first, count, scratch)
        n_entries = _fold_lone_users(problem, tile, first, count, scratch)
        for number in range(n_users):
            scratch.number_of[index_at(scratch.numbered, number)] = -1
            scratch.n_uses[number] = 0
        users, values = scratch.users, scratch.values
    return Tail(
        first, scratch.bounds, users, values, n_users, n_entries, problem.binary, problem.flat
    )


@routine
def _renumber_users(
    problem: Problem, tile: Tile, first: int, count: int, scratch: TailScratch
) -> int:
    """Number the users as they come, so that Xw stays in cache. Returns how many there are."""
    lists, n_users, n_copied = problem.by_item, 0, 0
    for position in range(first, count):
        prefetch(lists.indices, scratch.bounds[2 * position])
        prefetch(lists.indices, scratch.bounds[2 * position] + LANES)
    for position in range(first, count):
        for entry in span(lists, tile.items[position]):
            scratch.users[np.uintp(n_copied)] = user = index_at(lists.indices, entry)
            prefetch(scratch.number_of, user)
            n_copied += 1
    for entry in range(n_copied):
        user = index_at(scratch.users, entry)
        known = scratch.number_of[user]
        number = np.uint32(n_users if known < 0 else known)
        scratch.number_of[user] = scratch.users[entry] = number
        scratch.numbered[number] = user
        scratch.n_uses[number] += 1
        n_users += known < 0
    return n_users


@routine
def _fold_lone_users(
    problem: Problem, tile: Tile, first: int, count: int, scratch: TailScratch
) -> int:
    """A user of one candidate adds only to its G_ii, as λ₂ does. Returns the entries that stay."""
    lists, n_read, n_kept = problem.by_item, 0, 0
    for position in range(first, count):
        scratch.bounds[2 * position], lone_squares = n_kept, 0.0
        for entry in span(lists, tile.items[position]):
            user = index_at(scratch.users, n_read)
            value = np.float32(1) if problem.binary else lists.values[entry]
            is_shared = scratch.n_uses[user] > 1
            scratch.users[np.uintp(n_kept)], scratch.values[np.uintp(n_kept)] = user, value
            lone_squares += np.float64(value) ** 2 * (1 - is_shared)
            n_read, n_kept = n_read + 1, n_kept + is_shared
        scratch.bounds[2 * position + 1] = n_kept
        tile.curvatures[2 * position + RIDGE] += lone_squares
    return n_kept
