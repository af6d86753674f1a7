"""The arguments and options that several commands share."""

from collections.abc import Callable
from dataclasses import dataclass, make_dataclass, replace
from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeAlias, cast, get_args, get_type_hints

import typer

from oxicuda_py.parameters import Declaration, SlimParameters, Stage, declarations

ModelKind = StrEnum("ModelKind", "slim ease")
Duplicates = StrEnum("Duplicates", "last first max sum mean")
Method = StrEnum("Method", "random last time order users")
NoSignal = StrEnum("NoSignal", "keep drop popular")
UnknownUsers = StrEnum("UnknownUsers", "error new")
Format = StrEnum("Format", "auto table lists")


def option(*names: str, panel: str | None = None, **settings: Any) -> Any:
    """An option whose choices, if it has any, may be typed in either case."""
    return typer.Option(*names, rich_help_panel=panel, case_sensitive=False, **settings)


_values = partial(option, panel="Values")
_layout = partial(option, panel="File layout (found from the file, unless given)")
_column = partial(_layout, metavar="NAME|N")


class Files(list[Path]):
    """The FILE arguments of a command, which are one log."""

    def __str__(self) -> str:
        return f"{self[0]} and {len(self) - 1:,} more" if len(self) > 1 else str(self[0])


DATA_HELP = (
    "Interactions: CSV or other delimited text, JSON Lines, Parquet or .npz. Several files, a "
    "folder or a quoted pattern are one log. Use - for standard input."
)
DataFile = Annotated[list[Path], typer.Argument(metavar="FILE...", help=DATA_HELP), Files]
OptionalDataFile = Annotated[
    list[Path] | None, typer.Argument(metavar="[FILE]...", help=DATA_HELP), Files
]
ModelFile = Annotated[Path, typer.Argument(metavar="MODEL", help="A model from fit or tune.")]
ModelOutput = Annotated[Path | None, option("-o", "--output", help="Where to save the model.")]
ItemsFile = Annotated[
    Path | None,
    option("--items", metavar="FILE", help="A table of items: ids, then names, tags or stock."),
]
AsJson = Annotated[bool, option("--json", help="Print JSON.")]


@dataclass
class Values:
    binary: Annotated[
        bool | None, _values("--binary", help="Count every pair as 1, even one rated 0.")
    ] = None
    threshold: Annotated[float | None, _values(help="Keep only ratings of at least this.")] = None
    duplicates: Annotated[
        Duplicates | None,
        _values(help="The rating of a repeated pair. Default: last; for events, max."),
    ] = None
    event_values: Annotated[
        str | None,
        _values(metavar="KIND=N,…", help="A rating for each kind of event: view=1,purchase=5."),
    ] = None
    min_user_count: Annotated[int | None, _values(help="Drop users with fewer entries.")] = None
    min_item_count: Annotated[int | None, _values(help="Drop items with fewer entries.")] = None
    feature_columns: Annotated[
        list[str] | None,
        _values("--feature-column", metavar="NAME", help="One that describes the item. Repeat it."),
    ] = None

    def for_held_out(self) -> "Values":
        """Minimum counts are for training data: a test file has few entries of each user."""
        return replace(self, min_user_count=0, min_item_count=0, feature_columns=None)


@dataclass
class FileLayout:
    user_column: Annotated[str | None, _column(help="A name, or a position from 0.")] = None
    item_column: Annotated[str | None, _column(help="Likewise.")] = None
    rating_column: Annotated[str | None, _column(help="Likewise, or none.")] = None
    time_column: Annotated[str | None, _column(help="Likewise, or none.")] = None
    event_column: Annotated[str | None, _column(help="The kinds that --event-values is for.")] = (
        None
    )
    skip_missing: Annotated[
        bool | None,
        _layout(
            "--skip-missing/--no-skip-missing", help="Leave out rows that lack a user or an item."
        ),
    ] = None
    skip_returns: Annotated[
        bool | None,
        _layout("--skip-returns/--no-skip-returns", help="Leave out quantities of 0 or less."),
    ] = None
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


def _declared_options(
    title: str, panel: str, wanted: Callable[[Declaration], bool], *, repeated: bool = False
) -> Any:
    """A group with an option for each parameter of the models that is `wanted`."""
    options = []
    for name, declared in declarations(SlimParameters).items():
        if wanted(declared):
            kinds = get_args(hint := get_type_hints(SlimParameters)[name]) or (hint,)
            kind: Any = str if str in kinds else kinds[0]
            if declared.choices:
                kind = cast(Any, StrEnum)(name, declared.choices)
            flag = flag_of(name) + (kind is bool) * f"/--no-{flag_of(name)[2:]}"
            shown = option(flag, panel=panel, help=declared.help)
            annotation: Any = Annotated[(list[kind] if repeated else kind) | None, shown]
            options.append((name, annotation, None))
    return make_dataclass(title, options)


def flag_of(name: str) -> str:
    declared = declarations(SlimParameters).get(name)
    return (declared and declared.flag) or "--" + name.replace("_", "-")


def _is_searched(declared: Declaration) -> bool:
    return declared.search is not None


def _is_of_machine(declared: Declaration) -> bool:
    return declared.stage is Stage.MACHINE


if TYPE_CHECKING:
    Tunables: TypeAlias = Any
    TunableLists: TypeAlias = Any
    Machine: TypeAlias = Any
    _Fixed = object
else:
    Tunables = _declared_options("Tunables", "Model", _is_searched)
    TunableLists = _declared_options(
        "TunableLists",
        "Search (one value holds it fixed; repeat to try several)",
        _is_searched,
        repeated=True,
    )
    Machine = _declared_options("Machine", "Machine", _is_of_machine)
    _Fixed = _declared_options(
        "_Fixed", "Model", lambda d: not (_is_searched(d) or _is_of_machine(d))
    )


@dataclass
class ModelOptions(_Fixed):
    model: Annotated[ModelKind | None, option(panel="Model", help="Default: slim.")] = None


@dataclass
class Judging:
    allow_seen: Annotated[
        bool, option("--allow-seen", help="Predict repeats too: a user's own items may be listed.")
    ] = False
    no_signal: Annotated[
        NoSignal, option(help="What takes the places for which the model has no positive score.")
    ] = NoSignal["popular"]
    next_item: Annotated[
        bool, option("--next-item", help="Predict each event from its user's earlier ones.")
    ] = False
    together: Annotated[
        bool, option("--together", help="Predict each item of a basket from the others.")
    ] = False

    def arguments(self) -> dict[str, Any]:
        """Without --allow-seen, the model decides."""
        given = vars(self) | {"no_signal": self.no_signal.value}
        return {name: value for name, value in given.items() if value}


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
    titles: Annotated[
        Path | None,
        option(metavar="FILE", help="A table that describes the items. Adds its columns."),
    ] = None
    titles_encoding: Annotated[str, option(help="Of that file, such as cp1252.")] = "utf-8"
    raw_ids: Annotated[
        bool, option("--raw-ids", help="Put no apostrophe before ids that look like formulas.")
    ] = False
