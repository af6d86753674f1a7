"""The commands that use a saved model: `recommend`, `score`, `similar`, `explain` and `export`."""

import re
import sys
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import oxicuda_py as ox
from oxicuda_py.cli.console import counted, note, printable, progress_bar, tidy_on_signal
from oxicuda_py.cli.inputs import (
    STANDARD_STREAM,
    check_table_output,
    configured,
    read_histories,
    shown,
)
from oxicuda_py.cli.options import (
    NO_SIGNAL,
    TABLE,
    Flag,
    Given,
    Group,
    Layout,
    Log,
    Machine,
    ModelFile,
    OptionalLog,
    TableOutput,
    Writing,
)
from oxicuda_py.errors import InvalidConfig
from oxicuda_py.host.files import refuse_url


def _quota(text: str) -> tuple[str, int]:
    column, _, most = text.rpartition("=")
    if not (column and most.isdecimal()):
        raise InvalidConfig(f"--max-per is written as category=2, not {text!r}.")
    return column, int(most)


def _conditions(texts: list[str]) -> dict[str, Any]:
    where: dict[str, Any] = {}
    for text in texts:
        match = re.fullmatch(r"\s*([^<>=!]+?)\s*([<>]?)=\s*([^=\s].*)", text)
        column, sign, value = match.groups() if match else ("", "", "")
        new: Any = [part.replace("\\,", ",") for part in re.split(r"(?<!\\),", value)]
        if sign:
            new = {"min" if sign == ">" else "max": value}
        elif re.search(r"\d", value) and len(ends := value.split("..")) == 2:
            new = {end: bound for end, bound in zip(("min", "max"), ends, strict=True) if bound}
        old = where.get(column, {})
        if not match or (old and (list in (type(old), type(new)) or old.keys() & new.keys())):
            raise InvalidConfig(
                "--where is written as category=tea,jam, price=5..20, 'price>=5' or 'price<=20', "
                f"with one list or one range for a column, and not as {text!r}."
            )
        where[column] = old | new if old else new
    return where


_ID_FILE = Flag(Path, "From a file: an id a line, or the columns user and item.", "FILE")
_UNKNOWN_USERS = Flag(("error", "new"), "Fail on a user whom FILE lacks, or serve them as new.")
_REQUEST = Group(
    "Filters",
    allow_seen=Flag(bool, "Whether a user's own items may be listed. Default: as it was tuned."),
    min_score=Flag(float, "Drop results that score less."),
    no_signal=NO_SIGNAL,
    unknown_users=_UNKNOWN_USERS,
)
Filters = Annotated[
    Given,
    Group(
        "Filters",
        available=Flag(str, "Only items that this column of --items marks available.", "COLUMN"),
        active_within=Flag(str, "Only items with an event in it, such as 30d.", "PERIOD"),
        where=Flag(
            list[str],
            "Such as category=tea,jam or price=5..20. Repeat it.",
            "CONDITION",
            _conditions,
        ),
        max_per=Flag(str, "At most N items with one value of that column.", "COLUMN=N", _quota),
        candidates=Flag(list[str], "Rank only these. Repeat it.", "ITEM", spelling="--candidate"),
        candidates_from=_ID_FILE,
        exclude=Flag(list[str], "Never list these items. Repeat it.", "ITEM"),
        exclude_from=_ID_FILE,
    ),
]
History = Annotated[
    list[str] | None,
    Option(
        metavar="ITEM", help="An item of one history, in place of FILE. Repeat it, oldest first."
    ),
]


