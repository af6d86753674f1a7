"""User and item ids: their two forms, and the way from an id to its position.

An array of ids is either int64 or an object array of `str`. The integer 7 and the text "7" name the
same thing, as does "7.0", and "07" names another.
"""

import re
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from itertools import repeat
from numbers import Integral
from operator import itemgetter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from oxicuda_py.errors import DimensionMismatch, InvalidData, UnknownId
from oxicuda_py.host.lazy import cached_property

Ids = NDArray[Any]

# A spreadsheet shows a long number like this, and saves what it shows.
ROUNDED = r"\d([.,]\d+)?[eE]\+\d\d"

_INT64 = np.iinfo(np.int64)
_PLAIN_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,18}")
_WHOLE_NUMBER = re.compile(r"(\d+)(\.0+)?")
_IDS_SHOWN = 5
_MANY_IDS, _LONGEST_HASHED = 256, 63
_MULTIPLIERS = np.full(8, 0x9E3779B97F4A7C15, np.uint64).cumprod()


def as_ids(ids: Any, what: str = "ids") -> Ids:
    """One id or a collection of them, as a vector of int64 or of text."""
    if type(ids) is np.ndarray and ids.dtype == np.int64 and ids.ndim == 1:
        return ids
    kinds = set(map(type, ids)) if type(ids) is list else None
    if kinds == {str}:
        return np.array(ids, dtype=object)
    if kinds == {int}:
        with suppress(OverflowError):
            return np.array(ids, np.int64)
    if hasattr(ids, "__cuda_array_interface__"):
        ids = ids.get()
    if isinstance(ids, Mapping) or hasattr(ids, "columns") or hasattr(ids, "item_ids"):
        raise InvalidData(
            f"{what} must be a list of ids, not a {type(ids).__name__}. Give one of its columns, "
            "or a list of its keys."
        )
    if hasattr(ids, "to_pylist"):  # It is an array of Arrow's.
        is_whole = "int" in str(ids.type)[:4] and not ids.null_count
        ids = ids.to_numpy() if is_whole else ids.to_pylist()
    if is_one_id(ids):
        ids = [ids.item() if isinstance(ids, np.ndarray) else ids]
    # NumPy would turn [1, "a"] into text, and [2**60 + 1, 1.0] into rounded floats.
    array = np.asarray(ids) if hasattr(ids, "dtype") else np.fromiter(ids, object)
    if array.ndim != 1:
        raise DimensionMismatch(f"{what} must be a flat list, not of shape {array.shape}.")
    if not len(array) or (array.dtype.kind in "iu" and array.max() <= _INT64.max):
        return array.astype(np.int64, copy=False)
    if array.dtype.kind == "U" or set(map(type, array)) == {str}:
        return array.astype(object, copy=False)
    values = [_as_id(value, what) for value in array]
    if all(isinstance(value, int) and _INT64.min <= value <= _INT64.max for value in values):
        return np.array(values, dtype=np.int64)
    return np.array([str(value) for value in values], dtype=object)


def is_one_id(ids: Any) -> bool:
    return isinstance(ids, str | bytes) or hasattr(ids, "as_py") or not np.iterable(ids)


def _as_id(value: Any, what: str) -> int | str:
    value = value.as_py() if hasattr(value, "as_py") else value
    if isinstance(value, bool | np.bool_):
        raise InvalidData(f"{what} must be whole numbers or text, not a mask of True and False.")
    if isinstance(value, Integral):
        return int(value)
    if isinstance(value, list | tuple | dict | set | np.ndarray) or _is_missing(value):
        raise InvalidData(f"{what} must be whole numbers or text, not {value!r}.")
    if isinstance(value, float | np.floating):
        exact_below = 2.0 ** (np.finfo(np.asarray(value).dtype).nmant + 1)
        if not abs(float(value)) < exact_below or float(value) % 1:
            raise InvalidData(
                f"{what} must be whole numbers or text, and the float {value} is a fraction or "
                "may have been rounded. Load the ids as text or as integers."
            )
        return int(float(value))
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    return str(value)


def _is_missing(value: Any) -> bool:
    return value is None or type(value).__name__ == "NAType" or value != value


