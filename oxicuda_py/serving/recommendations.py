"""The ranked lists that a model returns."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from oxicuda_py.data.ids import Ids
from oxicuda_py.data.item_table import ItemTable
from oxicuda_py.sparse.rows import Floats, Indices

if TYPE_CHECKING:
    import pandas as pd


@dataclass(eq=False)  # It never changes, but a frozen one is slower for a request to make.
class Recommendations:
    """The best items for one history, or for each of a batch, best first.

    Attributes
    ----------
    indices : ndarray of int32
        Columns of the model's weights. A batch has a row of min(k, n_items) for each user, padded
        with −1. One history gives a vector without padding.
    scores : ndarray of float32
        The same shape, padded with −inf. A popular item that fills a place scores 0.
    user_ids : ndarray or None
        The user of each row. None for a history given as `items`.
    item_ids : ndarray
        The model's whole catalogue: index i stands for ``item_ids[i]``.
    n_unknown_items : int
        Distinct items in the histories that the model does not know, which were skipped.
    n_weak_users : int
        Users for whom the model has fewer than min(k, n_items) results with a positive score.
    """

    indices: Indices
    scores: Floats
    user_ids: Ids | None
    item_ids: Ids = field(repr=False)
    n_unknown_items: int
    n_weak_users: int
    _table: ItemTable | None = field(default=None, repr=False)

    @property
    def items(self) -> list[Any]:
        """The ids, best first: a list for one history, and for a batch a list for each user."""
        return self._listed(self.item_ids)

    @property
    def names(self) -> list[Any]:
        """Likewise their names from the model's table of items, with None for any that it lacks."""
        named = names_at(self._table, slice(None))
        return self._listed(named.popitem()[1] if named else np.full(len(self.item_ids), None))

    def _listed(self, values: NDArray[Any]) -> list[Any]:
        lists = [values[row[row >= 0]].tolist() for row in np.atleast_2d(self.indices)]
        return lists[0] if self.indices.ndim == 1 else lists

    @property
    def has_signal(self) -> NDArray[np.bool_]:
        """For each result, whether the history speaks for it, which is when it scores above 0."""
        return self.scores > 0

    def to_frame(self) -> "pd.DataFrame":
        """A row for each result, with ids: `user`, `rank` from 1, `item` and `score`.

        A history given as `items` has no user, and its frame has no such column. If the model
        has the items' names, they come last.
        """
        indices, scores = np.atleast_2d(self.indices, self.scores)
        filled = indices >= 0
        rows, places = np.nonzero(filled)
        columns: dict[str, Any] = {
            "rank": places + 1,
            "item": self.item_ids[indices[filled]],
            "score": scores[filled],
        }
        if self.user_ids is not None:
            columns = {"user": self.user_ids[rows], **columns}
        return as_table(columns | names_at(self._table, indices[filled]))


def names_at(table: ItemTable | None, item: Any, neighbor: Any = None) -> dict[str, Any]:
    """The columns for the items at these positions. Beside neighbors, theirs has a prefix."""
    if table is None or (column := table.name_column) is None:
        return {}
    names = table.texts(column)
    if neighbor is None:
        return {column: names[item]}
    return {f"item_{column}": names[item], column: names[neighbor]}


def as_table(columns: dict[str, Any], types: dict[str, Any] | None = None) -> Any:
    """A DataFrame or, where pandas is not installed, the columns as they are."""
    try:
        import pandas as pd
    except ImportError:
        return columns
    typed = {name: pd.Series(columns[name], dtype=kind) for name, kind in (types or {}).items()}
    return pd.DataFrame(columns | typed, copy=False)
