"""The commands that use a saved model: `recommend`, `score`, `similar`, `explain` and `export`."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from oxicuda_py.cli.inputs import (
    load_model,
    read_filter,
    read_histories,
    read_pairs,
    read_users,
    recipe_of,
    typed_ids,
)
from oxicuda_py.cli.messages import counted, note, progress_bar
from oxicuda_py.cli.options import (
    DataFile,
    FileLayout,
    Machine,
    ModelFile,
    NoSignal,
    OptionalDataFile,
    TableOutput,
    UnknownUsers,
    option,
)
from oxicuda_py.cli.outputs import check_table_output, shows_on_terminal, table_path, write_frames
from oxicuda_py.errors import InvalidConfig, warn

History = Annotated[
    list[str] | None,
    option(
        metavar="ITEM",
        help="An item of one new history, in place of FILE. Repeat it, oldest first.",
    ),
]

_filter = partial(option, panel="Filters")
_id_file = partial(
    _filter, metavar="FILE", help="From a file: an id a line, or the columns user and item."
)
OnUnknownUsers = Annotated[
    UnknownUsers, option(help="Fail on a user whom FILE lacks, or serve them as new.")
]


@dataclass
class Filters:
    candidate: Annotated[
        list[str] | None, _filter(metavar="ITEM", help="Rank only these items. Repeat it.")
    ] = None
    candidates_from: Annotated[Path | None, _id_file()] = None
    exclude: Annotated[
        list[str] | None, _filter(metavar="ITEM", help="Never list these items. Repeat it.")
    ] = None
    exclude_from: Annotated[Path | None, _id_file()] = None
    active_within: Annotated[
        str | None, _filter(metavar="PERIOD", help="Only items with an event in it, such as 30d.")
    ] = None
    available: Annotated[
        str | None,
        _filter(metavar="COLUMN", help="Only items that this column of --items marks available."),
    ] = None
    max_per: Annotated[
        str | None,
        _filter(metavar="COLUMN=N", help="At most N items with one value of that column."),
    ] = None

    def read(self, layout: FileLayout, model: Any, histories: Any = None) -> dict[str, Any]:
        users = [] if histories is None else histories.user_ids
        column, _, most = (self.max_per or "").rpartition("=")
        if self.max_per is not None and not (column and most.isdecimal()):
            raise InvalidConfig(f"--max-per is written as category=2, not {self.max_per!r}.")
        return {
            "active_within": self.active_within,
            "available": self.available,
            "max_per": (column, int(most)) if column else None,
            "candidates": read_filter(self.candidate, self.candidates_from, layout, model, users),
            "exclude": read_filter(self.exclude, self.exclude_from, layout, model, users),
        }


def recommend(
    model_file: ModelFile,
    file: OptionalDataFile = None,
    *,
    k: Annotated[int, option("-k", min=1, help="Items for each user.")] = 10,
    destination: TableOutput,
    user: Annotated[
        list[str] | None, option(metavar="ID", help="Only this user of FILE. Repeat it for more.")
    ] = None,
    history: History = None,
    unknown_users: OnUnknownUsers = UnknownUsers["error"],
    users_from: Annotated[
        Path | None, option(metavar="FILE", help="Only these users: an id on each line.")
    ] = None,
    filters: Filters,
    allow_seen: Annotated[
        bool, _filter("--allow-seen", help="Recommend items of the history too.")
    ] = False,
    only_new: Annotated[
        bool, _filter("--no-allow-seen", help="Never those, even if the model has --repeats.")
    ] = False,
    min_score: Annotated[float | None, _filter(help="Drop results that score less.")] = None,
    no_signal: Annotated[
        NoSignal,
        _filter(help="Keep results that score 0 or less, drop them, or use popular items."),
    ] = NoSignal["keep"],
    layout: FileLayout,
    machine: Machine,
) -> None:
    """Write the best items for each user, as user,rank,item,score."""
    _require_one_source(file, user or users_from, history)
    check_table_output(
        destination, model_file, file, users_from, filters.candidates_from, filters.exclude_from
    )
    model = load_model(model_file, machine)
    allow_seen = _allows_seen(model.item_model_, allow_seen, only_new)
    histories = read_histories(file, layout, model) if file else None
    eligible, recipe = filters.read(layout, model, histories), recipe_of(layout, model)
    counts: Counter[str] = Counter()
    with progress_bar("Recommending", wanted=not shows_on_terminal(destination)) as progress:
        batches = model.recommend_batches(
            histories,
            k,
            users=None if histories is None else read_users(user, users_from, recipe, histories),
            items=typed_ids(history, model.item_ids_),
            **eligible,
            unknown_users=unknown_users.value,
            allow_seen=allow_seen,
            min_score=min_score,
            no_signal=no_signal.value,
            progress=progress,
        )
        write_frames(_counted_frames(batches, counts), destination, model, layout)
    _report(counts, k, no_signal, destination)
    if histories is not None and 2 * counts["unknown"] > histories.shape[1]:
        note(f"That is most items of {file}. Name its items with --item-column.")


def _allows_seen(model: Any, allow_seen: bool, only_new: bool) -> bool:
    if allow_seen and only_new:
        raise InvalidConfig("Give only one of --allow-seen and --no-allow-seen.")
    if not (allow_seen or only_new or model.allows_seen()) and model.tuning.get("allow_seen"):
        warn(
            "The model was tuned to predict users' own items too, and these lists leave them out. "
            "Pass --allow-seen, or --no-allow-seen if that is meant."
        )
    return allow_seen or (not only_new and model.allows_seen())


def _require_one_source(file: object, user: object, history: list[str] | None) -> None:
    if bool(file) == bool(history) or (user and not file):
        raise InvalidConfig(
            "A model holds no histories. Give either a file of interactions, from which --user "
            "picks, or the items of one new user with --history."
        )


def _counted_frames(batches: Iterable[Any], counts: Counter[str]) -> Iterator[Any]:
    for batch in batches:
        frame = batch.to_frame()
        n_users = 1 if batch.user_ids is None else len(batch.user_ids)
        counts.update(rows=len(frame), users=n_users, weak=batch.n_weak_users)
        counts["unknown"] = batch.n_unknown_items
        yield frame


def _report(counts: Counter[str], k: int, no_signal: str, destination: TableOutput) -> None:
    if table_path(destination):
        written = (
            f"{counted(counts['rows'], 'recommendation')} for {counted(counts['users'], 'user')}"
        )
        note(f"Wrote {written} to {destination.output}.")
    if counts["weak"]:
        outcome = {
            "keep": "To drop or replace the rest, pass --no-signal drop or --no-signal popular.",
            "drop": "The rest were dropped.",
            "popular": "Popular items fill their lists, with a score of 0.",
        }
        note(
            f"{counts['weak']:,} of {counted(counts['users'], 'user')} had fewer than "
            f"{counted(k, 'item')} with a positive score. {outcome[no_signal]}"
        )
    _note_unknown(counts["unknown"])


def _note_unknown(n_items: int) -> None:
    if n_items:
        note(f"Skipped {counted(n_items, 'item')} that the model does not know.")


def score(
    model_file: ModelFile,
    file: DataFile,
    *,
    pairs: Annotated[Path, option(metavar="FILE", help="A user and an item on each line.")],
    unknown_users: OnUnknownUsers = UnknownUsers["error"],
    destination: TableOutput,
    layout: FileLayout,
) -> None:
    """Write the score of each given pair, in their order, as user,item,score."""
    from oxicuda_py.data.ids import IdIndex
    from oxicuda_py.data.tables.id_columns import unprotected_pairs
    from oxicuda_py.data.tables.log import read_log
    from oxicuda_py.io.requests import given_order
    from oxicuda_py.serving.names import names_at

    check_table_output(destination, model_file, file, pairs)
    model = load_model(model_file)
    rows = read_pairs(pairs, recipe_of(layout, model), read_log)
    histories = read_histories(file, layout, model)
    asked = unprotected_pairs(rows, IdIndex(histories.user_ids), IdIndex(model.item_ids_))
    table = asked.to_frame(events=True).iloc[given_order(asked)].reset_index(drop=True)
    table["score"] = model.predict(histories, pairs=asked, unknown_users=unknown_users.value)
    contents = model.item_model_.contents
    table = table.assign(**names_at(contents.table, contents.items.find(table["item"])))
    write_frames([table], destination, model, layout)
    if n_unknown := int(table["score"].isna().sum()):
        note(
            f"The score is empty for {counted(n_unknown, 'pair')} whose item the model does not "
            "know."
        )


def similar(
    model_file: ModelFile,
    item: Annotated[
        list[str] | None, typer.Argument(metavar="[ITEM]...", help="Ids. Default: every item.")
    ] = None,
    *,
    k: Annotated[int, option("-k", min=1, help="How many items at most.")] = 10,
    filters: Filters,
    destination: TableOutput,
) -> None:
    """Write the items whose scores an item raises most.

    For one item as item,score, and for several as item,rank,neighbor,score.
    """
    check_table_output(destination, model_file, filters.candidates_from, filters.exclude_from)
    model = load_model(model_file)
    items = typed_ids(item, model.item_ids_)
    asked = items[0] if items and len(items) == 1 else items
    neighbors = model.similar_items(asked, k, **filters.read(FileLayout(), model))
    write_frames([neighbors], destination, model)
    if neighbors.empty and isinstance(asked, str):
        note(f"{asked!r} raises the score of no other item.")


def explain(
    model_file: ModelFile,
    file: OptionalDataFile = None,
    *,
    item: Annotated[str, option(metavar="ID", help="The item whose score is explained.")],
    user: Annotated[str | None, option(metavar="ID", help="The user of FILE.")] = None,
    history: History = None,
    destination: TableOutput,
    layout: FileLayout,
) -> None:
    """Write the history items behind a score, as item,value,weight,contribution."""
    _require_one_source(file, user, history)
    check_table_output(destination, model_file, file)
    model = load_model(model_file)
    histories = read_histories(file, layout, model) if file else None
    if histories is not None and user is None and histories.shape[0] > 1:
        raise InvalidConfig(f"{file} has {histories.shape[0]:,} users. Pick one with --user.")
    history = typed_ids(history, model.item_ids_)
    parts = model.explain(histories, item, user=user, items=history)
    write_frames([parts], destination, model, layout)
    if history:
        _note_unknown(len(set(history) - set(map(str, model.item_ids_))))
    note(f"The contributions add up to the score of {item!r}: {parts['contribution'].sum():.6g}.")


def export(model_file: ModelFile, *, destination: TableOutput) -> None:
    """Write the weights, as item,neighbor,weight, for serving elsewhere.

    A weight is what the item in a history adds to the score of the neighbor.
    """
    check_table_output(destination, model_file)
    model = load_model(model_file)
    with progress_bar("Exporting", wanted=not shows_on_terminal(destination)) as progress:
        write_frames(model.weight_batches(progress=progress), destination, model)
