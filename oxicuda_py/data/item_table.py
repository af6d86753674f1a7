"""What a table says of each item: its name, its categories and tags, and whether it is in stock."""

import json
import re
import unicodedata
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache, wraps
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from oxicuda_py.data.amounts import amounts
from oxicuda_py.data.ids import IdIndex, Ids, listed
from oxicuda_py.errors import InvalidData, InvalidModelFile
from oxicuda_py.host.lazy import cached_property

Cells = list[list[str]]  # for each item, the distinct texts of its rows, with the latest last
Result = TypeVar("Result")

# The first of these that matches a column makes it the one of names.
_NAMES = (
    "(item|product|prod|article|lineitem)?(name|title)",
    "(?!meta|seo|page).*title",
    "(item|product)?description",
)
# What can be ordered now is available, even if it is sent later.
_YES = (
    "true|t|yes|y|instock|available|active|publish(ed)?|enabled|onlineonly|lowstock|"
    "limited(availability|stock)|(on)?(pre|back)order|presale|(build|made)toorder"
)
_NO = (
    "false|f|no|n|outofstock|unavailable|notavailable|soldout|discontinued|inactive|disabled|"
    "draft|archived|instoreonly"
)


def _folded(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold()


_NO_VALUE = r"(?i)|-|n/?a|nan|null|none|\\N"


@lru_cache(2000)
def plain_name(name: str) -> str:
    """A column's name without case, punctuation, RecBole's type or a unit in brackets."""
    name = re.sub(r"(?<=\w) ?#\s*$", "no", _folded(name[:200]))
    return re.sub(r":(token|float)\w*\s*$|\(.*\)|[\W_]", "", name)


def named_columns(names: Sequence[str], name: str | None) -> list[int]:
    """The columns with exactly this name, or else with one that is spelled like it."""
    if name is None:
        return []
    exact = [column for column, other in enumerate(names) if other == name]
    return exact or [n for n, other in enumerate(names) if plain_name(other) == plain_name(name)]


def _kept(method: Callable[["ItemTable", str], Result]) -> Callable[["ItemTable", str], Result]:
    @wraps(method)
    def look_up(self: "ItemTable", column: str) -> Any:
        if (key := (method.__name__, column)) not in self._derived:
            self._derived[key] = method(self, column)
        return self._derived[key]

    return look_up


@dataclass(frozen=True, eq=False)
class ItemTable:
    """Each column stays JSON until it is asked for, so that a server parses only what it uses."""

    ids: Ids
    columns: dict[str, NDArray[np.uint8]]
    of_log: tuple[str, ...] = ()  # the columns that came from the log itself
    _derived: dict[tuple[str, str], Any] = field(default_factory=dict, init=False)

    @classmethod
    def of(cls, ids: Ids, cells: Mapping[str, Cells], of_log: tuple[str, ...] = ()) -> "ItemTable":
        texts = {name: json.dumps(column, separators=(",", ":")) for name, column in cells.items()}
        return cls(ids, {n: np.frombuffer(t.encode(), np.uint8) for n, t in texts.items()}, of_log)

    def column_named(self, name: Any) -> str | None:
        """The one column of this name, in any case and punctuation."""
        found = named_columns(names := list(self.columns), name) if isinstance(name, str) else []
        return names[found[0]] if len(found) == 1 else None

    def cells(self, column: str) -> Cells:
        with suppress(ValueError, TypeError, RecursionError):
            cells: Cells = json.loads(self.columns[column].tobytes())
            is_valid = type(cells) is list and set(map(type, cells)) <= {list}
            is_valid &= len(cells) == len(self.ids)
            if is_valid and {type(text) for cell in cells for text in cell} <= {str}:
                return cells
        raise InvalidModelFile(
            f"The model's table of items is damaged (in {column!r}). Copy it or make it again."
        )

    def cells_at(self, ids: Ids) -> dict[str, Cells]:
        """Every column, for other items. Those that the table lacks have empty cells."""
        rows = IdIndex(self.ids).find(ids).tolist()
        padded: Any = ((name, [*self.cells(name), []]) for name in self.columns)
        return {name: [cells[row] for row in rows] for name, cells in padded}

    @_kept
    def texts(self, column: str) -> NDArray[Any]:
        """The last that the column says of each item, or None. The position −1 has None too."""
        return np.array([cell[-1] if cell else None for cell in [*self.cells(column), []]], object)

    def _current(self, column: str) -> Cells:
        """A catalogue's rows are variants or warehouses, which all hold. A log's last row holds."""
        cells = self.cells(column)
        return [cell[-1:] for cell in cells] if column in self.of_log else cells

    @_kept
    def flags(self, column: str) -> NDArray[np.bool_]:
        """Whether any row of each item says yes, or has a number above 0. An empty one says no."""
        if not any(cells := self._current(column)):
            raise InvalidData(
                f"The column {column!r} is empty for every item, so none would be available. "
                "Choose another column, or refit with a table in which this one is filled in."
            )
        meanings = {text: _is_yes(text, column) for text in set().union(*cells)}
        return np.array([any(map(meanings.get, cell)) for cell in cells])

    @_kept
    def groups(self, column: str) -> NDArray[np.int64] | list[set[str]]:
        """Each item's categories, in any case.

        If none has several, a number that equal ones share. An item with none then has its own.
        """
        cells = self._current(column)
        members = _members(cells, column)
        groups = [set().union(*map(members.__getitem__, cell)) for cell in cells]
        if any(len(own) > 1 for own in groups):
            return groups
        firsts: dict[str, int] = {}
        return np.array([firsts.setdefault(min(g), n) if g else n for n, g in enumerate(groups)])

    @_kept
    def holders(self, column: str) -> dict[str | float, NDArray[np.int64]]:
        """The items of each category, and of each whole cell, number, yes or no."""
        cells = self._current(column)
        keys: dict[str, set[Any]] = _members(cells, column)
        prices = amounts(keys) if re.search("price|cost", plain_name(column)) else {}
        for text, own in keys.items():
            if text in prices:  # The comma of 4,50 parts no categories.
                keys[text] = {_category(text), prices[text]}
            else:
                own |= lookup_keys(text)
            if re.fullmatch(f"{_YES}|{_NO}", plain_name(text)) or text in ("0", "1"):
                own.add("true" if _is_yes(text, column) else "false")
        items: dict[str | float, list[int]] = {}
        for item, cell in enumerate(cells):
            for key in set().union(*map(keys.__getitem__, cell)):
                items.setdefault(key, []).append(item)
        return {key: np.array(own) for key, own in items.items()}

    @_kept
    def numbers(self, column: str) -> tuple[NDArray[np.float64], NDArray[np.int64]]:
        """Every number of the column in ascending order, and the item of each."""
        cells = enumerate(self._current(column))
        parts = [
            (n, part.strip()) for n, cell in cells for text in cell for part in text.split("|")
        ]
        found = amounts({text for _, text in parts})
        for item, text in parts:
            if text not in found and not re.fullmatch(_NO_VALUE, text):
                raise InvalidData(
                    f"The column {column!r} holds {text[:40]!r} for the item "
                    f"{listed(self.ids[item : item + 1])}, which is no number. Write it as 4.50, "
                    "or leave the cell empty, and refit."
                )
        pairs = np.array(sorted((found[t], n) for n, t in parts if t in found)).reshape(-1, 2)
        return pairs[:, 0].copy(), pairs[:, 1].astype(np.int64)

    @cached_property
    def is_described(self) -> NDArray[np.bool_]:
        """Whether a column that is not the log's says anything of each item."""
        cells = [self.cells(name) for name in self.columns if name not in self.of_log]
        return np.array([any(row) for row in zip(*cells, strict=True)] or [False] * len(self.ids))

    @cached_property
    def name_column(self) -> str | None:
        return name_column(list(self.columns))


def name_column(columns: Sequence[str]) -> str | None:
    found = (n for pattern in _NAMES for n in columns if re.fullmatch(pattern, plain_name(n)))
    return next(found, None)


def lookup_keys(text: str) -> set[str | float]:
    """5 equals 5.00. A code such as 007, or one that is too long for a float, is only text."""
    is_number = re.fullmatch(r"-?(0|[1-9]\d{0,14})(\.\d+|,\d\d?)?", text)
    return {_category(text), float(text.replace(",", "."))} if is_number else {_category(text)}


def _category(text: str) -> str:
    return _folded(text).rstrip(".")


def _members(cells: Cells, column: str) -> dict[str, set[str]]:
    texts = {text: _category(text) for text in set().union(*cells)}
    whole, is_plural = set(texts.values()), plain_name(column).endswith("s")
    return {text: _categories(each, whole, is_plural) for text, each in texts.items()}


def _categories(text: str, whole_cells: set[str], is_plural: bool) -> set[str]:
    """A comma may be part of one name, as in "Acme, Inc.", so it needs a sign that it is not."""
    parts = {part.strip() for part in re.split(r"\||;\s|(?<!\\),", text)}
    if not is_plural and parts.isdisjoint(whole_cells):
        parts = {part.strip() for part in text.split("|")}
    return parts - {""}


def _is_yes(text: str, column: str) -> bool:
    word = plain_name(text.rpartition("schema.org/")[2])
    if re.fullmatch(f"{_YES}|{_NO}", word):
        return bool(re.fullmatch(_YES, word))
    try:
        # Only the sign matters, so a comma may be the decimal mark or group the thousands.
        return float(re.sub(r"[,'\s]", "", text)) > 0
    except ValueError:
        raise InvalidData(
            f"The column {column!r} holds {text[:40]!r}, which does not say whether an item is "
            "available. Write true or false, yes or no, or the number in stock."
        ) from None
