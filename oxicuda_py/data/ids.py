"""User and item ids: their two forms, and the way from an id to its position.

An array of ids is either int64 or an object array of `str`. The integer 7 and the text "7" name the
same thing, and "07" names another.
"""

import re
from collections.abc import Mapping
from contextlib import suppress
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from oxicuda_py.data.lookup import NumberLookup, TextLookup
from oxicuda_py.errors import DimensionMismatch, InvalidData, UnknownId
from oxicuda_py.host.lazy import cached_property

Ids = NDArray[Any]

_INT64 = np.iinfo(np.int64)
_PLAIN_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,18}")
_IDS_SHOWN = 5


def as_ids(ids: Any, what: str = "ids") -> Ids:
    """One id or a collection of them, as a vector of int64 or of text."""
    if type(ids) is np.ndarray and ids.dtype == np.int64 and ids.ndim == 1:
        return ids
    if type(ids) is list and set(map(type, ids)) == {int}:
        with suppress(OverflowError):
            return np.array(ids, np.int64)
    if hasattr(ids, "__cuda_array_interface__"):
        ids = ids.get()
    if isinstance(ids, Mapping) or hasattr(ids, "columns") or hasattr(ids, "item_ids"):
        raise InvalidData(
            f"{what} must be a list of ids, not a {type(ids).__name__}. Give one of its columns, "
            "or a list of its keys."
        )
    if isinstance(ids, pa.Array | pa.ChunkedArray):
        ids = (
            ids.to_numpy()
            if pa.types.is_integer(ids.type) and not ids.null_count
            else ids.to_pylist()
        )
    if is_one_id(ids):
        ids = [ids.item() if isinstance(ids, np.ndarray) else ids]
    if isinstance(ids, list | tuple) and ids and isinstance(ids[0], pa.Scalar):
        ids = [each.as_py() if isinstance(each, pa.Scalar) else each for each in ids]
    # NumPy would turn [1, "a"] into text, and [2**60 + 1, 1.0] into rounded floats.
    array = np.asarray(ids) if hasattr(ids, "dtype") else np.array(list(ids), dtype=object)
    if array.ndim != 1:
        raise DimensionMismatch(f"{what} must be a flat list, not of shape {array.shape}.")
    if not len(array) or (array.dtype.kind in "iu" and array.max() <= _INT64.max):
        return array.astype(np.int64, copy=False)
    if pd.api.types.infer_dtype(array, skipna=False) == "string":
        if array.dtype != object or set(map(type, array)) == {str}:
            return array.astype(object, copy=False)
        return np.array([str(text) for text in array], dtype=object)
    values = [_as_id(value, what) for value in array]
    if all(isinstance(value, int) and _INT64.min <= value <= _INT64.max for value in values):
        return np.array(values, dtype=np.int64)
    return np.array([str(value) for value in values], dtype=object)


def is_one_id(ids: Any) -> bool:
    return isinstance(ids, str | bytes | pa.Scalar) or not np.iterable(ids)


def _as_id(value: Any, what: str) -> int | str:
    if isinstance(value, bool | np.bool_):
        raise InvalidData(f"{what} must be whole numbers or text, not a mask of True and False.")
    if isinstance(value, Integral):
        return int(value)
    if isinstance(value, list | tuple | dict | set | np.ndarray) or pd.isna(value):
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


def axis_ids(ids: Any, length: int, what: str) -> Ids:
    """The distinct ids of an axis of a matrix; 0…length−1 where none are given."""
    if ids is None:
        return np.arange(length, dtype=np.int64)
    array = as_ids(ids, what).copy()
    if len(array) != length:
        raise DimensionMismatch(f"{what} has {len(array):,} ids, and the matrix needs {length:,}.")
    repeated = pd.Index(array, dtype=array.dtype).duplicated()
    if repeated.any():
        raise InvalidData(f"{what} must be distinct, but {listed(array[repeated][:1])} repeats.")
    return array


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

    @cached_property
    def _table(self) -> pd.Index:
        if self.ids.dtype != object and np.array_equal(self.ids, np.arange(len(self))):
            return pd.RangeIndex(len(self))
        table = pd.Index(self.ids, dtype=self.ids.dtype)
        # This also fills the hash table, which pandas cannot do safely on two threads at once.
        if not table.is_unique:
            raise InvalidData(f"Ids must be distinct: {listed(self.ids[table.duplicated()])}.")
        return table

    def find(self, ids: Any) -> NDArray[np.int64]:
        """The position of each id, or −1 where it is unknown."""
        wanted = as_ids(ids)
        if wanted.dtype == self.ids.dtype:
            return self._look_up(wanted)
        if self.ids.dtype == object:
            return self._look_up(wanted.astype(str).astype(object))
        is_integer = np.array([_spells_int64(text) for text in wanted], dtype=bool)
        positions = np.full(len(wanted), -1, np.int64)
        positions[is_integer] = self._look_up(wanted[is_integer].astype(np.int64))
        return positions

    def find_plain(self, ids: Any) -> NDArray[np.int32] | None:
        """A shortcut for one request: the distinct positions, ascending, of a list of known ids.

        None for anything else, which `find` then takes.
        """
        if type(ids) is not list or not ids or self._lookup is None:
            return None
        if (positions := self._lookup.find_all(ids)) is None:
            return None
        positions.sort()
        is_repeat = positions[1:] == positions[:-1]
        return np.unique(positions) if np.count_nonzero(is_repeat) else positions

    @cached_property
    def _lookup(self) -> TextLookup | NumberLookup | None:
        return (
            TextLookup.of(self.ids.tolist())
            if self.ids.dtype == object
            else NumberLookup.of(self.ids)
        )

    def require(self, ids: Any, what: str, remedy: str = "") -> NDArray[np.int64]:
        """The position of each id. `what`, such as "item", names them if any is unknown."""
        wanted = as_ids(ids, f"{what} ids")
        positions = self.find(wanted)
        if (positions < 0).any():
            raise UnknownId(
                f"Unknown {what}: {listed(wanted[positions < 0])}. Ids must be spelled as in the "
                f"data, which has {listed(self.ids)}.{remedy}"
            )
        return positions

    def _look_up(self, ids: Ids) -> NDArray[np.int64]:
        found = self._table.get_indexer(pd.Index(ids, dtype=ids.dtype))
        return found.astype(np.int64, copy=False)


def _spells_int64(text: str) -> bool:
    return bool(_PLAIN_INTEGER.fullmatch(text)) and _INT64.min <= int(text) <= _INT64.max
