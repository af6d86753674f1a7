"""A file that describes items, such as their titles. Every cell stays text."""

from pathlib import Path

import pandas as pd
import pyarrow.parquet

from oxicuda_py.data.ids import as_ids, listed
from oxicuda_py.data.tables.columns import usual_columns
from oxicuda_py.data.tables.options import Options
from oxicuda_py.errors import InvalidData
from oxicuda_py.io.dialect import Dialect
from oxicuda_py.io.layout import MAX_TITLE_LINES, SEPARATORS, Row, split_rows
from oxicuda_py.io.sources import Source


def read_descriptions(path: Path, encoding: str) -> pd.DataFrame:
    """Indexed by the item's id, as text."""
    try:
        if path.suffix.lower() in (".parquet", ".pq"):
            frame = pyarrow.parquet.read_table(path).to_pandas(types_mapper=pd.ArrowDtype)
        else:
            frame = _read_text("".join(Source.of(path).blocks(Options(encoding=encoding).encoding)))
        column = _id_column([str(name) for name in frame.columns]) or 0
        ids = pd.Index(as_ids(frame.iloc[:, column], "Its ids").astype(str), dtype=object)
        details = frame.iloc[:, [n for n in range(frame.shape[1]) if n != column]].astype("string")
        details = details.set_axis(ids)[
            ~frame.astype("string").duplicated().to_numpy() & (ids != "")
        ]
        if not details.index.is_unique:
            repeated = details.index[details.index.duplicated()].to_numpy()
            raise InvalidData(f"It describes {listed(repeated[:1])} in two ways. Keep one row.")
    except InvalidData as error:
        message = error.template.replace("encoding=", "titles_encoding=")
        raise InvalidData(f"{path}: {message}") from None
    return details


def _id_column(names: list[str]) -> int | None:
    plain = [n for n, name in enumerate(names) if name.strip().lower() == "id"]
    return next(
        iter(plain or usual_columns([name * (len(name) > 1) for name in names], "item")), None
    )


def _read_text(text: str) -> pd.DataFrame:
    top = "".join(text[: 1 << 16].splitlines(keepends=True)[:MAX_TITLE_LINES]).rstrip("\n") + "\n"
    readings = {d: split_rows(0, top, d) for d in (Dialect(mark, True) for mark in SEPARATORS[:-1])}
    for dialect, rows in readings.items():
        for number, row in enumerate(rows):
            # Below a title, but not below data: an item may be called "Book".
            is_first = all(len(above.filled) < 2 for above in rows[:number])
            if (
                is_first
                and len(row.cells) > 1
                and _id_column(row.cells) is not None
                and not row.cells[0].isdigit()
            ):
                return _frame(split_rows(0, text, dialect)[number + 1 :], row.cells)
    for dialect, rows in readings.items():
        if rows and all(len(row.cells) > 1 for row in rows[:-1] or rows):
            more = [f"column_{n}" for n in range(2, len(rows[0].cells))]
            return _frame(split_rows(0, text, dialect), ["item", "title", *more])
    raise InvalidData(
        "Each line needs an item's id and then its details, with a separator between."
    )


def _frame(rows: list[Row], names: list[str]) -> pd.DataFrame:
    for row in rows:
        if any(row.cells[len(names) :]):
            raise InvalidData(
                f"Line {row.line + 1} has {len(row.cells)} fields, not {len(names)}. Quote fields "
                "that hold the separator."
            )
    padded = ((row.cells + [""] * len(names))[: len(names)] for row in rows)
    return pd.DataFrame(list(padded), columns=names, dtype=object)
