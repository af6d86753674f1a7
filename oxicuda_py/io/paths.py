"""The files that a path, a folder, a shell pattern or a list of those stands for."""

import glob
import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from oxicuda_py.errors import InvalidData, warn

_TABLE = re.compile(r"(?i).*\.(csv|tsv|parquet|pq|jsonl|ndjson)(\.(gz|bz2|xz|zst|lz4|zip))?")
# What exports and people leave beside the parts of a log.
_COMPANION = re.compile(
    r"(?i)(.*[._-])?(readme|licen[cs]e|schema|manifest|metadata)(\..*)?|"
    r".*\.(md|crc|md5|sha\d*|ya?ml|xml|sql|avsc|npz|png|pdf|html|ini|db)"
)
_HIDDEN = ("_", ".", "~$")

Keys = dict[str, str | int | None]


def are_files(source: Any) -> bool:
    """Whether this is an open file, a path, or a list of paths."""
    paths = source if isinstance(source, list | tuple) and source else [source]
    return all(isinstance(path, str | os.PathLike) for path in paths) or hasattr(source, "read")


def files_of(paths: Iterable[Any]) -> dict[str, Keys]:
    """Each file once, in order, with the columns that folders such as ``day=3`` give it."""
    files: dict[str, tuple[str, Keys]] = {}
    for given in map(os.fspath, paths):
        path = Path(given).expanduser()
        found = [path]
        if not path.exists() and glob.has_magic(given):
            found = _in_order(map(Path, glob.glob(str(path), recursive=True)))  # noqa: PTH207
            found = [each for each in found if not each.name.startswith(_HIDDEN)]
            if not found:
                raise InvalidData(f"{given}: No file matches this pattern.")
        for each in found:
            for file in _in_folder(each) if each.is_dir() else [each]:
                # Above a file that was named, a folder such as day=3 is no part of the log.
                keys = _keys(file.parent.parts[len(_fixed_part(path).parts) :])
                files.setdefault(os.path.realpath(file), (str(file), keys))
    return dict(files.values())


def _fixed_part(path: Path) -> Path:
    return next(each for each in (path, *path.parents) if each.exists() or each == each.parent)


def _in_folder(folder: Path) -> list[Path]:
    files = _in_order(
        file
        for file in folder.rglob("*")
        if file.is_file()
        and not any(part.startswith(_HIDDEN) for part in file.relative_to(folder).parts)
        and not _COMPANION.fullmatch(file.name)
    )
    if not files:
        raise InvalidData(f"{folder}: The folder has no tables. Name a file in it.")
    tables = [file for file in files if _TABLE.fullmatch(file.name)]
    if tables and (others := sorted(set(files) - set(tables))):
        warn(
            f"{len(others):,} of the files in {folder} were left out, such as {others[0].name}, "
            "since they are not CSV, Parquet or JSON Lines. To choose the files, give a pattern."
        )
    return tables or files


def _in_order(paths: Iterable[Path]) -> list[Path]:
    """Numbers sort by value, so that day9 comes before day10."""
    return sorted(paths, key=lambda path: re.sub(r"\d+", lambda n: n[0].zfill(20), str(path)))


def _keys(folders: Iterable[str]) -> Keys:
    keys: Keys = {}
    for name, text in (map(unquote, folder.split("=", 1)) for folder in folders if "=" in folder):
        is_whole = re.fullmatch(r"0|-?[1-9][0-9]{0,17}", text)
        keys[name] = (
            int(text) if is_whole else None if text == "__HIVE_DEFAULT_PARTITION__" else text
        )
    return keys