def recommend(
    model_file: ModelFile,
    file: OptionalLog = None,
    output: TableOutput = None,
    *,
    k: Annotated[int, Option("-k", min=1, help="Items for each user.")] = 10,
    user: Annotated[
        list[str] | None, Option(metavar="ID", help="Only this user of FILE. Repeat it.")
    ] = None,
    users_from: Annotated[
        Path | None, Option(metavar="FILE", help="Only these users: an id on each line.")
    ] = None,
    history: History = None,
    filters: Filters,
    request: Annotated[Given, _REQUEST],
    writing: Writing,
    layout: Layout,
    machine: Machine,
) -> None:
    """Write the best items for each user, as user,rank,item,score."""
    from oxicuda_py.data.ids import IdIndex
    from oxicuda_py.io import read_user_list

    _require_one_source(file, user or users_from, history)
    model = _opened(model_file, output, machine, file, users_from, filters | writing)
    data = read_histories(file, layout, model) if file else None
    known = IdIndex([] if data is None else data.user_ids)
    users = _typed_ids(user, known)
    if users_from:
        users = [*(users or ()), *read_user_list(users_from, {**model.reading, **layout}, known)]
    request |= _eligible(filters, layout, model, known)
    request |= {"users": users, "items": _typed_ids(history, model.contents.items)}
    counts: Counter[str] = Counter()
    with progress_bar("Recommending", wanted=not _is_on_terminal(output)) as progress:
        batches = model.recommend_batches(data, k, **request, progress=progress)
        _write(_counted_frames(batches, counts), output, writing, model, layout)
    n_users = counted(counts["users"], "user")
    if output not in (None, STANDARD_STREAM):
        note(f"Wrote {counted(counts['rows'], 'recommendation')} for {n_users} to {shown(output)}.")
    if counts["weak"]:
        rest = "were dropped" if request.get("no_signal") == "drop" else "score 0 or less"
        note(
            f"{counts['weak']:,} of {n_users} had fewer than {counted(k, 'item')} with a positive "
            f"score. The rest {rest}."
        )
    if counts["unknown"]:
        note(f"Skipped {counted(counts['unknown'], 'item')} that the model does not know.")


def users(
    model_file: ModelFile,
    file: Log,
    output: TableOutput = None,
    *,
    item: Annotated[str, Option(metavar="ID", help="The item to find users for.")],
    k: Annotated[int, Option("-k", min=1, help="How many users at most.")] = 10,
    request: Annotated[Given, Group(None, allow_seen=_REQUEST.flags["allow_seen"])],
    writing: Annotated[Given, Group("Output", table=TABLE)],
    layout: Layout,
) -> None:
    """Write the users for whom an item scores highest, as user,score: whom to mail about it."""
    model = _opened(model_file, output, {}, file, writing)
    best = model.recommend_users(read_histories(file, layout, model), item, k, **request)
    _write([best], output, writing, model, layout)


def score(
    model_file: ModelFile,
    file: Log,
    output: TableOutput = None,
    *,
    pairs: Annotated[Path, Option(metavar="FILE", help="A user and an item on each line.")],
    request: Annotated[Given, Group(None, unknown_users=_UNKNOWN_USERS)],
    writing: Writing,
    layout: Layout,
) -> None:
    """Write the score of each given pair, in their order, as user,item,score."""
    model = _opened(model_file, output, {}, file, pairs, writing)
    table = model.score_pairs(read_histories(file, layout, model), pairs, **request)
    _write([table], output, writing, model, layout)
    if n_unknown := int(table["score"].isna().sum()):
        note(f"The score is empty for {counted(n_unknown, 'pair')} whose item is unknown.")


def similar(
    model_file: ModelFile,
    item: Annotated[
        list[str] | None, Argument(metavar="[ITEM]...", help="Ids. Default: every item.")
    ] = None,
    output: TableOutput = None,
    *,
    k: Annotated[int, Option("-k", min=1, help="How many items at most.")] = 10,
    filters: Filters,
    writing: Writing,
) -> None:
    """Write the items whose scores an item raises most.

    For one item as item,score, and for several as item,rank,neighbor,score.
    """
    model = _opened(model_file, output, {}, filters | writing)
    items = _typed_ids(item, model.contents.items)
    asked = items[0] if items and len(items) == 1 else items
    neighbors = model.similar_items(asked, k, **_eligible(filters, {}, model, model.contents.items))
    _write([neighbors], output, writing, model, {})
    if neighbors.empty and isinstance(asked, str):
        note(f"{asked!r} raises the score of no other item.")


def explain(
    model_file: ModelFile,
    file: OptionalLog = None,
    output: TableOutput = None,
    *,
    item: Annotated[str, Option(metavar="ID", help="The item whose score is explained.")],
    user: Annotated[str | None, Option(metavar="ID", help="The user of FILE.")] = None,
    history: History = None,
    writing: Writing,
    layout: Layout,
) -> None:
    """Write the history items behind a score, as item,value,weight,contribution."""
    _require_one_source(file, user, history)
    model = _opened(model_file, output, {}, file, writing)
    data = read_histories(file, layout, model) if file else None
    history = _typed_ids(history, model.contents.items)
    parts = model.explain(data, item, user=user, items=history)
    _write([parts], output, writing, model, layout)
    if history and (n_unknown := int((model.contents.items.find(history) < 0).sum())):
        note(f"Skipped {counted(n_unknown, 'item')} that the model does not know.")
    note(f"The contributions add up to the score of {item!r}: {parts['contribution'].sum():.6g}.")


