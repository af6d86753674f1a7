"""The sizes of what kernels/scratch.cuh lays out."""

from math import ceil
from typing import NamedTuple

from oxicuda_py.backends.cuda.batch import working_set
from oxicuda_py.backends.cuda.limits import Limits
from oxicuda_py.backends.problem import Problem

WORD = 8  # Each array is rounded up to a multiple of this many bytes.
PLACES_PER_KEY = 2  # kPlacesPerKey
_N_ARRAYS = 14
_CANDIDATE_BYTES = 24  # weights, steps, travel, list and targets


class Keys(NamedTuple):
    """The users or the items. A table for `direct_from` of them or more is a plain array."""

    total: int
    direct_from: int

    def table_bytes(self, most_keys: int) -> int:
        """The most for any number of keys up to this."""
        hashed = 12 * (PLACES_PER_KEY * min(most_keys, self.direct_from) + 1)
        return max(hashed, 8 * self.total if most_keys >= self.direct_from else 0)


class Scratch(NamedTuple):
    items: Keys
    users: Keys
    n_head: int
    limits: Limits

    @classmethod
    def of(cls, problem: Problem, n_head: int, limits: Limits) -> "Scratch":
        def keys(total: int) -> Keys:
            return Keys(total, min(ceil(limits.direct_share * total), total + 1))

        # Signed data has every item as a candidate, reached or not.
        items = keys(problem.n_items) if problem.nonnegative else Keys(problem.n_items, 0)
        return cls(items, keys(problem.n_users), n_head, limits)

    def column_bytes(self, threads: int, bound: int) -> int:
        """A room in which any column fits that reaches at most `bound` items."""
        return self.touched_bytes(threads, bound, bound, self.users.total)

    def touched_bytes(self, threads: int, bound: int, candidates: int, users: int) -> int:
        """A room for a column with so many candidates, of which the tail's have so many users."""
        slots = working_set(threads, candidates, self.limits)
        tables = self.items.table_bytes(bound) + self.users.table_bytes(users)
        lists = 4 * bound + _CANDIDATE_BYTES * candidates + 8 * min(candidates, self.n_head)
        return WORD * (_N_ARRAYS + (tables + lists + (12 + 4 * slots) * slots) // WORD)
