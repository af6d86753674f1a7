"""The arguments and options that several commands share.

A command's parameter that is annotated with a `Group` gets a dict of the options that the user
gave, by the names of the library's arguments. The library's own defaults stand for the rest.
"""

import inspect
from collections.abc import Callable
from enum import Enum, StrEnum
from functools import wraps
from pathlib import Path
from typing import Annotated, Any, NamedTuple, cast, get_args, get_type_hints

import typer

from oxicuda_py.errors import InvalidConfig
from oxicuda_py.host.files import is_url, refuse_url
from oxicuda_py.parameters import Declaration, Need, SlimParameters, Stage, declarations

# These arguments of the library have options of other names.
_FLAGS = {
    "method": "--split",
    "validation": "--split",
    "item_features": "--items",
    "feature_columns": "--feature-column",
    "k": "-k",
}
_SEPARATORS = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";"}


def flag_of(name: str) -> str:
    declared = declarations(SlimParameters).get(name)
    return (declared and declared.flag) or _FLAGS.get(name) or "--" + name.replace("_", "-")


class Flag(NamedTuple):
    kind: Any  # a type, or the choices
    help: str
    metavar: str | None = None
    parse: Callable[[Any], Any] = lambda value: value.value if isinstance(value, Enum) else value
    spelling: str | None = None  # if it is not that of `flag_of`

    def parameter(self, name: str, panel: str | None) -> inspect.Parameter:
        kind, flag = self.kind, self.spelling or flag_of(name)
        if isinstance(kind, tuple):
            kind = cast(Any, StrEnum)(name, kind)
        if kind is bool and not self.spelling:
            flag += f"/--no-{flag[2:]}"
        details: Any = {"help": self.help, "metavar": self.metavar, "rich_help_panel": panel}
        annotation: Any = Annotated[
            kind | None, typer.Option(flag, case_sensitive=False, **details)
        ]
        return inspect.Parameter(name, _KEYWORD, default=None, annotation=annotation)


_KEYWORD = inspect.Parameter.KEYWORD_ONLY


class Group:
    def __init__(self, panel: str | None, **flags: Flag) -> None:
        self.panel, self.flags = panel, flags

    def take(self, values: dict[str, Any]) -> dict[str, Any]:
        given = ((name, values.pop(name)) for name in self.flags)
        return {name: self.flags[name].parse(v) for name, v in given if v not in (None, [])}


def with_option_groups(command: Callable[..., Any]) -> Callable[..., Any]:
    """Show Typer the flags of each group, and hand the command a dict for each."""
    groups: dict[str, Group] = {}
    parameters: list[inspect.Parameter] = []
    for name, parameter in inspect.signature(command).parameters.items():
        if isinstance(group := getattr(parameter.annotation, "__metadata__", [None])[0], Group):
            groups[name] = group
            parameters += (flag.parameter(n, group.panel) for n, flag in group.flags.items())
        else:
            parameters.append(parameter.replace(kind=_KEYWORD))

    @wraps(command)
    def gathered(**values: Any) -> Any:
        for path in (value for value in values.values() if isinstance(value, Path)):
            refuse_url(path)
        taken = {name: group.take(values) for name, group in groups.items()}
        return command(**values, **taken)

    vars(gathered)["__signature__"] = inspect.Signature(parameters)
    gathered.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return gathered


def _or_none(text: str) -> Any:
    return text.lower() != "none" and text


def path_or_url(text: str) -> Any:
    """A URL stays text, since a Path would drop one of its slashes."""
    return text if is_url(text) else Path(text)


def _column(help: str) -> Flag:
    def parse(text: str) -> Any:
        return int(text) if text.isdecimal() else _or_none(text)

    return Flag(str, help, "NAME|N", parse)


def _by_kind(text: str) -> dict[str, float]:
    try:
        pairs = [part.rsplit("=", 1) for part in text.split(",") if part.strip()]
        return {kind: float(value) for kind, value in pairs}
    except ValueError:
        raise InvalidConfig(
            f"--event-values and its like are written as view=1,purchase=5, not {text!r}."
        ) from None


def _declared(wanted: Callable[[Declaration], bool], repeated: bool = False) -> dict[str, Flag]:
    """A flag for each parameter of the models that is `wanted`."""
    flags, hints = {}, get_type_hints(SlimParameters)
    for name, declared in declarations(SlimParameters).items():
        if wanted(declared):
            kinds = get_args(hints[name]) or (hints[name],)
            kind: Any = declared.choices or (str if str in kinds else kinds[0])
            flags[name] = Flag(list[kind] if repeated else kind, declared.help)
            if declared.needs is Need.KINDS:
                flags[name] = Flag(str, declared.help, "KIND=N,…", _by_kind)
    return flags


