"""Writing a table batch by batch, as CSV or Parquet, so that ids stay text."""

import bz2
import gzip
import lzma
import os
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import IO, Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from oxicuda_py.data.tables.id_columns import FORMULA, PLAIN_NUMBER
from oxicuda_py.errors import InvalidConfig, argument, warn
from oxicuda_py.host.files import atomic_write

_TEXT = pa.large_string()
_COMPRESSORS: dict[str, Any] = {
    ".gz": lambda file: gzip.GzipFile("", "wb", compresslevel=6, fileobj=file),
    ".bz2": partial(bz2.BZ2File, mode="wb"),
    ".xz": partial(lzma.LZMAFile, mode="wb"),
}
# Ctrl-C waits for a write, and xz takes about a second for a megabyte.
_WRITE_BYTES = 1 << 18
_ID_COLUMNS = ("user", "item", "neighbor")
_PARQUET = (".parquet", ".pq")
_NOT_WRITTEN = (".xlsx", ".xls", ".ods", ".json", ".jsonl", ".npz", ".npy", ".zip", ".zst", ".lz4")


def check_table_path(path: str | os.PathLike[str]) -> None:
    """Refuse a name that promises another format."""
    suffix = Path(path).suffix.lower()
    if suffix in _NOT_WRITTEN:
        raise InvalidConfig(
            f"{os.fspath(path)}: tables are not written as {suffix}. "
            "End the name in .csv, .tsv, .csv.gz or .parquet."
        )


def write_table(
    frames: Iterable[pd.DataFrame], path: str | os.PathLike[str], *, raw_ids: bool = False
) -> None:
    """Write one or more frames in the format that the name says. The file is whole or absent."""
    check_table_path(path)
    name = Path(Path(path).name.lower())
    with ExitStack() as stack:
        file: IO[bytes] = stack.enter_context(atomic_write(path))
        if name.suffix in _PARQUET:
            _write_parquet(frames, file)
            return
        if name.suffix in _COMPRESSORS:
            file, name = stack.enter_context(_COMPRESSORS[name.suffix](file)), Path(name.stem)
        for chunk in csv_chunks(frames, "\t" if name.suffix == ".tsv" else ",", raw_ids=raw_ids):
            file.writelines(
                chunk[at : at + _WRITE_BYTES] for at in range(0, len(chunk), _WRITE_BYTES)
            )


def csv_chunks(
    frames: Iterable[pd.DataFrame], separator: str = ",", *, raw_ids: bool = False
) -> Iterator[bytes]:
    """UTF-8 text: the header, and then the lines of each frame.

    Arrow's own writer would quote every id, and pandas' takes many times as long.
    """
    has_warned = False
    for number, table in enumerate(map(_as_arrow, frames)):
        if number == 0:
            names = pa.array(table.column_names, _TEXT)
            names = _quoted(pc.if_else(_formulas(names), _join("", "'", names), names))
            yield (separator.join(names.to_pylist()) + "\n").encode()
        cells = []
        for name, column in zip(table.column_names, table.columns, strict=True):
            text = column.combine_chunks().cast(_TEXT).fill_null("")
            if column.type == _TEXT:
                formulas = _formulas(text)
                is_id = name in _ID_COLUMNS
                if not (raw_ids and is_id) and pc.any(formulas).as_py():
                    if is_id and not has_warned:
                        _warn_of_formula(text.filter(formulas)[0].as_py())
                        has_warned = True
                    text = pc.if_else(formulas, _join("", "'", text), text)
                text = _quoted(text)
            cells.append(text)
        if len(table):
            lines = _join("", _join(separator, *cells), "\n")
            as_one_list = pa.LargeListArray.from_arrays([0, len(lines)], lines)
            yield pc.binary_join(as_one_list, pa.scalar("", _TEXT))[0].as_buffer().to_pybytes()


def _write_parquet(frames: Iterable[pd.DataFrame], file: IO[bytes]) -> None:
    tables = map(_as_arrow, frames)
    first = next(tables)
    with pq.ParquetWriter(file, first.schema) as writer:
        writer.write_table(first)
        for table in tables:
            writer.write_table(table)


def _as_arrow(frame: pd.DataFrame) -> pa.Table:
    """With the same types for an empty frame as for a full one."""

    def convert(column: pd.Series) -> pa.Array:
        is_numeric = column.dtype.kind in "iuf"
        return pa.array(column, None if is_numeric else _TEXT)

    return pa.table({name: convert(frame[name]) for name in frame.columns})


def _join(separator: str, *parts: pa.Array | str) -> pa.Array:
    typed = (pa.scalar(part, _TEXT) if isinstance(part, str) else part for part in parts)
    return pc.binary_join_element_wise(*typed, pa.scalar(separator, _TEXT))


def _formulas(text: pa.Array) -> pa.Array:
    """An apostrophe before a formula gets one more, so that reading can undo it."""
    suspects = pc.match_substring_regex(text, f"^'*{FORMULA}")
    if not pc.any(suspects).as_py():
        return suspects
    return pc.and_not(suspects, pc.match_substring_regex(text, f"^{PLAIN_NUMBER}$"))


def _quoted(text: pa.Array) -> pa.Array:
    needs_quotes = pc.match_substring_regex(text, '[",;\t\r\n]')
    if not pc.any(needs_quotes).as_py():
        return text
    quoted = _join("", '"', pc.replace_substring(text, '"', '""'), '"')
    return pc.if_else(needs_quotes, quoted, text)


def _warn_of_formula(example: str) -> None:
    warn(
        f"Ids such as {example[:60]!r} were written with an apostrophe before them, so that no "
        f"spreadsheet runs them as formulas. For exact ids, pass {argument('raw_ids', True)} or "
        "write Parquet."
    )
