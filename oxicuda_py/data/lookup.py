"""Finding the ids of one request, where pandas or a dict would take longer than ranking does."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from oxicuda_py.native.jit import entry_point, inlined, routine
from oxicuda_py.sparse.rows import Indices, Offsets

Bytes = NDArray[np.uint8]
_EMPTY = -1
_FNV_BASIS, _FNV_PRIME = np.uint64(0xCBF29CE484222325), np.uint64(0x100000001B3)


class TextLookup(NamedTuple):
    """An open-addressing hash table, compact enough to stay in a core's cache."""

    text: Bytes  # the ids, each ended by a zero byte
    starts: Offsets
    slots: Indices  # positions; a power of two of them, at most half in use

    @classmethod
    def of(cls, ids: list[str]) -> "TextLookup | None":
        """None if an id holds a zero byte itself."""
        text = _joined(ids)
        starts = np.append(0, np.flatnonzero(text == 0) + 1)
        if len(starts) != len(ids) + 1:
            return None
        table = cls(text, starts, np.full(2 << len(ids).bit_length(), _EMPTY, np.int32))
        _insert_all(*table)
        return table

    def find_all(self, ids: list[Any]) -> Indices | None:
        """None unless all are text, and known."""
        try:
            wanted = _joined(ids)
        except TypeError:
            return None
        positions = np.empty(len(ids), np.int32)
        return positions if _find_all(*self, wanted, positions) else None


class NumberLookup(NamedTuple):
    ascending: Offsets
    positions: Indices

    @classmethod
    def of(cls, ids: Offsets) -> "NumberLookup":
        order = np.argsort(ids).astype(np.int32)
        return cls(ids[order], order)

    def find_all(self, ids: list[Any]) -> Indices | None:
        """None unless all are whole numbers, and known."""
        if set(map(type, ids)) != {int} or (wanted := np.array(ids)).dtype != np.int64:
            return None
        wanted.sort()  # each search then starts where the last ended
        places = self.ascending[:-1].searchsorted(wanted)
        return self.positions[places] if (self.ascending[places] == wanted).all() else None


def _joined(ids: list[str]) -> Bytes:
    return np.frombuffer(("\0".join(ids) + "\0").encode("utf-8", "surrogatepass"), np.uint8)


@inlined
def _first_slot(text: Bytes, start: Any, slots: Indices) -> tuple[Any, Any]:
    """Where to look for the id that begins at `start`, and where the next begins."""
    digest = _FNV_BASIS
    while text[start]:
        digest = (digest ^ np.uint64(text[start])) * _FNV_PRIME
        start += 1
    return np.int64((digest ^ (digest >> np.uint64(32))) & np.uint64(len(slots) - 1)), start + 1


@entry_point
def _insert_all(text: Bytes, starts: Offsets, slots: Indices) -> None:
    for position in range(len(starts) - 1):
        slot = _first_slot(text, starts[position], slots)[0]
        while slots[slot] != _EMPTY:
            slot = (slot + 1) & (len(slots) - 1)
        slots[slot] = position


@entry_point
def _find_all(text: Bytes, starts: Offsets, slots: Indices, wanted: Bytes, found: Indices) -> bool:
    start = np.int64(0)
    for number in range(len(found)):
        slot, end = _first_slot(wanted, start, slots)
        while slots[slot] != _EMPTY and not _same(wanted, start, text, starts[slots[slot]]):
            slot = (slot + 1) & (len(slots) - 1)
        if slots[slot] == _EMPTY:
            return False
        found[number], start = slots[slot], end
    return bool(start == len(wanted))  # or one of them held a zero byte


@routine
def _same(a: Bytes, in_a: Any, b: Bytes, in_b: Any) -> bool:
    while a[in_a] and a[in_a] == b[in_b]:
        in_a, in_b = in_a + 1, in_b + 1
    return a[in_a] == b[in_b]
