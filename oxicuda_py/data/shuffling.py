"""The shuffle of NumPy's `Generator.permutation`, several times as fast on millions of entries.

NumPy draws and swaps in turn, and so waits for memory at each swap. Drawn beforehand, they overlap.
"""

import numpy as np
from numpy.typing import NDArray

from oxicuda_py.native.jit import entry_point
from oxicuda_py.sparse.rows import Indices

_WORDS_AT_ONCE = 1 << 15


def shuffled_places(n: int, random: np.random.Generator) -> Indices:
    """Where each of 0…n−1 lies in `random.permutation(n)`. It uses `random` up.

    `random` must not be holding back half of a word, as it does after drawing small integers.
    """
    places, last = np.zeros(n, np.int32), n - 1
    while last > 0:
        words = random.bit_generator.random_raw(min(last, _WORDS_AT_ONCE))
        last = _draw_partners(words.astype("<u8", copy=False).view("<u4"), places, last)
    _swap_in_reverse(places)
    return places


@entry_point
def _draw_partners(bits: NDArray[np.uint32], partners: Indices, last: int) -> int:
    """Downwards from `last`, draw for each place one that is not above it. Returns the next."""
    mask = 2**31 - 1
    for draw in range(len(bits)):
        if last == 0:
            break
        while mask >> 1 >= last:
            mask >>= 1
        partners[np.uintp(last)] = partner = bits[draw] & mask
        last -= partner <= last  # otherwise it is drawn again
    return last


@entry_point
def _swap_in_reverse(partners: Indices) -> None:
    """The swaps of a shuffle, done from last to first, give its inverse. In place."""
    for place in range(len(partners)):
        partner = np.uint32(partners[place])
        partners[place] = partners[partner]
        partners[partner] = place
