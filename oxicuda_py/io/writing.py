"""Writing a table batch by batch, to a file or a database, so that ids stay text."""

import bz2
import gzip
import json
import lzma
import os
import re
import zlib
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, suppress
from itertools import chain, groupby
from pathlib import Path
from typing import IO, Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from oxicuda_py.data.item_table import name_column
from oxicuda_py.errors import InvalidConfig, argument, warn
from oxicuda_py.host.files import atomic_write, check_writable, first_bytes, is_stream, is_url
from oxicuda_py.io.cells import FORMULA, PLAIN_NUMBER
from oxicuda_py.io.databases import ID_COLUMNS, Database

_TEXT = pa.large_string()
_COMPRESSORS: dict[str, Any] = {
    ".gz": lambda file, mode: gzip.GzipFile("", mode, compresslevel=6, fileobj=file),
    ".bz2": bz2.BZ2File,
    ".xz": lzma.LZMAFile,
}
# Ctrl-C waits for a write, and xz takes about a second for a megabyte.
_WRITE_BYTES = 1 << 18
_PARQUET = (".parquet", ".pq")
_JSON_LINES = (".jsonl", ".ndjson")
_TEXT_ENDINGS = (".csv", ".tsv", *_JSON_LINES)
# A table's kind is its columns up to the first of these. Lists are one kind with or without users.
_LAST_OF_KIND = re.compile(r"(?:user,(?=rank|items))?(.*?\b(?:scores?|weights?|recall))\b")


def check_table_path(path: Any, table: str | None = None) -> None:
    if is_url(path):
        name = Database(path).name
        if not table:
            raise InvalidConfig(
                f"{name} is a database. Name the table: {argument('table', 'lists')}."
            )
        return
    if table is not None:
        raise InvalidConfig(
            f"{argument('table')} needs a database. Write to postgresql://… or sqlite:///PATH."
        )
    check_writable(path)
    if not is_stream(path) and _endings(path)[0] not in _TEXT_ENDINGS + _PARQUET:
        raise InvalidConfig(
            f"{os.fspath(path)}: tables are not written with this ending. End the name in .csv, "
            ".tsv, .csv.gz, .jsonl or .parquet."
        )


def write_table(
    frames: Any, path: str | os.PathLike[str], *, table: str | None = None, raw_ids: bool = False
) -> None:
    """Write lists or other results, in the format that the name says.

    Readers see the old table or the whole new one. It replaces only its own kind, never a log.

    Parameters
    ----------
    frames : DataFrame, Recommendations, or an iterable of either
        Such as what `recommend`, `recommend_batches` or `similar_items` returns.
    path : str or path
        It ends in .csv, .tsv, .jsonl or .parquet. Text may be compressed with .gz, .bz2 or .xz.
        JSON Lines have a whole list on each line. Or it is ``postgresql://…`` or ``sqlite:///PATH``.
    table : str, optional
        The table of that database, which is created if need be. Its indexes, grants and views stay.
    raw_ids : bool, default False
        In CSV, put no apostrophe before ids that a spreadsheet would run as formulas.
    """
    check_table_path(path, table)
    is_one = isinstance(frames, pd.DataFrame) or hasattr(frames, "to_frame")
    remaining = (
        f.to_frame() if not isinstance(f, pd.DataFrame) else f
        for f in ([frames] if is_one else frames)
    )
    # The first batch may compile or fail, which should happen before a file is opened.
    frames = chain([first := next(remaining)], remaining)
    columns = list(map(str, first.columns))
    if table is not None:
        Database(path).replace(
            table, columns, map(_as_arrow, frames), lambda old: _fits(old, columns)
        )
        return
    ending, compression = _endings(path)
    header = list(_json_keys(columns).values()) if ending in _JSON_LINES else columns
    if first_bytes(path) and (old := _header_of(path)) is not None and _kind(old) != _kind(header):
        raise InvalidConfig(
            f"{os.fspath(path)} holds another kind of table, which this one will not replace. "
            "Choose another name, or remove it."
        )
    with ExitStack() as stack:
        file: IO[bytes] = stack.enter_context(atomic_write(path))
        if ending in _PARQUET:
            _write_parquet(frames, file)
            return
        if compression:
            file = stack.enter_context(_COMPRESSORS[compression](file, "wb"))
        chunks = csv_chunks(frames, "\t" if ending == ".tsv" else ",", raw_ids=raw_ids)
        for chunk in _json_lines(frames, columns) if ending in _JSON_LINES else chunks:
            file.writelines(
                chunk[at : at + _WRITE_BYTES] for at in range(0, len(chunk), _WRITE_BYTES)
            )


