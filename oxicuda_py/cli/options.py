"""The arguments and options that several commands share."""

from dataclasses import dataclass, replace
from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

ModelKind = StrEnum("ModelKind", "slim ease")
BackendName = StrEnum("BackendName", "auto cuda cpu numpy")
SolverName = StrEnum("SolverName", "auto gram residual")
Duplicates = StrEnum("Duplicates", "last first max sum mean")
Method = StrEnum("Method", "random last time")
Format = StrEnum("Format", "auto table lists")


def option(*names: str, panel: str | None = None, **settings: Any) -> Any:
    """An option whose choices, if it has any, may be typed in either case."""
    return typer.Option(*names, rich_help_panel=panel, case_sensitive=False, **settings)


_values = partial(option, panel="Values")
_layout = partial(option, panel="File layout (found from the file, unless given)")
_model = partial(option, panel="Model")
_machine = partial(option, panel="Machine")
_column = partial(_layout, metavar="NAME|N")

DATA_HELP = "Interactions: CSV or other delimited text, Parquet or .npz. Use - for standard input."
DataFile = Annotated[Path, typer.Argument(metavar="FILE", help=DATA_HELP)]
ModelFile = Annotated[Path, typer.Argument(metavar="MODEL", help="A model from fit or tune.")]
ModelOutput = Annotated[Path | None, option("-o", "--output", help="Where to save the model.")]
AsJson = Annotated[bool, option("--json", help="Print JSON.")]


@dataclass
class Values:
    binary: Annotated[
        bool | None, _values("--binary", help="Count every pair as 1, even one rated 0.")
    ] = None
    threshold: Annotated[float | None, _values(help="Keep only ratings of at least this.")] = None
    duplicates: Annotated[
        Duplicates | None, _values(help="The rating of a repeated pair. Default: last.")
    ] = None
    min_user_count: Annotated[int | None, _values(help="Drop users with fewer entries.")] = None
    min_item_count: Annotated[int | None, _values(help="Drop items with fewer entries.")] = None

    def for_held_out(self) -> "Values":
        """Minimum counts are for training data: a test file has few entries of each user."""
        return replace(self, min_user_count=None, min_item_count=None)


@dataclass
class Layout:
    user_column: Annotated[str | None, _column(help="A name, or a position from 0.")] = None
    item_column: Annotated[str | None, _column(help="Likewise.")] = None
    rating_column: Annotated[str | None, _column(help="Likewise, or none.")] = None
    time_column: Annotated[str | None, _column(help="Likewise, or none.")] = None
    format: Annotated[
        Format | None,
        _layout(help="A line is one interaction (table), or a user and all their items (lists)."),
    ] = None
    separator: Annotated[str | None, _layout(help="Such as ';', '::', tab or space.")] = None
    header: Annotated[
        bool | None,
        _layout("--header/--no-header", help="Whether the first row names the columns."),
    ] = None
    skip_rows: Annotated[int | None, _layout(help="Lines to pass over at the top.")] = None
    quoting: Annotated[
        bool | None, _layout("--quoting/--no-quoting", help="Whether double quotes enclose fields.")
    ] = None
    decimal: Annotated[str | None, _layout(help="The decimal mark of ratings: '.' or ','.")] = None
    time_format: Annotated[
        str | None, _layout(help="dmy, mdy, ymd, or a pattern such as '%d.%m.%Y'.")
    ] = None
    encoding: Annotated[str | None, _layout(help="Such as cp1252 or utf-16. Default: utf-8.")] = (
        None
    )


@dataclass
class Penalties:
    lambda_l1: Annotated[float | None, _model("--l1", help="λ₁, for SLIM. Default: 0.01.")] = None
    lambda_l2: Annotated[
        float | None, _model("--l2", help="λ₂. Default: 1 for SLIM, 500 for EASE.")
    ] = None


@dataclass
class Settings:
    model: Annotated[ModelKind | None, _model(help="Default: slim.")] = None
    top_k: Annotated[int | None, _model(help="Keep only each item's largest weights.")] = None
    max_neighbors: Annotated[
        int | None, _model(help="SLIM: solve each item over only its nearest items.")
    ] = None
    max_iter: Annotated[int | None, _model(help="SLIM: sweeps allowed. Default: 100.")] = None
    tol: Annotated[float | None, _model(help="SLIM: the tolerance. Default: 1e-4.")] = None
    solver: Annotated[SolverName | None, _model(help="SLIM: the solver. Default: auto.")] = None


@dataclass
class Machine:
    backend: Annotated[BackendName | None, _machine(help="Default: auto, a GPU if one works.")] = (
        None
    )
    device: Annotated[int | None, _machine(help="The GPU's number.")] = None
    n_threads: Annotated[int | None, _machine("--threads", help="Default: every core.")] = None
    memory_limit: Annotated[
        str | None, _machine(metavar="SIZE", help="Such as 6GB. Default: what is free.")
    ] = None


@dataclass
class TableOutput:
    output: Annotated[
        Path | None,
        option(
            "-o",
            "--output",
            help="A .csv, .tsv, .csv.gz or .parquet file. Default: CSV on standard output.",
        ),
    ] = None
    raw_ids: Annotated[
        bool, option("--raw-ids", help="Put no apostrophe before ids that look like formulas.")
    ] = False
