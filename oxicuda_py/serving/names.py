"""Results as tables, with the items' names beside their ids."""

from typing import Any

from oxicuda_py.data.item_table import ItemTable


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
