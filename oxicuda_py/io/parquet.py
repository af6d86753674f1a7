"""Parquet files, and folders of them."""

from pathlib import Path

import pyarrow as pa
import pyarrow.dataset

from oxicuda_py.data.matrices import check_entry_count
from oxicuda_py.data.tables.columns import labels
from oxicuda_py.data.tables.frames import SAMPLE_LINES, choose_in_arrow, place_of_row
from oxicuda_py.data.tables.options import Options
from oxicuda_py.data.tables.table import Parsed, Table, convert
from oxicuda_py.errors import InvalidData
from oxicuda_py.io.sources import Source, require_room

_BYTES_PER_ROW = 16  # as text of that length


def read_parquet(source: Source, options: Options) -> Parsed:
    """Only the chosen columns are loaded."""
    content = source.content
    try:
        if isinstance(content, Path):
            files = pyarrow.dataset.dataset(content, format="parquet", partitioning="hive")
        else:
            files = pyarrow.dataset.ParquetFileFormat().make_fragment(pa.py_buffer(content))
        n_rows = files.count_rows()
        if not n_rows and isinstance(content, Path) and not files.files:
            raise FileNotFoundError
        check_entry_count(n_rows)
        require_room(n_rows * _BYTES_PER_ROW)
        head = files.head(SAMPLE_LINES)
        columns = choose_in_arrow(head, options)
        names = {role: head.column_names[column] for role, column in columns.items()}
        table = files.to_table(columns=list(names.values()))
    except (pa.ArrowException, OSError, UnicodeError) as error:
        if isinstance(error, PermissionError):
            raise
        if isinstance(content, Path) and content.is_dir():
            raise InvalidData(
                "It is a folder, and not one of Parquet files alone. Name a file in it."
            ) from None
        raise InvalidData(f"It is not a whole Parquet file ({error}). Export it again.") from None
    cells = Table(
        {role: table[name] for role, name in names.items()},
        place_of_row,
        labels(columns, head.column_names),
    )
    del table
    return convert(cells, options)