# It is what `path_or_url` gives. Told that it is a Path, some Typers would make a URL one too.
Place: Any = str
_DATA_HELP = (
    "The log: CSV or other delimited text, JSON Lines, Parquet or .npz. Several files, a folder or "
    "a quoted pattern are one log. Use - for standard input. Or the URL of a database."
)
Log = Annotated[list[Place], typer.Argument(metavar="FILE...", help=_DATA_HELP, parser=path_or_url)]
OptionalLog = Annotated[
    list[Place] | None, typer.Argument(metavar="[FILE]...", help=_DATA_HELP, parser=path_or_url)
]
ModelFile = Annotated[Path, typer.Argument(metavar="MODEL", help="A model from tune or fit.")]
ModelOutput = Annotated[
    Path | None, typer.Option("-o", "--output", help="Where to save the model.")
]
ItemsFile = Annotated[
    Place | None,
    typer.Option(
        "--items",
        metavar="FILE",
        help="A catalogue: ids, with names, tags or stock.",
        parser=path_or_url,
    ),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Force = Annotated[bool, typer.Option("--force", help="Go on even if the log looks broken.")]

Given = dict[str, Any]
METHODS = ("time", "last", "order", "random", "users")
NO_SIGNAL = Flag(("keep", "drop", "popular"), "What becomes of results that score 0 or less.")
Values = Annotated[
    Given,
    Group(
        "Values",
        binary=Flag(bool, "Count every pair as 1, even one rated 0."),
        threshold=Flag(float, "Keep only ratings of at least this."),
        duplicates=Flag(("last", "first", "max", "sum", "mean"), "The rating of a repeated pair."),
        event_values=Flag(str, "A rating for each kind: view=1,purchase=5.", "KIND=N,…", _by_kind),
        target_event=Flag(str, "The kind of event to predict, or none.", "KIND", _or_none),
        min_user_count=Flag(int, "Fit without the users who have fewer entries."),
        min_item_count=Flag(int, "Fit without the items that have fewer entries."),
        items_query=Flag(
            str, "The SELECT that gives the catalogue, from the log's database or --items.", "SQL"
        ),
        feature_columns=Flag(list[str], "One that describes the item. Repeat it.", "NAME"),
    ),
]
Layout = Annotated[
    Given,
    Group(
        "File layout (found from the file, unless given)",
        query=Flag(
            str, "The SELECT that gives the log, from postgresql://… or sqlite:///PATH.", "SQL"
        ),
        user_column=_column("A name, or a position from 0."),
        item_column=_column("Likewise."),
        rating_column=_column("Likewise, or none."),
        time_column=_column("Likewise, or none."),
        event_column=_column("The one with the kinds of event."),
        basket_column=_column("The one with the orders or baskets, or none."),
        skip_missing=Flag(bool, "Leave out rows that lack a user or an item, or refuse them."),
        skip_returns=Flag(bool, "Leave out quantities of 0 or less."),
        format=Flag(
            ("auto", "table", "lists", "baskets"),
            "A line is one event, a user and their items, or a basket.",
        ),
        separator=Flag(
            str, "Such as ';', '::', tab or space.", None, lambda t: _SEPARATORS.get(t.lower(), t)
        ),
        header=Flag(bool, "Whether the first row names the columns."),
        skip_rows=Flag(int, "Lines to pass over at the top."),
        quoting=Flag(bool, "Whether double quotes enclose fields."),
        decimal=Flag(str, "The decimal mark of ratings: '.' or ','."),
        time_format=Flag(str, "dmy, mdy, ymd, or a pattern such as '%d.%m.%Y'."),
        encoding=Flag(str, "Such as cp1252 or utf-16. Default: utf-8."),
    ),
]
Judging = Annotated[
    Given,
    Group(
        "What is predicted (found from the log, unless given)",
        allow_seen=Flag(bool, "Whether a user's own items may be listed."),
        next_item=Flag(bool, "Predict each event from its user's earlier ones."),
        no_signal=NO_SIGNAL,
    ),
]
_FIXED = {"model": Flag(("slim", "ease"), "Default: slim.")}
_FIXED |= _declared(lambda each: each.search is None and each.stage is not Stage.MACHINE)
Fixed = Annotated[Given, Group("Model", **_FIXED)]
Settings = Annotated[Given, Group("Model", **_FIXED, **_declared(lambda e: e.search is not None))]
Listed = Annotated[
    Given,
    Group(
        "Search (one value holds it fixed; repeat to try several)",
        **_declared(lambda each: each.search is not None, repeated=True),
    ),
]
Machine = Annotated[Given, Group("Machine", **_declared(lambda e: e.stage is Stage.MACHINE))]
TableOutput = Annotated[
    Place | None,
    typer.Option(
        "-o",
        "--output",
        metavar="FILE|URL",
        parser=path_or_url,
        help="A .csv, .tsv, .csv.gz, .jsonl or .parquet file, or a URL. Default: standard output.",
    ),
]
TABLE = Flag(str, "The table to replace, where -o is a database.", "NAME")
Writing = Annotated[
    Given,
    Group(
        "Output",
        table=TABLE,
        titles=Flag(Path, "A table that describes the items. Adds its columns.", "FILE"),
        titles_encoding=Flag(str, "Of that file, such as cp1252."),
        raw_ids=Flag(bool, "Put no apostrophe before ids that look like formulas."),
    ),
]
