"""Two containers for the users or items of a tile, which cost time only for what they hold."""

from typing import Any, NamedTuple

import numpy as np

from oxicuda_py.native.access import aligned_zeros, append_bits
from oxicuda_py.native.jit import inlined, routine
from oxicuda_py.native.simd import lowest_bit
from oxicuda_py.sparse.rows import Indices, Offsets

FREE = -1
SLOTS_PER_LOOKUP = 4
GOLDEN_RATIO = 0x9E3779B9  # times 2³², for Fibonacci hashing
WORD = 64


class NumberTable(NamedTuple):
    """A hash table that numbers its keys in the order in which they come.

    A tile uses only as many slots as it needs, since a large table would mostly miss the cache.
    """

    keys: Indices  # by slot
    numbers: Indices

    @classmethod
    def allocate(cls, n_keys: int) -> "NumberTable":
        return cls(aligned_zeros(n_keys, np.int32), aligned_zeros(n_keys, np.int32))


@routine
def begin_numbering(table: NumberTable, n_lookups: int) -> int:
    """Empty as many slots as so many lookups need, and return how many that is."""
    n_slots = min(SLOTS_PER_LOOKUP * n_lookups, len(table.keys))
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
        # The minimum is zero if the slot has the key or is free. That makes one branch of two.
        while min(np.uint32(table.keys[slot] - key), np.uint32(table.keys[slot] - FREE)):
            slot = (slot + np.uint64(1)) % np.uint64(n_slots)
    is_new, known = table.keys[slot] == FREE, table.numbers[slot]
    number = np.uint32(known + is_new * (count - known))
    table.keys[slot], table.numbers[slot] = key, number
    return number, count + is_new


class ItemSet(NamedTuple):
    """A set of items that gives them back in ascending order, with no sort."""

    words: Offsets  # a bit for each item
    summary: Offsets  # a bit for each word that is not zero

    @classmethod
    def allocate(cls, n_items: int) -> "ItemSet":
        return cls(*(np.zeros(n_items // step + 1, np.int64) for step in (WORD, WORD**2)))


@inlined
def include(items: ItemSet, item: Any) -> None:
    word = np.int64(item) // WORD
    items.words[np.uintp(word)] |= 1 << (np.int64(item) % WORD)
    items.summary[np.uintp(word // WORD)] |= 1 << (word % WORD)


@routine
def take_in_order(items: ItemSet, ascending: Indices) -> int:
    """Empty the set into the array, and return the number of items."""
    count = 0
    for group, words in enumerate(items.summary):
        items.summary[group] = 0
        while words:
            word = group * WORD + lowest_bit(words)
            count = append_bits(items.words[word], word * WORD, ascending, count)
            items.words[word] = 0
            words &= words - 1
    return count
