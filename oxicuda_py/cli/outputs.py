"""Where results go: checked before the work starts, and written without harm to other files."""

from __future__ import annotations

import glob
import json
import os
import sys
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any

from oxicuda_py.cli.inputs import STANDARD_STREAM, Log, recipe_of
from oxicuda_py.cli.messages import note, printable
from oxicuda_py.cli.options import FileLayout, TableOutput
from oxicuda_py.cli.process import tidy_on_signal
from oxicuda_py.errors import InvalidConfig, InvalidData
from oxicuda_py.host.files import descriptor_named_by

if TYPE_CHECKING:
    import pandas as pd


def check_output(path: Path | None, *others: Log | None) -> None:
    """Fail now if `path` cannot be written, or is one of the files that the command uses."""
    if path is None:
        return
    if path == STANDARD_STREAM:
        raise InvalidConfig("Only tables go to standard output. Give a file's name, not -.")
    if descriptor_named_by(path) is not None:
        return
    if path.is_dir():
        raise InvalidConfig(f"{path} is a folder. Give a file's name.")
    if path.exists() and not os.access(path, os.W_OK):
        raise InvalidConfig(f"{path} is read-only. Choose another name.")
    if path.exists() and not path.is_file():
        return
    named = [
        each for log in filter(None, others) for each in ([log] if isinstance(log, Path) else log)
    ]
    matched = (Path(file) for pattern in named for file in glob.glob(str(pattern), recursive=True))  # noqa: PTH207
    for other in chain(named, matched):
        if _is_part_of(path, other):
            raise InvalidConfig(f"Writing {path} would overwrite {other}. Choose another name.")
    try:
        tempfile.TemporaryFile(dir=path.resolve().parent).close()
    except OSError as error:
        raise InvalidConfig(
            f"{path} cannot be written: {error.strerror}. Choose another folder."
        ) from None


def _is_part_of(path: Path, other: Path) -> bool:
    if not path.exists():
        return path.resolve() == other.resolve()
    if other == STANDARD_STREAM:
        return os.path.samestat(path.stat(), os.fstat(0))
    return other.exists() and (path.samefile(other) or other.resolve() in path.resolve().parents)


def table_path(destination: TableOutput) -> Path | None:
    return None if destination.output == STANDARD_STREAM else destination.output


def check_table_output(destination: TableOutput, *inputs: Log | None) -> None:
    from oxicuda_py.io.writing import check_table_path

    if path := table_path(destination):
        check_output(path, *inputs, destination.titles)
        check_table_path(path)


def shows_on_terminal(destination: TableOutput) -> bool:
    return table_path(destination) is None and sys.stdout.isatty()


def write_frames(
    frames: Iterable[pd.DataFrame],
    destination: TableOutput,
    model: Any = None,
    layout: FileLayout | None = None,
) -> None:
    from oxicuda_py.io.writing import csv_chunks, write_table

    # The first batch may compile or fail, which should happen before a file is opened.
    if destination.titles:
        own = getattr(model.item_model_.contents.table, "name_column", None)
        frames = (frame.drop(columns=[own, f"item_{own}"], errors="ignore") for frame in frames)
        frames = _with_titles(frames, _read_titles(destination, model, layout), destination.titles)
    remaining = iter(frames)
    frames = chain([next(remaining)], remaining)
    if path := table_path(destination):
        with tidy_on_signal():
            write_table(frames, path, raw_ids=destination.raw_ids)
    elif shows_on_terminal(destination):
        for chunk in csv_chunks(map(_with_printable_ids, frames), raw_ids=destination.raw_ids):
            sys.stdout.write(chunk.decode())
    else:
        sys.stdout.flush()
        sys.stdout.buffer.writelines(csv_chunks(frames, raw_ids=destination.raw_ids))
    sys.stdout.flush()


def _read_titles(destination: TableOutput, model: Any, layout: FileLayout | None) -> pd.DataFrame:
    """The last that each column says of each item, as text, by the item's id as text."""
    from oxicuda_py.data.ids import IdIndex
    from oxicuda_py.io.items import as_texts, read_item_table

    recipe = recipe_of(layout or FileLayout(), model)
    if destination.titles_encoding != "utf-8":
        recipe["encoding"] = destination.titles_encoding
    try:
        rows = read_item_table(destination.titles, recipe, IdIndex(model.item_ids_))
    except InvalidData as error:  # this file's encoding has a flag of its own
        raise InvalidData(error.template.replace("encoding=", "titles_encoding=")) from None
    ids = rows.iloc[:, 0].astype(str).to_numpy(object)
    return rows.iloc[:, 1:].groupby(ids, sort=False).last().apply(as_texts)


def _with_titles(
    frames: Iterable[pd.DataFrame], details: pd.DataFrame, path: Path
) -> Iterator[pd.DataFrame]:
    """In a table with neighbors, theirs come last, and the items' have the prefix item_."""
    n_rows = n_undescribed = 0
    for frame in frames:
        frame = frame.copy(deep=False)
        prefixes = {"item": "item_", "neighbor": ""} if "neighbor" in frame else {"item": ""}
        is_undescribed: Any = False
        for role, prefix in prefixes.items():
            ids = frame[role].astype("string")
            rows = details.index.get_indexer(ids.astype(object))
            is_undescribed |= (rows < 0) & ids.notna()
            for title, column in details.items():
                name = f"{prefix}{title}"
                while name in frame or not name:
                    name = f"{role}_{name}"
                frame[name] = column.array.take(rows, allow_fill=True)
        n_rows, n_undescribed = n_rows + len(frame), n_undescribed + is_undescribed.sum()
        yield frame
    if n_undescribed:
        note(f"{path} does not describe an item in {n_undescribed:,} of {n_rows:,} rows.")


def _with_printable_ids(frame: pd.DataFrame) -> pd.DataFrame:
    text = frame.select_dtypes(exclude="number")
    return frame.assign(
        **{name: text[name].map(printable, na_action="ignore") for name in text.columns}
    ).rename(columns=printable)


def save_model(model: Any, path: Path) -> None:
    with tidy_on_signal():
        model.save(path)
    note(f"Saved {path}.")


def print_json(content: Any) -> None:
    print(json.dumps(content, indent=2, allow_nan=False))


def print_table(rows: Sequence[Sequence[object]]) -> None:
    """Plain aligned columns, which no id can turn into markup."""
    from rich.cells import cell_len

    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        padded = (cell + " " * (n - cell_len(cell)) for cell, n in zip(row, widths, strict=True))
        print("  ".join(padded).rstrip(), flush=True)
