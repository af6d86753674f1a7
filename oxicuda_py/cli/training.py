"""`oxicuda fit` and `oxicuda tune`."""

import time
from contextlib import ExitStack
from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import oxicuda_py as ox
from oxicuda_py.cli.groups import given
from oxicuda_py.cli.inputs import new_model, read_and_show, read_histories, show_reading, with_items
from oxicuda_py.cli.messages import counted, note, progress_bar
from oxicuda_py.cli.options import (
    AsJson,
    DataFile,
    FileLayout,
    ItemsFile,
    Judging,
    Machine,
    Method,
    ModelFile,
    ModelOptions,
    ModelOutput,
    TunableLists,
    Tunables,
    Values,
    flag_of,
    option,
)
from oxicuda_py.cli.outputs import check_output, print_json, print_table, save_model
from oxicuda_py.cli.process import tidy_on_signal
from oxicuda_py.errors import InvalidConfig, warn
from oxicuda_py.parameters import Declaration, Stage, declarations, defaults, is_set

Metric = StrEnum("Metric", "ndcg recall precision map mrr hit_rate")
UpdateRows = StrEnum("UpdateRows", "auto whole latest new")

_long_fit = partial(option, panel="Long fits of SLIM")


def fit(
    file: DataFile,
    output: ModelOutput = None,
    *,
    items: ItemsFile = None,
    dry_run: Annotated[bool, option("--dry-run", help="Print the plan, and fit nothing.")] = False,
    tunables: Tunables,
    settings: ModelOptions,
    init: Annotated[
        Path | None, _long_fit(metavar="MODEL", help="Start from this model's weights.")
    ] = None,
    checkpoint: Annotated[
        Path | None,
        _long_fit(metavar="FOLDER", help="Keep finished work here, and resume from it."),
    ] = None,
    scheduler: Annotated[
        str | None, _long_fit(metavar="ADDRESS", help="Fit on this Dask scheduler's workers.")
    ] = None,
    values: Values,
    layout: FileLayout,
    machine: Machine,
) -> None:
    """Fit a model with the given parameters, and save it."""
    if output is None and not dry_run:
        raise InvalidConfig("Say where to save the model, as in -o model.npz, or pass --dry-run.")
    if settings.model == "ease" and (init or checkpoint or scheduler):
        raise InvalidConfig("--init, --checkpoint and --scheduler are for SLIM only.")
    if dry_run and scheduler:
        raise InvalidConfig(
            "--dry-run plans for this machine. Run it on a worker, without --scheduler."
        )
    check_output(output, file, checkpoint, items)
    model = new_model(settings, machine, tunables, runs_here=scheduler is None)
    extras: dict[str, Any] = {"init": ox.load(init)} if init else {}
    if init:
        _warn_of_dropped_settings(init, extras["init"], model)
    if checkpoint:
        extras["checkpoint"] = checkpoint
    with ExitStack() as stack:
        if scheduler:
            from oxicuda_py.training.dask.runner import connect

            extras["client"] = stack.enter_context(connect(scheduler))
        data = with_items(read_and_show(file, layout, values), items)
        if dry_run or output is None:
            print(model.plan(data))
            return
        note(f"Fitted {timed_fit(model, data, **extras)}.")
        save_model(model, output)


def _warn_of_dropped_settings(path: Path, old: Any, new: Any) -> None:
    dropped = [
        flag_of(name)
        for name, declared in declarations(old).items()
        if declared.stage is not Stage.MACHINE
        and not is_set(new, name)
        and getattr(old, name) != getattr(new, name)
    ]
    if dropped:
        warn(
            f"--init takes only the weights of {path}, so its {', '.join(dropped)} go back to "
            "their defaults. To keep all its settings, use `oxicuda refit`."
        )


def timed_fit(model: Any, data: "ox.Interactions", **extras: Any) -> str:
    """Fit, and say how it went."""
    started = time.perf_counter()
    with progress_bar("Fitting") as progress:
        model.fit(data, progress=progress, **extras)
    seconds = time.perf_counter() - started
    return f"{name_of(model)} on {model.backend_} in {seconds:.1f} s{_outcome(model)}"


def name_of(model: Any) -> str:
    """With its penalties, and whatever else a search may have set."""
    shown = [
        f"{_short(name)} = {_as_text(value)}"
        for name, declared in _searched_first(model)
        if (value := getattr(model, name)) != defaults(model)[name] or declared.is_penalty
    ]
    return f"{type(model).__name__} ({', '.join(shown)})"


def _searched_first(model: Any) -> list[tuple[str, Declaration]]:
    searched = [pair for pair in declarations(model).items() if pair[1].search is not None]
    return sorted(searched, key=lambda pair: not pair[1].is_penalty)


def _short(name: str) -> str:
    return flag_of(name).removeprefix("--")


def _as_text(value: Any) -> str:
    return "none" if value is None else value if isinstance(value, str) else f"{value:g}"


def _outcome(model: Any) -> str:
    if not hasattr(model, "converged_"):
        return ""
    converged = (
        f"{model.converged_.sum():,} of {counted(len(model.converged_), 'column')} converged"
    )
    return f": {model.solver_} solver, {counted(model.weights_.nnz, 'weight')}, {converged}"


