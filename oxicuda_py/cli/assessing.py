"""`oxicuda evaluate`."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

import oxicuda_py as ox
from oxicuda_py.cli.groups import given
from oxicuda_py.cli.inputs import (
    configure,
    load_model,
    new_model,
    read_and_show,
    read_data,
    read_histories,
    read_rival,
    show_reading,
)
from oxicuda_py.cli.messages import note, progress_bar
from oxicuda_py.cli.options import (
    AsJson,
    FileLayout,
    Judging,
    Machine,
    Method,
    ModelOptions,
    TableOutput,
    Tunables,
    Values,
    option,
)
from oxicuda_py.cli.outputs import check_table_output, write_frames
from oxicuda_py.cli.report import print_report
from oxicuda_py.cli.training import name_of, timed_fit
from oxicuda_py.errors import InvalidConfig, InvalidModelFile, warn

_split = partial(option, panel="Split (without --test)")


@dataclass
class SplitOptions:
    method: Annotated[
        Method | None,
        _split(
            "--split",
            help="At random, each user's last, by time, by order, or whole users. Default: at "
            "random, or by time to predict repeats or next items.",
        ),
    ] = None
    test_fraction: Annotated[float | None, _split(help="The share held out. Default: 0.2.")] = None
    n_test: Annotated[int | None, _split(help="Entries held out per user, instead.")] = None
    at: Annotated[
        str | None, _split(metavar="TIME", help="Where a split by time falls, such as 2024-01-31.")
    ] = None
    history_fraction: Annotated[
        float | None,
        _split(help="Of a held-out user's entries, the share that is given. Default: 0.8."),
    ] = None
    seed: Annotated[int | None, _split(help="Default: 0.")] = None


def evaluate(
    files: Annotated[
        list[Path],
        typer.Argument(
            metavar="[MODEL] FILE", help="The interactions, after a saved model if there is one."
        ),
    ],
    *,
    test: Annotated[
        Path | None, option(metavar="FILE", help="Held-out interactions. Default: split FILE.")
    ] = None,
    k: Annotated[
        list[int], option("-k", min=1, help="The length of the lists. Repeat it for several.")
    ] = [20],  # noqa: B006
    judging: Judging,
    against: Annotated[
        Path | None,
        option(
            metavar="FILE", help="Another system's lists to compare with: user,item,rank or score."
        ),
    ] = None,
    per_user: Annotated[
        Path | None, option(metavar="FILE", help="Write each user's metrics to this table.")
    ] = None,
    as_json: AsJson = False,
    split: SplitOptions,
    tunables: Tunables,
    settings: ModelOptions,
    values: Values,
    layout: FileLayout,
    machine: Machine,
) -> None:
    """Measure a model's accuracy beside that of the simple rules that apply.

    With MODEL and --test, the model is judged as it is, with FILE as the histories. Otherwise a
    model is fitted on the training part: with the settings of MODEL, if that is given.
    """
    from oxicuda_py.evaluation.splits import usual_method

    *saved, file = files
    if len(saved) > 1:
        raise InvalidConfig(
            "Too many files. Give [MODEL] FILE, and held-out data with --test. For a log in "
            "several files, give their folder or a quoted pattern."
        )
    if test and given(split):
        raise InvalidConfig("--test is held out already. Leave out the options of the split.")
    if against and (judging.next_item or judging.together):
        raise InvalidConfig("--against has one list for each user. Leave out --next-item.")
    per_user_table = TableOutput(per_user)
    check_table_output(per_user_table, *files, test, against)
    origin = _load(saved[0], machine) if saved else None
    rival = read_rival(against, layout, origin) if against else None
    parameters = given(settings) | given(tunables)
    if saved and test:
        if parameters or values != Values(threshold=values.threshold):
            raise InvalidConfig(
                "With MODEL and --test nothing is fitted, and the model's own settings hold. "
                "Leave out MODEL, or the options that shape a fit."
            )
        model: Any = origin
        train = histories = read_histories(file, layout, model)
        held_out = read_data(
            test, layout, values.for_held_out(), model, for_fit=bool(given(values))
        )
        show_reading(file, train)
        show_reading(test, held_out)
        note(f"Judging {name_of(model)}.")
    else:
        model = (
            _like(origin, parameters, machine) if saved else new_model(settings, machine, tunables)
        )
        train = histories = read_and_show(file, layout, values, origin)
        if test:
            held_out = read_and_show(test, layout, values.for_held_out(), origin)
        else:
            keeps_repeats = judging.allow_seen or model.repeats
            looks_ahead = keeps_repeats or judging.next_item
            method: dict[str, Any] = {"method": usual_method(train)} if looks_ahead else {}
            parts = ox.split(train, **method | given(split), keep_repeats=keeps_repeats)
            if not keeps_repeats:
                _note_repeats(train)
            train, histories, held_out = parts[0], parts[-2], parts[-1]
            note(f"Held out {held_out.matrix.nnz:,} entries.")
        if saved:
            note(f"{saved[0]} may have seen them, so a model with its settings is fitted anew.")
            if origin is not None and origin.item_model_.tuning:
                note("If those settings were tuned on the held-out entries too, they flatter it.")
        del origin
        note(f"Fitted {timed_fit(model, train)}.")
    _warn_if_tuned_otherwise(model.item_model_, judging)
    lengths = k[0] if len(k) == 1 else k
    with progress_bar("Evaluating") as progress:
        result = ox.evaluate(
            model,
            histories,
            held_out,
            lengths,
            **judging.arguments(),
            baselines=train,
            progress=progress,
        )
    if rival is not None:
        from oxicuda_py.data.interactions import under_rule

        rival = ox.evaluate(
            rival, under_rule(histories, model.rule_), held_out, lengths, details=True
        )
    if per_user:
        write_frames([result.per_user.reset_index()], per_user_table)
    print_report(type(model).__name__, result, rival, as_json)
    if not saved and not given(tunables):
        note("These are the default penalties, which overfit. Judge a model from `oxicuda tune`.")


def _warn_if_tuned_otherwise(model: "ox.ItemModel", judging: Judging) -> None:
    by_event, protocol = judging.next_item or judging.together, model.tuning.get("protocol")
    left_out = {
        "--allow-seen": model.tuning.get("allow_seen")
        and not (judging.allow_seen or model.allows_seen()),
        "--next-item": protocol == "next item" and not by_event,
        "--together": protocol == "together" and not by_event,
    }
    for flag in filter(left_out.get, left_out):
        warn(f"The model was tuned with {flag}, and is judged without it. Pass it here too.")


def _note_repeats(data: "ox.Interactions") -> None:
    from oxicuda_py.data.interactions import events_of
    from oxicuda_py.evaluation.evaluate import MANY_REPEATS

    n_events = len(events_of(data))
    if (n_repeats := n_events - data.seen.nnz) >= MANY_REPEATS * n_events:
        note(
            f"{n_repeats:,} of {n_events:,} events are repeats, which the model may not list. To "
            "predict them too, pass --repeats."
        )


def _load(path: Path, machine: Machine) -> Any:
    try:
        return load_model(path, machine)
    except InvalidModelFile as error:
        raise InvalidModelFile(f"{error.template} Held-out interactions go after --test.") from None


def _like(origin: Any, parameters: dict[str, Any], machine: Machine) -> Any:
    """An unfitted model with the settings of `origin`, but for those that options change."""
    from sklearn.base import clone

    kind = type(origin).__name__
    if parameters.pop("model", kind.lower()) != kind.lower():
        raise InvalidConfig(f"The saved model is {kind}. Leave out --model, or MODEL.")
    return configure(clone(origin), parameters, machine)