def axis_ids(ids: Any, length: int, what: str) -> Ids:
    """The distinct ids of an axis of a matrix; 0…length−1 where none are given."""
    if ids is None:
        return np.arange(length, dtype=np.int64)
    array = as_ids(ids, what).copy()
    if len(array) != length:
        raise DimensionMismatch(f"{what} has {len(array):,} ids, and the matrix needs {length:,}.")
    if array.dtype != object:
        ascending = np.sort(array)
        repeated = ascending[1:][ascending[1:] == ascending[:-1]][:1].tolist()
    elif len(set(array.tolist())) == length:
        repeated = []
    else:
        repeated = [text for text, count in Counter(array.tolist()).items() if count > 1]
    if repeated:
        raise InvalidData(f"{what} must be distinct, but {repeated[0]!r} repeats.")
    return array


def rounded_id(text: str, what: str = "id") -> InvalidData:
    return InvalidData(
        f"The {what} {text!r} is a long number whose last digits were lost, as happens in a "
        "spreadsheet, so it may stand for several. Export that column as text."
    )


def listed(ids: Ids) -> str:
    """The first few ids, for a message."""
    shown = ", ".join(map(repr, ids[:_IDS_SHOWN].tolist()))
    return shown if len(ids) <= _IDS_SHOWN else f"{shown} and {len(ids) - _IDS_SHOWN:,} more"


