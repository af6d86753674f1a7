"""Parquet files, and folders of them."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pyarrow as pa
import pyarrow.dataset

from oxicuda_py.data.matrices import check_entry_count, check_shape
from oxicuda_py.data.tables.cells import SAMPLE_ROWS, Column, Table
from oxicuda_py.data.tables.frames import Frame
from oxicuda_py.errors import InvalidData
from oxicuda_py.io.sources import Source, require_room

_BYTES_PER_ROW = 16  # a row is counted as text of this length, for the check on memory


class ParquetTable(Table):
    names: list[str]

    def __init__(self, source: Source) -> None:
        self.content = content = source.content
        with self._reporting_damage():
            if isinstance(content, Path):
                self.files = pyarrow.dataset.dataset(content, format="parquet", partitioning="hive")
                if not self.files.files:
                    raise FileNotFoundError
            else:
                self.files = pyarrow.dataset.ParquetFileFormat().make_fragment(
                    pa.py_buffer(content)
                )
            n_rows = self.files.count_rows()
            check_shape(min(n_rows, 1), 1)
            check_entry_count(n_rows)
            require_room(n_rows * _BYTES_PER_ROW)
            self.head = Frame(self.files.head(SAMPLE_ROWS))
        self.names = self.head.names

    def sample(self) -> list[list[str]]:
        return self.head.sample()

    def load(self, columns: list[int]) -> list[Column]:
        with self._reporting_damage():
            return self.files.to_table(columns=[self.names[n] for n in columns]).columns

    @contextmanager
    def _reporting_damage(self) -> Iterator[None]:
        try:
            yield
        except PermissionError:
            raise
        except (pa.ArrowException, OSError, UnicodeError) as error:
            if isinstance(self.content, Path) and self.content.is_dir():
                raise InvalidData(
                    "It is a folder, and not one of Parquet files alone. Name a file in it."
                ) from None
            raise InvalidData(
                f"It is not a whole Parquet file ({error}). Export it again."
            ) from None
