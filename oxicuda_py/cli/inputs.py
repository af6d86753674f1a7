"""From options to the library's data and models, and checks of outputs before the work starts."""

import glob
import os
import sys
import tempfile
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

import oxicuda_py as ox
from oxicuda_py.cli.console import note, show_choices, tidy_on_signal
from oxicuda_py.cli.options import Given
from oxicuda_py.errors import InvalidConfig, argument
from oxicuda_py.host.files import is_stream, is_url, without_password
from oxicuda_py.parameters import MachineParameters, checked, defaults

STANDARD_STREAM = Path("-")
Files = Path | list[Path]


def source_of(files: Files) -> Any:
    source = files[0] if isinstance(files, list) and len(files) == 1 else files
    return sys.stdin.buffer if source == STANDARD_STREAM else source


def shown(place: Any) -> str:
    return without_password(place) if is_url(place) else str(place)


def catalogue(items: Any, files: Files, values: Given, like: Any = None) -> Any:
    from oxicuda_py.io.databases import catalogue_source

    saved = like.item_model_.reading if like else {}
    items = catalogue_source(items, source_of(files), {**saved, **values})
    if "items_query" in values and not is_url(items):
        raise InvalidConfig("--items-query needs a database. Give its URL with --items.")
    return items


def read_log(files: Files, options: Given, like: Any = None) -> "ox.Interactions":
    """The log for a fit or a test. What was taken from it is shown before the long work."""
    data = ox.read_interactions(source_of(files), like=like, **options)
    first, *others = map(shown, files if isinstance(files, list) else [files])
    name = f"{first} and {len(others):,} more" if others else first
    size = f"{data.shape[0]:,} users × {data.shape[1]:,} items, {data.matrix.nnz:,} entries"
    note(f"Read {size}, from {name}.")
    show_choices(data.choices)
    return data


def read_held_out(path: Path, options: Given, like: Any = None) -> "ox.Interactions":
    """Minimum counts are for training data: a test file has few entries of each user."""
    for_a_fit = {"min_user_count": 0, "min_item_count": 0, "feature_columns": (), "query": None}
    return read_log(path, options | for_a_fit, like)


def read_histories(files: Files, layout: Given, model: Any) -> "ox.Interactions":
    from oxicuda_py.io import read_for_model

    return read_for_model(source_of(files), model.rule, model.reading, **layout)


def configured(model: Any, settings: Given, machine: Given, *, runs_here: bool = True) -> Any:
    """A saved model, or a new one in place of None, with the options. No file is read yet."""
    from oxicuda_py.backends.selection import select_backend

    parameters, kind = dict(settings), type(model).__name__.lower()
    if model is None:
        model = ox.EASE() if parameters.pop("model", None) == "ease" else ox.SLIM()
    elif parameters.pop("model", kind) != kind:
        raise InvalidConfig(f"The saved model is {kind.upper()}. Leave out --model, or the model.")
    for name in sorted(parameters.keys() - model.get_params().keys()):
        flag = argument(name, parameters[name])
        raise InvalidConfig(f"{flag} is for SLIM only. Leave it out for EASE.")
    checked(model.set_params(**defaults(MachineParameters) | machine | parameters))
    if runs_here and model.backend == "cuda":
        select_backend(model.backend, model.device, model.n_threads)
    return model


def save_model(model: Any, path: Path) -> None:
    """The machine's options belong to this run, so the file does not keep them."""
    with tidy_on_signal():
        model.set_params(**defaults(MachineParameters)).save(path)
    note(f"Saved {path}.")


def check_model_output(path: Path | None, *inputs: Files | None) -> None:
    from oxicuda_py.serving.storage import check_model_path

    if path is not None:
        check_output(path, *inputs, may_join_folder=path.suffix == ".npz")
        check_model_path(path)


def check_table_output(path: Path | None, *inputs: Files | None, table: str | None = None) -> None:
    from oxicuda_py.io.writing import check_table_path

    if is_url(path) or table is not None:
        check_table_path(path, table)
    elif path not in (None, STANDARD_STREAM):
        check_output(path, *inputs)
        check_table_path(path)


def check_output(path: Any, *inputs: Files | None, may_join_folder: bool = False) -> None:
    """Fail now if `path` cannot be written, or would become part of what the command reads."""
    if path == STANDARD_STREAM:
        raise InvalidConfig("Only tables go to standard output. Give a file's name, not -.")
    if is_stream(path):
        return
    named = [p for each in inputs if each for p in (each if isinstance(each, list) else [each])]
    named = [p for p in named if not is_url(p)]
    matched = [Path(file) for pattern in named for file in glob.glob(str(pattern), recursive=True)]  # noqa: PTH207
    for other in (*matched, *named):
        if _is_same(path, other):
            raise InvalidConfig(f"Writing {path} would overwrite {other}. Choose another name.")
        is_in_folder = not may_join_folder and other.resolve() in path.resolve().parents
        if is_in_folder or _matches(path.resolve(), str(other.resolve())):
            raise InvalidConfig(f"{path} would be read as a part of {other}. Write it elsewhere.")
    try:
        tempfile.TemporaryFile(dir=path.resolve().parent).close()
    except OSError as error:
        raise InvalidConfig(
            f"{path} cannot be written: {error.strerror}. Choose another folder."
        ) from None


def _matches(path: Path, pattern: str) -> bool:
    """`glob` cannot tell of a file that is not there yet."""
    return (
        fnmatch(str(path), pattern.replace("**/", "*")) if "**" in pattern else path.match(pattern)
    )


def _is_same(path: Path, other: Path) -> bool:
    if not path.exists():
        return path.resolve() == other.resolve()
    if other == STANDARD_STREAM:
        return os.path.samestat(path.stat(), os.fstat(0))
    return other.exists() and path.samefile(other)
