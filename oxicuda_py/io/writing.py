"""Writing a table batch by batch, as CSV or Parquet, so that ids stay text."""

import bz2
import gzip
import lzma
import os
import re
import zlib
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, suppress
from itertools import chain
from pathlib import Path
from typing import IO, Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from oxicuda_py.errors import InvalidConfig, argument, warn
from oxicuda_py.host.files import atomic_write, check_writable, first_bytes, is_stream
from oxicuda_py.io.cells import FORMULA, PLAIN_NUMBER

_TEXT = pa.large_string()
_COMPRESSORS: dict[str, Any] = {
    ".gz": lambda file, mode: gzip.GzipFile("", mode, compresslevel=6, fileobj=file),
    ".bz2": bz2.BZ2File,
    ".xz": lzma.LZMAFile,
}
# Ctrl-C waits for a write, and xz takes about a second for a megabyte.
_WRITE_BYTES = 1 << 18
_ID_COLUMNS = ("user", "item", "neighbor")
_PARQUET = (".parquet", ".pq")
_TEXT_ENDINGS = (".csv", ".tsv")
# A table's kind is its columns up to the first of these. Lists are one kind with or without users.
_LAST_OF_KIND = re.compile(r"(?:user,(?=rank))?(.*?\b(?:score|weight|recall))\b")


def check_table_path(path: str | os.PathLike[str]) -> None:
    check_writable(path)
    if not is_stream(path) and _endings(path)[0] not in _TEXT_ENDINGS + _PARQUET:
        raise InvalidConfig(
            f"{os.fspath(path)}: tables are not written with this ending. End the name in .csv, "
            ".tsv, .csv.gz or .parquet."
        )


def write_table(frames: Any, path: str | os.PathLike[str], *, raw_ids: bool = False) -> None:
    """Write lists or other results, in the format that the name says.

    The file is whole or absent, and replaces only a table of its own kind, never a log.

    Parameters
    ----------
    frames : DataFrame, Recommendations, or an iterable of either
        Such as what `recommend`, `recommend_batches` or `similar_items` returns.
    path : str or path
        It ends in .csv, .tsv or .parquet. Text may be compressed with .gz, .bz2 or .xz.
    raw_ids : bool, default False
        In CSV, put no apostrophe before ids that a spreadsheet would run as formulas.
    """
    check_table_path(path)
    is_one = isinstance(frames, pd.DataFrame) or hasattr(frames, "to_frame")
    remaining = (
        f.to_frame() if not isinstance(f, pd.DataFrame) else f
        for f in ([frames] if is_one else frames)
    )
    # The first batch may compile or fail, which should happen before a file is opened.
    frames = chain([first := next(remaining)], remaining)
    if first_bytes(path) and _kind(_header_of(path)) != _kind(list(map(str, first.columns))):
        raise InvalidConfig(
            f"{os.fspath(path)} holds another kind of table, which this one will not replace. "
            "Choose another name, or remove it."
        )
    ending, compression = _endings(path)
    with ExitStack() as stack:
        file: IO[bytes] = stack.enter_context(atomic_write(path))
        if ending in _PARQUET:
            _write_parquet(frames, file)
            return
        if compression:
            file = stack.enter_context(_COMPRESSORS[compression](file, "wb"))
        for chunk in csv_chunks(frames, "\t" if ending == ".tsv" else ",", raw_ids=raw_ids):
            file.writelines(
                chunk[at : at + _WRITE_BYTES] for at in range(0, len(chunk), _WRITE_BYTES)
            )


def _endings(path: str | os.PathLike[str]) -> tuple[str, str]:
    """Those of the format and of the compression."""
    name = Path(Path(path).name.lower())
    is_compressed = name.suffix in _COMPRESSORS and Path(name.stem).suffix not in _PARQUET
    return (Path(name.stem).suffix, name.suffix) if is_compressed else (name.suffix, "")


def _header_of(path: str | os.PathLike[str]) -> list[str]:
    ending, compression = _endings(path)
    with (
        suppress(OSError, EOFError, pa.ArrowException, lzma.LZMAError, zlib.error),
        Path(path).open("rb") as file,
    ):
        if ending in _PARQUET:
            return list(pq.read_schema(file).names)
        line = (_COMPRESSORS[compression](file, "rb") if compression else file).readline(4096)
        return re.split("[,\t]", line.decode("utf-8-sig", "replace").strip())
    return []


def _kind(columns: list[str]) -> str:
    match = _LAST_OF_KIND.match(header := ",".join(columns))
    return match[1] if match else header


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
