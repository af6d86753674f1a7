"""From options to the library's data and models."""

from __future__ import annotations

import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import oxicuda_py as ox
from oxicuda_py.cli.groups import given
from oxicuda_py.cli.messages import counted, note
from oxicuda_py.cli.options import FileLayout, Machine, ModelOptions, Tunables, Values
from oxicuda_py.errors import InvalidConfig, argument
from oxicuda_py.parameters import MachineParameters, checked, defaults

if TYPE_CHECKING:
    from oxicuda_py.models.recommender import Recommender

STANDARD_STREAM = Path("-")
Log = Path | list[Path]

_SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";"}


def read_data(
    path: Log, layout: FileLayout, values: Values, model: Any = None, *, for_fit: bool = True
) -> ox.Interactions:
    """The log's interactions. What no option sets follows the rule and recipe of `model`."""
    from oxicuda_py.io import read_for_model

    source = sys.stdin.buffer if path in (STANDARD_STREAM, [STANDARD_STREAM]) else path
    arguments = given(values) | _layout_arguments(layout)
    if "event_values" in arguments:
        arguments["event_values"] = _by_kind(arguments["event_values"])
    if model is None:
        data = ox.read_interactions(source, **arguments)
    else:
        recipe = model.item_model_.reading
        data = read_for_model(source, model.rule_, recipe, for_fit=for_fit, **arguments)
    if data.n_skipped_rows:
        note(f"Skipped {counted(data.n_skipped_rows, 'row')} of {path} with no user or no item.")
    return data


def read_and_show(
    path: Log, layout: FileLayout, values: Values, model: Any = None
) -> ox.Interactions:
    data = read_data(path, layout, values, model)
    show_reading(path, data)
    return data


def show_reading(path: Log, data: ox.Interactions) -> None:
    note(f"Read {describe(data)}, from {path}.")
    for subject, text, _ in data.choices:
        note(f"  {subject}: {text}")


def with_items(data: ox.Interactions, path: Path | None) -> ox.Interactions:
    from oxicuda_py.models.features import with_item_table

    described = with_item_table(data, path)
    if path is not None:
        note(f"{path} adds {counted(described.shape[1] - data.shape[1], 'item')} with no events.")
    return described


def read_histories(path: Log, layout: FileLayout, model: Recommender) -> ox.Interactions:
    return read_data(path, layout, Values(), model, for_fit=False)


def recipe_of(layout: FileLayout, model: Any = None) -> dict[str, Any]:
    """For the files that come with a log: pairs, lists, filters and tables of items."""
    return {**(model.item_model_.reading if model else {}), **_layout_arguments(layout)}


def _layout_arguments(layout: FileLayout) -> dict[str, Any]:
    arguments = given(layout)
    for name, text in arguments.items():
        if name.endswith("_column"):
            arguments[name] = int(text) if text.isdecimal() else text.lower() != "none" and text
    if layout.separator is not None:
        arguments["separator"] = _SEPARATOR_NAMES.get(layout.separator.lower(), layout.separator)
    return arguments


def _by_kind(text: str) -> dict[str, float]:
    try:
        pairs = [part.rsplit("=", 1) for part in text.split(",") if part.strip()]
        return {kind: float(value) for kind, value in pairs}
    except ValueError:
        raise InvalidConfig(
            f"--event-values is written as view=1,purchase=5, not {text!r}."
        ) from None


def typed_ids(typed: list[str] | None, known: Any) -> list[str] | None:
    """The ids of a repeated option. `a,b` is two, unless it is itself one of the `known`."""
    from oxicuda_py.data.ids import IdIndex

    ids, index = [], IdIndex(known)
    for text in typed or ():
        parts = [part.strip() for part in text.split(",")]
        is_list = len(parts) > 1 and index.find(text)[0] < 0 and index.find(parts).max() >= 0
        ids += list(filter(None, parts)) if is_list else [text]
    return ids or None


def read_filter(
    typed: list[str] | None, path: Path | None, layout: FileLayout, model: Any, users: Any
) -> Any:
    """Items from a repeated option and from a file."""
    from oxicuda_py.data.ids import IdIndex
    from oxicuda_py.io import read_filter as filter_in

    ids = typed_ids(typed, model.item_ids_)
    if path is None:
        return ids
    known = IdIndex(model.item_ids_), IdIndex(users)
    from_file = filter_in(path, recipe_of(layout, model), *known)
    if ids and isinstance(from_file, ox.Interactions):
        raise InvalidConfig(
            f"{path} is a table, which typed ids cannot join. Add them to the file."
        )
    return [*ids, *from_file] if ids else from_file


def read_users(
    typed: list[str] | None, path: Path | None, recipe: dict[str, Any], data: ox.Interactions
) -> list[str] | None:
    from oxicuda_py.data.interactions import user_index
    from oxicuda_py.io.filters import read_user_list

    ids = typed_ids(typed, data.user_ids)
    return ids if path is None else [*(ids or ()), *read_user_list(path, recipe, user_index(data))]


def read_pairs(path: Path, recipe: dict[str, Any], read: Callable[..., Any]) -> Any:
    """Call `read` on a table that has a user and an item in each row, and on its options."""
    from oxicuda_py.data.tables.options import Options
    from oxicuda_py.io.files import open_table, read_files

    options = Options.for_pairs(recipe)
    return read_files(path, options, lambda files, held: read(open_table(files, held), held))


def read_rival(path: Path, layout: FileLayout, model: Any = None) -> Any:
    """Another system's recommendations."""
    from oxicuda_py.evaluation.foreign import ForeignLists

    return ForeignLists.of(path, recipe_of(layout, model))


def new_model(
    settings: ModelOptions,
    machine: Machine,
    tunables: Tunables | None = None,
    *,
    runs_here: bool = True,
) -> Any:
    parameters = given(settings) | (given(tunables) if tunables else {})
    model = ox.EASE() if parameters.pop("model", None) == "ease" else ox.SLIM()
    return configure(model, parameters, machine, runs_here=runs_here)


def configure(
    model: Any, parameters: dict[str, Any], machine: Machine, *, runs_here: bool = True
) -> Any:
    """Set the options on the model, and check them before any file is read."""
    from oxicuda_py.backends.selection import select_backend

    if foreign := parameters.keys() - model.get_params().keys():
        name = min(foreign)
        raise InvalidConfig(
            f"{argument(name, parameters[name])} is for SLIM only. Leave it out for EASE."
        )
    model.set_params(**parameters, **given(machine))
    checked(model)
    if runs_here and machine.backend == "cuda":
        select_backend(model.backend, model.device, model.n_threads)
    return model


def load_model(path: Path, machine: Machine | None = None) -> Any:
    """The saved model, to run on this machine and not on the one that fitted it."""
    return configure(
        ox.load(path).set_params(**defaults(MachineParameters)), {}, machine or Machine()
    )


def describe(data: ox.Interactions) -> str:
    n_users, n_items = data.shape
    entries = data.matrix.data
    values = "binary" if (entries == 1).all() else f"values {entries.min():g} to {entries.max():g}"
    return f"{n_users:,} users × {n_items:,} items, {len(entries):,} entries, {values}"