class IdIndex:
    """Finds positions among distinct ids."""

    def __init__(self, ids: Any) -> None:
        self.ids = as_ids(ids)

    def __len__(self) -> int:
        return len(self.ids)

    def __reduce__(self) -> tuple[type["IdIndex"], tuple[Ids]]:
        return IdIndex, (self.ids,)

    def find(self, ids: Any) -> NDArray[np.int64]:
        """The position of each id, or −1 where it is unknown."""
        wanted = as_ids(ids)
        positions = self._find(wanted)
        if wanted.dtype == object and "+" in "".join(unknown := wanted[positions < 0].tolist()):
            for text in filter(re.compile(ROUNDED).fullmatch, unknown):
                raise rounded_id(text)
        return positions

    def count(self, cells: Any) -> int:
        """How many of these are known. They need not be ids at all."""
        return int(np.count_nonzero(self._find(as_ids(cells)) >= 0))

    def _find(self, wanted: Ids) -> NDArray[np.int64]:
        if wanted.dtype == self.ids.dtype != object:
            return self._look_up(wanted)
        texts = wanted if wanted.dtype == object else wanted.astype(str).astype(object)
        if self.ids.dtype != object:
            texts = np.array([_without_point(text) for text in texts.tolist()], object)
            is_integer = np.array([_spells_int64(text) for text in texts], dtype=bool)
            positions = np.full(len(texts), -1, np.int64)
            positions[is_integer] = self._look_up(texts[is_integer].astype(np.int64))
            return positions
        positions, find = self._look_up(texts), self._positions.get
        for place in (positions < 0).nonzero()[0].tolist():
            if (whole := _without_point(texts[place])).isdecimal():
                positions[place] = find(whole, find(f"{whole}.0", -1))
        return positions

    def find_known(self, ids: Any) -> NDArray[np.int32] | None:
        """A shortcut for the usual request, a list of known ids. None for anything else."""
        if type(ids) is not list or not ids:
            return None
        try:
            if self.ids.dtype != object:
                are_integers = set(map(type, ids)) == {int}
                known = self._look_up(np.array(ids, np.int64)) if are_integers else None
                return None if known is None or known.min() < 0 else known.astype(np.int32)
            if len(ids) < _MANY_IDS or self._hashed is None:
                # With one id more, it gives a tuple even for one.
                return np.fromiter(itemgetter(*ids, ids[0])(self._positions), np.int32, len(ids))
            # A large dict waits for memory at each id, whereas NumPy overlaps those waits.
            words, table = self._hashed
            wanted, slots = _hash(ids, words.shape[1], len(table))
            differs = words.take(found := table.take(slots), axis=0) != wanted
            missed = differs.ravel().nonzero()[0] // words.shape[1]
            found[missed] = [self._positions[ids[place]] for place in missed.tolist()]
        except (KeyError, OverflowError, TypeError, ValueError):
            return None
        return found

    def require(self, ids: Any, what: str, remedy: str = "") -> NDArray[np.int64]:
        """The position of each id. `what`, such as "item", names them if any is unknown."""
        wanted = as_ids(ids, f"{what} ids")
        positions = self.find(wanted)
        if (positions < 0).any():
            unknown = wanted[positions < 0]
            alike = self.respellings(str(unknown[0]))
            raise UnknownId(
                f"Unknown {what}: {listed(unknown)}. Ids must be spelled as in the data, which "
                f"has {listed(alike if len(alike) else self.ids)}.{remedy}"
            )
        return positions

    def respellings(self, text: str) -> Ids:
        """The ids that are this one as an export may have respelled it."""
        bare = _without_point(text.strip()).lstrip("0")
        padded = (bare.zfill(width) for width in range(20))
        found = self._find(as_ids([text.lower(), text.upper(), text.title(), *padded]))
        return self.ids[np.unique(found[found >= 0])]

    def _look_up(self, ids: Ids) -> NDArray[np.int64]:
        if ids.dtype == object:
            found = map(self._positions.get, ids.tolist(), repeat(-1))
            return np.fromiter(found, np.int64, len(ids))
        if not len(self):
            return np.full(len(ids), -1, np.int64)
        ascending, order = self._sorted
        is_range = ascending[0] == 0 and ascending[-1] == len(self) - 1
        places = ids.clip(0, len(self) - 1) if is_range else ascending[:-1].searchsorted(ids)
        return np.where(ascending[places] == ids, order[places], -1)

    @cached_property
    def _positions(self) -> dict[str, int]:
        return dict(zip(self.ids.tolist(), range(len(self)), strict=True))

    @cached_property
    def _hashed(self) -> tuple[NDArray[np.uint64], NDArray[np.int32]] | None:
        """The ids as words, with room to tell a longer one apart, and a position for each hash."""
        with suppress(ValueError):
            if (longest := max(map(len, ids := self.ids.tolist()))) <= _LONGEST_HASHED:
                table = np.zeros(16 << len(ids).bit_length(), np.int32)
                words, slots = _hash(ids, longest // 8 + 1, len(table))
                table[slots] = np.arange(len(ids))
                return words, table
        return None

    @cached_property
    def _sorted(self) -> tuple[Ids, NDArray[np.int64]]:
        order = np.argsort(self.ids, kind="stable")
        return self.ids[order], order


def _hash(texts: list[str], n_words: int, n_slots: int) -> tuple[NDArray[Any], NDArray[Any]]:
    """Each text as a row of 8-byte words, and its slot. All but ASCII raises a ValueError."""
    # Joined with a mark before each text and padding after it, they are cut apart in NumPy.
    width = 8 * n_words
    joined = ("\1" + ("\0" * width + "\1").join(texts) + "\0" * width).encode("ascii")
    characters = np.frombuffer(joined, np.uint8)
    starts, n_zeros = (characters == 1).nonzero()[0], len(joined) - np.count_nonzero(characters)
    if (len(starts), n_zeros) != (len(texts), width * len(texts)):
        raise ValueError("A character would be taken for a mark or for padding.")
    from_each_place: Any = np.ndarray(len(joined) - width, f"V{width}", joined, 1, 1)
    words = from_each_place[starts].view(np.uint64).reshape(-1, n_words)
    hashes = words @ _MULTIPLIERS[:n_words]
    slots = (hashes ^ hashes >> 32) * _MULTIPLIERS[0] >> 65 - n_slots.bit_length()
    return words, slots.view(np.int64)


def _without_point(text: str) -> str:
    """7.0 is 7 after a trip through a column of floats."""
    match = _WHOLE_NUMBER.fullmatch(text) if "." in text else None
    return match[1] if match else text


def _spells_int64(text: str) -> bool:
    return bool(_PLAIN_INTEGER.fullmatch(text)) and _INT64.min <= int(text) <= _INT64.max
