"""What a table says of each item: its name, its categories and tags, and whether it is in stock."""

import json
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import wraps
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from oxicuda_py.data.ids import IdIndex, Ids
from oxicuda_py.errors import InvalidData, InvalidModelFile
from oxicuda_py.host.lazy import cached_property

Cells = list[list[str]]  # for each item, the distinct texts of its rows, with the latest last
Result = TypeVar("Result")

# The first of these that matches a column makes it the one of names.
_NAMES = r"(item|product)?[ _-]?(name|title)", r".*title", r"(item|product)?[ _-]?description"
_FLAGS = dict.fromkeys(("true", "t", "yes", "y", "in stock", "available"), True)
_FLAGS |= dict.fromkeys(("false", "f", "no", "n", "out of stock", "unavailable"), False)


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

    @_kept
    def flags(self, column: str) -> NDArray[np.bool_]:
        """Whether the column says yes, or has a number above 0. An empty cell says no."""
        texts = self.texts(column)[:-1].tolist()
        meanings = {text: text is not None and _is_yes(text, column) for text in set(texts)}
        return np.array([meanings[text] for text in texts])

    @_kept
    def groups(self, column: str) -> NDArray[np.int64]:
        """A number that items with the same text share. An item with none has its own."""
        firsts: dict[str, int] = {}
        texts = enumerate(self.texts(column).tolist())
        return np.array([n if text is None else firsts.setdefault(text, n) for n, text in texts])

    @cached_property
    def is_described(self) -> NDArray[np.bool_]:
        """Whether a column that is not the log's says anything of each item."""
        cells = [self.cells(name) for name in self.columns if name not in self.of_log]
        return np.array([any(row) for row in zip(*cells, strict=True)] or [False] * len(self.ids))

    @cached_property
    def name_column(self) -> str | None:
        found = (n for pattern in _NAMES for n in self.columns if re.fullmatch(pattern, n, re.I))
        return next(found, None)


def _is_yes(text: str, column: str) -> bool:
    word = text.strip().casefold().replace("_", " ")
    try:
        # Only the sign matters, so a comma may be the decimal mark or group the thousands.
        return _FLAGS[word] if word in _FLAGS else float(word.replace(",", "")) > 0
    except ValueError:
        raise InvalidData(
            f"The column {column!r} holds {text[:40]!r}, which does not say whether an item is "
            "available. Write true or false, yes or no, or the number in stock."
        ) from None
