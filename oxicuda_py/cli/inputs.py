"""From options to the library's data and models."""

from __future__ import annotations

import sys
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import oxicuda_py as ox
from oxicuda_py.cli.groups import given
from oxicuda_py.cli.options import FileLayout, Machine, ModelOptions, Tunables, Values
from oxicuda_py.errors import InvalidConfig, InvalidData
from oxicuda_py.parameters import MachineParameters, defaults

if TYPE_CHECKING:
    from oxicuda_py.models.recommender import Recommender

STANDARD_STREAM = Path("-")

_SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";"}


def read_data(path: Path, layout: FileLayout, values: Values, model: Any = None) -> ox.Interactions:
    """The file's interactions. Values that no option sets follow the rule of `model`, if any."""
    arguments = (asdict(model.rule_) if model is not None else {}) | given(values)
    return _read(path, layout, arguments)


def read_histories(path: Path, layout: FileLayout, model: Recommender) -> ox.Interactions:
    """The model applies its own rule, and its threshold may well leave nothing of this file."""
    return _read(path, layout, {"binary": not model.rule_.needs_ratings})


def _read(path: Path, layout: FileLayout, value_arguments: dict[str, Any]) -> ox.Interactions:
    arguments = value_arguments | given(layout)
    for name, text in given(layout).items():
        if name.endswith("_column"):
            arguments[name] = int(text) if text.isdecimal() else text.lower() != "none" and text
    if layout.separator is not None:
        arguments["separator"] = _SEPARATOR_NAMES.get(layout.separator.lower(), layout.separator)
    # The model then ignores the ratings in histories too, without being told again.
    if arguments.get("rating_column") is False and arguments.get("duplicates") != "sum":
        arguments["binary"] = True
    return ox.read_interactions(sys.stdin.buffer if path == STANDARD_STREAM else path, **arguments)


def read_ids(typed: list[str] | None, path: Path | None, layout: FileLayout) -> list[str] | None:
    """Ids from a repeated option, and from a file that has one on each line."""
    if path is None:
        return typed or None
    from oxicuda_py.data.reading.sources import Source
    from oxicuda_py.data.tables.options import Options

    encoding = Options(encoding=layout.encoding or "utf-8").encoding
    try:
        lines = "".join(Source.of(path).blocks(encoding)).split("\n")
    except InvalidData as error:
        raise InvalidData(f"{path}: {error}") from None
    return [*(typed or ()), *filter(None, map(str.strip, lines))]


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
        raise InvalidConfig(f"{name}={parameters[name]!r} is for SLIM only. Leave it out for EASE.")
    model.set_params(**parameters, **given(machine))
    model._checked()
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
