"""A set of items that gives them back in ascending order, with no sort."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from oxicuda_py.backends.cpu.simd import lowest_bit
from oxicuda_py.native.jit import inlined, routine
from oxicuda_py.sparse.rows import Indices

WORD = 64


class ItemSet(NamedTuple):
    words: NDArray[np.int64]  # a bit for each item
    summary: NDArray[np.int64]  # a bit for each word that is not zero

    @classmethod
    def allocate(cls, n_items: int) -> "ItemSet":
        return cls(*(np.zeros(n_items // step + 1, np.int64) for step in (WORD, WORD**2)))


@inlined
def include(items: ItemSet, item: Any) -> None:
    word = np.int64(item) // WORD
    items.words[np.uintp(word)] |= 1 << (np.int64(item) % WORD)
    items.summary[np.uintp(word // WORD)] |= 1 << (word % WORD)


@routine
def drain(items: ItemSet, ascending: Indices) -> int:
    """Empty the set into the array, and return the number of items."""
    count = 0
    for group, words in enumerate(items.summary):
        items.summary[group] = 0
        while words:
            word = group * WORD + lowest_bit(words)
            bits, items.words[word] = items.words[word], 0
            while bits:
                ascending[np.uintp(count)] = word * WORD + lowest_bit(bits)
                count += 1
                bits &= bits - 1
            words &= words - 1
    return count