def tune(
    file: DataFile,
    output: ModelOutput = None,
    *,
    items: ItemsFile = None,
    metric: Annotated[Metric, option(help="What to maximise.")] = Metric["ndcg"],
    k: Annotated[int, option("-k", min=1, help="The length of the lists that are judged.")] = 20,
    judging: Judging,
    listed: TunableLists,
    validation: Annotated[
        Path | None, option(metavar="FILE", help="Judge on this file, and make no split.")
    ] = None,
    split: Annotated[
        Method | None,
        option(
            help="How to hold out validation data, as in evaluate: time, for a log that has times."
        ),
    ] = None,
    at: Annotated[
        str | None, option(metavar="TIME", help="Validate on all from this moment on: 2024-01-31.")
    ] = None,
    validation_fraction: Annotated[float | None, option(help="The share held out.")] = None,
    include_validation: Annotated[
        bool, option("--include-validation", help="Fit the saved model on --validation too.")
    ] = False,
    seed: Annotated[int, option(help="Seeds the split.")] = 0,
    plot: Annotated[
        Path | None, option(metavar="FILE", help="Draw the search: .png, .svg or .pdf.")
    ] = None,
    as_json: AsJson = False,
    settings: ModelOptions,
    values: Values,
    layout: FileLayout,
    machine: Machine,
) -> None:
    """Find the best parameters, then fit on all the data with them, and save the model."""
    from oxicuda_py.tuning.plot import check_plot_path

    if validation and split:
        raise InvalidConfig("--validation is held out already. Leave out --split.")
    check_output(output, file, validation, items)
    check_output(plot, file, validation, items, output)
    if plot:
        check_plot_path(plot)
    model = new_model(settings, machine)
    data = with_items(read_and_show(file, layout, values), items)
    held_out: dict[str, Any] = {"validation": split.value} if split else {}
    if validation:
        held_out["validation"] = read_and_show(validation, layout, values.for_held_out())
    search: dict[str, Any] = {name: values for name, values in given(listed).items() if values}
    search |= {
        "metric": metric.value,
        **held_out,
        "k": k,
        "seed": seed,
        "at": at,
    } | judging.arguments()
    search |= {"validation_fraction": validation_fraction, "include_validation": include_validation}
    started = time.perf_counter()
    with progress_bar("Tuning") as progress:
        result = ox.tune(model, data, progress=progress, **search)
    note(
        f"Ran {counted(len(result.trials), 'trial')} on {result.model.backend_} in "
        f"{time.perf_counter() - started:.1f} s. The best is {name_of(result.model)}, with a "
        f"validation {result.metric}@{result.k} of {result.best_score:.4f} (split: "
        f"{result.validation})."
    )
    if "row_neighbors" in result.trials:
        kept = result.model.row_neighbors
        note(f"It keeps {kept} neighbors of each item." if kept else "It is the exact fit.")
    if validation and not include_validation:
        note(
            f"The model was fitted on {file} alone, and lacks the data of {validation}. To fit it "
            "on both, pass --include-validation."
        )
    else:
        note(f"The model was fitted on all of {file}{f' and {validation}' if validation else ''}.")
    if output:
        save_model(result.model, output)
    else:
        note("The model was not saved. To keep it, pass -o model.npz.")
    if plot:
        with tidy_on_signal():
            result.plot(plot)
    _print_trials(result, as_json)


def _print_trials(result: Any, as_json: bool) -> None:
    table = result.trials
    trials = table.astype(object).where(table.notna(), None).to_dict("records")
    if as_json:
        names = ("metric", "k", "best_params", "best_score", "fitted_on", "validation")
        print_json({name: getattr(result, name) for name in names} | {"trials": trials})
        return
    searched = [name for name, _ in _searched_first(result.model) if name in table]
    rows = [[*map(_short, searched), f"{result.metric}@{result.k}", ""]]
    for number in table.sort_values(["rough", *searched]).index:
        trial = trials[number]
        is_best = all(trial[name] == getattr(result.model, name) for name in searched)
        score = trial["sample_score" if trial["sampled"] else result.metric]
        remark = (
            "on a sample" if trial["sampled"] else "rough" if trial["rough"] else "best" * is_best
        )
        rows.append([*(_as_text(trial[name]) for name in searched), f"{score:.4f}", remark])
    print_table(rows)


def update(
    model_file: ModelFile,
    file: DataFile,
    output: ModelOutput = None,
    *,
    rows: Annotated[
        UpdateRows,
        option(help="FILE is the whole log, its latest rows with some overlap, or only new rows."),
    ] = UpdateRows["auto"],
    layout: FileLayout,
) -> None:
    """Bring what is trending up to date from the latest events, with no new fit.

    FILE is the whole log, or its new rows. Without -o, MODEL is replaced.
    """
    check_output(output or model_file, file)
    model = ox.load(model_file)
    data = read_histories(file, layout, model)
    show_reading(file, data)
    report = model.update(data, rows=rows.value).updated_
    note(
        f"Took them as the {report['rows']} rows. The trend has {report['events']:+,} events, and "
        f"is as of {report['as_of'].astype('datetime64[s]')}."
    )
    if report["skipped_events"]:
        note(
            f"Skipped {counted(report['skipped_events'], 'event')} of "
            f"{counted(report['skipped_items'], 'new item')}. `oxicuda refit` learns them."
        )
    save_model(model, output or model_file)