def export(model_file: ModelFile, output: TableOutput = None, *, writing: Writing) -> None:
    """Write the weights, as item,neighbor,weight, for serving elsewhere.

    A weight is what the item in a history adds to the score of the neighbor.
    """
    model = _opened(model_file, output, {}, writing)
    with progress_bar("Exporting", wanted=not _is_on_terminal(output)) as progress:
        _write(model.weight_batches(progress=progress), output, writing, model, {})


def _opened(model_file: Path, output: Path | None, machine: Given, *inputs: Any) -> Any:
    """The model, once the output is known to be none of the `inputs`, which end with `writing`."""
    values = (
        v
        for each in inputs
        for v in (
            each.values() if isinstance(each, dict) else each if isinstance(each, list) else [each]
        )
    )
    paths = [value for value in values if isinstance(value, Path)]
    check_table_output(output, model_file, paths, table=inputs[-1].get("table"))
    return configured(ox.load(model_file), {}, machine).item_model_


def _require_one_source(file: object, user: object, history: list[str] | None) -> None:
    if bool(file) == bool(history) or (user and not file):
        raise InvalidConfig(
            "A model holds no histories. Give either a log, from which --user picks, or the items "
            "of one new user with --history."
        )


def _typed_ids(typed: list[str] | None, known: Any) -> list[str] | None:
    """The ids of a repeated option. `a,b` is two, unless it is itself one of the `known`."""
    ids = []
    for text in typed or ():
        if text.startswith("post") and known.find(text)[0] < 0:  # Other URLs may well be ids.
            refuse_url(text)
        parts = [part.strip() for part in text.split(",")]
        is_list = len(parts) > 1 and known.find(text)[0] < 0 and known.find(parts).max() >= 0
        ids += list(filter(None, parts)) if is_list else [text]
    return ids or None


def _eligible(filters: Given, layout: Given, model: Any, users: Any) -> Given:
    """The filters, in which typed ids are joined with those of a file."""
    from oxicuda_py.io import read_filter

    filters, items = dict(filters), model.contents.items
    for name in ("candidates", "exclude"):
        typed = filters[name] = _typed_ids(filters.get(name), items)
        if path := filters.pop(f"{name}_from", None):
            listed: Any = read_filter(path, {**model.reading, **layout}, items, users)
            if typed and isinstance(listed, ox.Interactions):
                raise InvalidConfig(
                    f"{path} is a table, which typed ids cannot join. Add them to it."
                )
            filters[name] = [*typed, *listed] if typed else listed
    return filters


def _counted_frames(batches: Iterable[Any], counts: Counter[str]) -> Iterator[Any]:
    for batch in batches:
        frame = batch.to_frame()
        n_users = 1 if batch.user_ids is None else len(batch.user_ids)
        counts.update(rows=len(frame), users=n_users, weak=batch.n_weak_users)
        counts["unknown"] = batch.n_unknown_items
        yield frame


def _is_on_terminal(output: Path | None) -> bool:
    return output in (None, STANDARD_STREAM) and sys.stdout.isatty()


def _write(frames: Iterable[Any], output: Any, writing: Given, model: Any, layout: Given) -> None:
    from oxicuda_py.io.writing import csv_chunks
    from oxicuda_py.serving.inspection import with_titles

    if "titles" in writing:
        encoding = {"encoding": writing["titles_encoding"]} if "titles_encoding" in writing else {}
        frames = with_titles(frames, writing["titles"], model.contents, layout | encoding)
    raw_ids = writing.get("raw_ids", False)
    if output not in (None, STANDARD_STREAM):
        with tidy_on_signal():
            ox.write_table(frames, output, table=writing.get("table"), raw_ids=raw_ids)
    elif _is_on_terminal(output):
        for chunk in csv_chunks(map(_with_printable_text, frames), raw_ids=raw_ids):
            sys.stdout.write(chunk.decode())
    else:
        sys.stdout.flush()
        sys.stdout.buffer.writelines(csv_chunks(frames, raw_ids=raw_ids))
    sys.stdout.flush()


def _with_printable_text(frame: Any) -> Any:
    text = frame.select_dtypes(exclude="number")
    escaped = {name: text[name].map(printable, na_action="ignore") for name in text.columns}
    return frame.assign(**escaped).rename(columns=printable)
