"""The commands that judge a model: `evaluate` and `demo`."""

import shlex
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import oxicuda_py as ox
from oxicuda_py.cli.console import (
    note,
    print_table,
    printable,
    progress_bar,
    show_choices,
    tidy_on_signal,
)
from oxicuda_py.cli.inputs import (
    catalogue,
    check_table_output,
    configured,
    read_held_out,
    read_log,
    shown,
)
from oxicuda_py.cli.options import (
    METHODS,
    AsJson,
    Flag,
    Given,
    Group,
    ItemsFile,
    Judging,
    Layout,
    Machine,
    OptionalLog,
    Place,
    Settings,
    Values,
    path_or_url,
)
from oxicuda_py.cli.report import name_of, print_comparison
from oxicuda_py.errors import InvalidConfig, InvalidModelFile

_DEMO_ITEMS, _SHOWN = 10_000, 3
_SPLIT = Group(
    "Split (found from the log, unless given)",
    method=Flag(METHODS, "By time, each user's last step or share, at random, or whole users."),
    test_fraction=Flag(float, "The share that is held out. Default: 0.2."),
    n_test=Flag(int, "Entries held out per user, instead."),
    at=Flag(str, "Where a split by time falls, such as 2024-01-31.", "TIME"),
    history_fraction=Flag(float, "Of a held-out user's entries, the share that is given."),
    seed=Flag(int, "Of a random split."),
)


def evaluate(
    files: Annotated[
        list[Place],
        Argument(
            metavar="[MODEL] FILE",
            help="The log, after a saved model if there is one.",
            parser=path_or_url,
        ),
    ],
    *,
    tune: Annotated[
        bool, Option("--tune", help="Search the settings on the training part.")
    ] = False,
    items: ItemsFile = None,
    test: Annotated[
        Path | None, Option(metavar="FILE", help="Held-out events. Default: split FILE.")
    ] = None,
    k: Annotated[
        list[int], Option("-k", min=1, help="The length of the lists. Repeat it for several.")
    ] = [20],  # noqa: B006
    against: Annotated[
        Path | None, Option(metavar="FILE", help="Another system's lists: user,item,rank or score.")
    ] = None,
    per_user: Annotated[
        Path | None, Option(metavar="FILE", help="Write each user's metrics to this table.")
    ] = None,
    as_json: AsJson = False,
    judging: Judging,
    split: Annotated[Given, _SPLIT],
    layout: Layout,
    values: Values,
    settings: Settings,
    machine: Machine,
) -> None:
    """Measure a model's accuracy on held-out events, beside the simple rules that apply.

    With MODEL and --test, the model is judged as it is, with FILE as the histories. Otherwise one
    is fitted on the training part, or tuned there if you pass --tune or a tuned MODEL.
    """
    *saved, file = files
    if len(saved) > 1:
        raise InvalidConfig(
            "Too many files. Give [MODEL] FILE, and held-out data with --test. For a log in "
            "several files, give their folder or a quoted pattern."
        )
    is_as_saved = bool(saved and test and not tune)
    if "together" in settings:
        judging["together"] = settings.pop("together") if is_as_saved else settings["together"]
    if is_as_saved and (settings or split or items or values.keys() - {"threshold"}):
        raise InvalidConfig(
            "With MODEL and --test nothing is split or fitted, and the model's own settings hold. "
            "Leave out MODEL, or the options that shape a fit."
        )
    check_table_output(per_user, *files, test, against, items)
    try:
        origin = ox.load(saved[0]) if saved else None
    except InvalidModelFile as error:
        raise InvalidModelFile(f"{error.template} Held-out events go after --test.") from None
    model = configured(origin, settings, machine)
    data = read_log(file, layout if is_as_saved else layout | values, origin)
    held_out = test and read_held_out(test, layout | values, origin)
    options: Given = judging | {"k": k[0] if len(k) == 1 else k, "against": against}
    with progress_bar("Evaluating") as options["progress"]:
        if is_as_saved:
            result = ox.evaluate(model, data, held_out, baselines=True, **options)
        else:
            items = catalogue(items, file, values)
            options |= split | {"tune": tune or None, "test": held_out, "item_features": items}
            result = ox.backtest(model, data, **options)
    show_choices(result.choices, data.choices)
    note(f"Judged {name_of(result.model or model)}.")
    if per_user:
        with tidy_on_signal():
            ox.write_table(result.per_user.reset_index(), per_user)
    print_comparison(model, result, as_json)


def demo(file: OptionalLog = None, *, layout: Layout, machine: Machine) -> None:
    """Show the whole path: read, split, tune, judge, recommend and explain.

    Without FILE, it generates a catalogue.
    """
    model, data = configured(None, {}, machine), read_log(file, layout) if file else _generated()
    with progress_bar("Tuning on the training part") as progress:
        result = ox.backtest(model, data, tune=True, progress=progress)
    show_choices(result.choices, data.choices)
    print(f"Tuned {name_of(result.model)} on {result.model.backend_}.")
    print("\nAccuracy on the held-out events", flush=True)
    print_comparison(model, result)
    print("\nRecommendations")
    _print_recommendations(result.model, data)
    name = printable(shlex.join(map(shown, file or ())) or "orders")
    print(f"\nNext:\n  oxicuda tune {name} -o model.npz")
    print(f"  oxicuda recommend model.npz {name} -o recommendations.csv")


def _generated() -> "ox.Interactions":
    from oxicuda_py.data.synthetic import catalogue

    matrix = catalogue(_DEMO_ITEMS)
    n_users, n_items = matrix.shape
    note(f"Made a generated catalogue of {n_users:,} users × {n_items:,} items.")
    user_ids, item_ids = [f"user{n}" for n in range(n_users)], [f"item{n}" for n in range(n_items)]
    return ox.Interactions(matrix, user_ids, item_ids)


def _print_recommendations(model: Any, data: "ox.Interactions") -> None:
    by_activity = data.seen.sum(axis=1).argsort(kind="stable")
    active = data.user_ids[by_activity[len(by_activity) * 3 // 4 :][:_SHOWN]]
    rows = [["user", "item", "score", "because of"]]
    for user, _, item, score in (
        model.recommend(data, _SHOWN, users=active).to_frame().to_numpy(object)
    ):
        parts = model.explain(data, item, user=user).head(_SHOWN).astype({"item": "string"})
        parts = parts.fillna({"item": "its popularity"})
        reasons = [f"{part.item} ({part.contribution:+.3f})" for part in parts.itertuples()]
        rows.append([user, item, f"{score:.3f}", ", ".join(reasons) or "its popularity"])
    print_table(rows)
