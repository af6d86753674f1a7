"""NumberTable users or items as they are met, in a table no larger than a tile needs.

A table over a large catalogue would miss the cache at nearly every look.
"""

from typing import Any, NamedTuple

import numpy as np

from oxicuda_py.backends.cpu.simd import aligned_zeros
from oxicuda_py.native.jit import inlined, routine
from oxicuda_py.sparse.rows import Indices

FREE = -1
SLOTS_PER_LOOK = 4
GOLDEN_RATIO = 0x9E3779B9  # times 2³², for Fibonacci hashing


class NumberTable(NamedTuple):
    keys: Indices  # by slot
    numbers: Indices

    @classmethod
    def allocate(cls, n_keys: int) -> "NumberTable":
        return cls(aligned_zeros(n_keys, np.int32), aligned_zeros(n_keys, np.int32))


@routine
def begin_numbering(table: NumberTable, n_looks: int) -> int:
    """Empty as many slots as so many looks need, and return how many that is."""
    n_slots = min(SLOTS_PER_LOOK * n_looks, len(table.keys))
    for slot in range(n_slots):
        table.keys[slot] = FREE
    return n_slots


@inlined
def number_of(table: NumberTable, n_slots: int, key: Any, count: int) -> tuple[Any, int]:
    """The key's number, which is `count` if it is new, and how many are numbered now."""
    slot = np.uintp(key)
    if n_slots < len(table.keys):
        scrambled = np.uint32(np.uint64(key) * np.uint64(GOLDEN_RATIO))
        slot = (np.uint64(scrambled) * np.uint64(n_slots)) >> np.uint64(32)
        # The smaller of the two is zero for either, so there is one branch, and it is rarely taken.
        while min(np.uint32(table.keys[slot] - key), np.uint32(table.keys[slot] - FREE)):
            slot = (slot + np.uint64(1)) % np.uint64(n_slots)
    is_new, known = table.keys[slot] == FREE, table.numbers[slot]
    number = np.uint32(known + is_new * (count - known))
    table.keys[slot], table.numbers[slot] = key, number
    return number, count + is_new