def _endings(path: str | os.PathLike[str]) -> tuple[str, str]:
    """Those of the format and of the compression."""
    name = Path(Path(path).name.lower())
    is_compressed = name.suffix in _COMPRESSORS and Path(name.stem).suffix not in _PARQUET
    return (Path(name.stem).suffix, name.suffix) if is_compressed else (name.suffix, "")


def _header_of(path: str | os.PathLike[str]) -> list[str] | None:
    """None for a compressed file that holds nothing."""
    ending, compression = _endings(path)
    with (
        suppress(
            OSError, EOFError, ValueError, TypeError, pa.ArrowException, lzma.LZMAError, zlib.error
        ),
        Path(path).open("rb") as file,
    ):
        if ending in _PARQUET:
            return list(pq.read_schema(file).names)
        line = (_COMPRESSORS[compression](file, "rb") if compression else file).readline(1 << 26)
        if not line or ending in _JSON_LINES:
            return list({**json.loads(line)}) if line else None
        return re.split("[,\t]", line.decode("utf-8-sig", "replace").strip())
    return []


def _kind(columns: list[str]) -> str:
    match = _LAST_OF_KIND.match(header := ",".join(columns))
    return match[1] if match else header


def _fits(old: list[str], new: list[str]) -> bool:
    """Only ranks show that a table with further columns holds our results, and is no log."""
    return old[0] == new[0] and _kind(old) == _kind(new) and ("rank" in new or {*old} <= {*new})


def _json_keys(columns: list[str]) -> dict[str, str]:
    """The key of each column. In a table of lists, those that become arrays are plural."""
    if not {"rank", "neighbor"} & {*columns}:
        return {name: name for name in columns}
    listed = "neighbor" if "neighbor" in columns else "item"
    keys = {name: f"{name}s" for name in (listed, "score", "weight")}
    if names := name_column([n for n in columns if listed == "item" or not n.startswith("item_")]):
        keys |= {names: "names", f"item_{names}": "name"}
    free = {name: key for name, key in keys.items() if key not in columns or key in keys}
    return {name: free.get(name, name) for name in columns if name != "rank"}


def _json_lines(frames: Iterable[pd.DataFrame], columns: list[str]) -> Iterator[bytes]:
    """An object for each list, or else for each row. A list may go on in the next frame."""

    def cells(column: pa.ChunkedArray) -> list[Any]:
        """By way of text, a float32 gains no digits."""
        is_short = column.type == pa.float32()
        return (column.cast(_TEXT).cast(pa.float64()) if is_short else column).to_pylist()

    keys, encode = (
        _json_keys(columns),
        json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode,
    )
    tables = (_as_arrow(frame).select(list(keys)) for frame in frames)
    rows: Any = (row for table in tables for row in zip(*map(cells, table.columns), strict=True))
    if {"rank", "neighbor"} & {*columns}:
        owner = "item(_.*)?" if "neighbor" in keys else "user"
        is_owner = [bool(re.fullmatch(owner, name)) for name in keys]
        lists = (
            zip(*own, strict=True) for _, own in groupby(rows, lambda row: is_owner[0] and row[0])
        )
        rows = (
            [c[0] if one else c for c, one in zip(each, is_owner, strict=True)] for each in lists
        )
    return (f"{encode(dict(zip(keys.values(), row, strict=True)))}\n".encode() for row in rows)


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
                is_id = name in ID_COLUMNS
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
