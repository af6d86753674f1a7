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
    show_reading,
)
from oxicuda_py.cli.messages import counted, note, progress_bar
from oxicuda_py.cli.options import (
    AsJson,
    FileLayout,
    Judging,
    Machine,
    Method,
    ModelOptions,
    Tunables,
    Values,
    option,
)
from oxicuda_py.cli.outputs import print_json, print_table
from oxicuda_py.cli.training import name_of, timed_fit
from oxicuda_py.errors import InvalidConfig, InvalidModelFile

Scores = dict[str, dict[str, float]]

_split = partial(option, panel="Split (without --test)")


@dataclass
class SplitOptions:
    method: Annotated[
        Method | None,
        _split(
            "--split",
            help="At random (the default), each user's last, by time, or by the order of rows.",
        ),
    ] = None
    test_fraction: Annotated[float | None, _split(help="The share held out. Default: 0.2.")] = None
    n_test: Annotated[int | None, _split(help="Entries held out per user, instead.")] = None
    at: Annotated[
        str | None, _split(metavar="TIME", help="Where a split by time falls, such as 2024-01-31.")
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
    judging: Judging,
    as_json: AsJson = False,
    split: SplitOptions,
    tunables: Tunables,
    settings: ModelOptions,
    values: Values,
    layout: FileLayout,
    machine: Machine,
) -> None:
    """Measure a model's accuracy beside that of recommending the most popular items.

    With MODEL and --test, the model is judged as it is, with FILE as the histories. Otherwise a
    model is fitted on the training part: with the settings of MODEL, if that is given.
    """
    *saved, file = files
    if len(saved) > 1:
        raise InvalidConfig("Too many files. Give [MODEL] FILE, and held-out data with --test.")
    if test and given(split):
        raise InvalidConfig("--test is held out already. Leave out the options of the split.")
    parameters = given(settings) | given(tunables)
    if saved and test:
        if parameters or values != Values(threshold=values.threshold):
            raise InvalidConfig(
                "With MODEL and --test nothing is fitted, and the model's own settings hold. "
                "Leave out MODEL, or the options that shape a fit."
            )
        model = _load(saved[0], machine)
        train = read_histories(file, layout, model)
        held_out = (
            read_data(test, layout, values, model)
            if given(values)
            else read_histories(test, layout, model)
        )
        show_reading(file, train)
        show_reading(test, held_out)
        note(f"Judging {name_of(model)}.")
    else:
        origin = _load(saved[0], machine) if saved else None
        model = (
            _like(origin, parameters, machine) if saved else new_model(settings, machine, tunables)
        )
        train = read_and_show(file, layout, values, origin)
        if test:
            held_out = read_and_show(test, layout, values.for_held_out())
        else:
            train, held_out = ox.split(train, **given(split), keep_repeats=judging.allow_seen)
            note(f"Held out {held_out.matrix.nnz:,} entries.")
        if saved:
            note(f"{saved[0]} may have seen them, so a model with its settings is fitted anew.")
        del origin
        note(f"Fitted {timed_fit(model, train)}.")
    scores = beside_popularity(model, train, held_out, judging)
    if as_json:
        print_json({"k": judging.k, **scores})
    else:
        print_scores(scores, type(model).__name__, judging.k)


def _load(path: Path, machine: Machine) -> Any:
    try:
        return load_model(path, machine)
    except InvalidModelFile as error:
        raise InvalidModelFile(f"{error} Held-out interactions go after --test.") from None


def _like(origin: Any, parameters: dict[str, Any], machine: Machine) -> Any:
    """An unfitted model with the settings of `origin`, but for those that options change."""
    from sklearn.base import clone

    kind = type(origin).__name__
    if parameters.pop("model", kind.lower()) != kind.lower():
        raise InvalidConfig(f"The saved model is {kind}. Leave out --model, or MODEL.")
    return configure(clone(origin), parameters, machine)


def beside_popularity(model: Any, train: Any, test: Any, judging: Judging) -> Scores:
    from oxicuda_py.evaluation.judging import held_out_for, measure_popularity

    k, allow_seen = judging.k, judging.allow_seen
    held_out = held_out_for(model, train, test, k, allow_seen)
    unreachable = held_out.count_unreachable(model.item_popularity_, allow_seen)
    counts = {
        "users": len(held_out.n_relevant),
        "new_users": int(held_out.is_new.sum()),
        "pairs": int(held_out.n_relevant.sum()),
        "unreachable_pairs": sum(unreachable.values()),
    }
    note(
        f"{counts['new_users']:,} of {counted(counts['users'], 'test user')} are new, with no "
        "history."
    )
    note(
        f"{counts['unreachable_pairs']:,} of {counted(counts['pairs'], 'test pair')} are out of "
        f"any model's reach: {unreachable['untrained_items']:,} of items with no training entry, "
        f"and {unreachable['repeats']:,} that the user has seen."
    )
    with progress_bar("Evaluating") as progress:
        scores = model._measure(held_out, k, allow_seen, judging.no_signal.value, progress)
        popularity = measure_popularity(model, held_out, k, allow_seen)
    return {"model": scores, "popularity": popularity, "test": dict(counts)}


def print_scores(scores: Scores, model_name: str, k: int) -> None:
    rows = [
        [f"{metric}@{k}", f"{value:.4f}", f"{scores['popularity'][metric]:.4f}"]
        for metric, value in scores["model"].items()
    ]
    print_table([["", model_name, "Popularity"], *rows])
