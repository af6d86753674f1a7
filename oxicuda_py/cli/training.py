"""The commands that make a model: `tune`, `fit`, `refit` and `update`."""

import time
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated, Any

from typer import Option

import oxicuda_py as ox
from oxicuda_py.cli.compiling import solver_compiled_alongside
from oxicuda_py.cli.console import (
    counted,
    note,
    print_json,
    progress_bar,
    show_choices,
    tidy_on_signal,
)
from oxicuda_py.cli.inputs import (
    catalogue,
    check_model_output,
    check_output,
    configured,
    read_held_out,
    read_histories,
    read_log,
    save_model,
    source_of,
)
from oxicuda_py.cli.options import (
    METHODS,
    AsJson,
    Fixed,
    Flag,
    Force,
    Given,
    Group,
    ItemsFile,
    Judging,
    Layout,
    Listed,
    Log,
    Machine,
    ModelFile,
    ModelOutput,
    Settings,
    Values,
)
from oxicuda_py.cli.report import name_of, print_comparison, print_trials, rows_of
from oxicuda_py.errors import InvalidConfig

_SEARCH = Group(
    "Validation (found from the log, unless given)",
    metric=Flag(("ndcg", "recall", "precision", "map", "mrr", "hit_rate"), "Default: ndcg."),
    validation=Flag(METHODS, "How to hold out part of the log."),
    at=Flag(str, "Validate on all from this moment on: 2024-01-31.", "TIME"),
    validation_fraction=Flag(float, "The share that is held out. Default: 0.2."),
    held_out=Flag(Path, "Judge on this file, and make no split.", "FILE", spelling="--validation"),
    include_validation=Flag(bool, "Fit the saved model on --validation too."),
    seed=Flag(int, "Of a random split."),
)
_LONG_FITS = Group(
    "Long fits of SLIM",
    init=Flag(Path, "Start from this model, with its settings unless others are given.", "MODEL"),
    checkpoint=Flag(Path, "Keep finished work here, and resume from it.", "FOLDER"),
    scheduler=Flag(str, "Fit on this Dask scheduler's workers.", "ADDRESS"),
)
_ROWS = Flag(("auto", "whole", "latest", "new"), "FILE is the whole log, overlaps it, or is new.")


def tune(
    file: Log,
    output: ModelOutput = None,
    *,
    items: ItemsFile = None,
    k: Annotated[int, Option("-k", min=1, help="The length of the lists that are judged.")] = 20,
    trials: Annotated[bool, Option("--trials", help="Print every trial.")] = False,
    plot: Annotated[
        Path | None, Option(metavar="FILE", help="Draw the search: .png, .svg or .pdf.")
    ] = None,
    as_json: AsJson = False,
    judging: Judging,
    search: Annotated[Given, _SEARCH],
    layout: Layout,
    values: Values,
    settings: Fixed,
    listed: Listed,
    machine: Machine,
) -> None:
    """Find the best settings for a log, fit on all of it, and save the model."""
    from oxicuda_py.tuning.plot import check_plot_path

    if (held_out := search.pop("held_out", None)) and "validation" in search:
        raise InvalidConfig("--validation is held out already. Leave out --split.")
    check_model_output(output, file, held_out, items)
    items = catalogue(items, file, values)
    if plot:
        check_output(plot, file, held_out, items, output)
        check_plot_path(plot)
    with solver_compiled_alongside(machine.get("n_threads")):
        model, data = configured(None, settings, machine), read_log(file, layout | values)
        if held_out:
            search["validation"] = read_held_out(held_out, layout | values)
        started, options = time.perf_counter(), judging | search | listed
        with progress_bar("Tuning") as progress:
            result = ox.tune(model, data, item_features=items, k=k, progress=progress, **options)
    show_choices(result.choices, data.choices)
    seconds, figure = time.perf_counter() - started, "as judged on a sample of the items"
    # After a search on a sample alone, figures take another whole fit. Only JSON waits for that.
    if has_figures := as_json or not result.trials["sampled"].all():
        figure = f"with a validation {result.metric}@{k} of {result.best_score:.4f}"
    note(
        f"Ran {counted(len(result.trials), 'trial')} on {result.model.backend_} in "
        f"{seconds:.1f} s. The best is {name_of(result.model)}, {figure}."
    )
    if held_out and result.fitted_on == "train":
        note(f"It lacks the data of {held_out}. To fit on that too, pass --include-validation.")
    if output:
        save_model(result.model, output)
    else:
        note("The model was not saved. To keep it, pass -o model.npz.")
    if plot:
        with tidy_on_signal():
            result.plot(plot)
    if trials and not as_json:
        print_trials(result)
    if not has_figures:
        note("For its accuracy beside the simple rules, run `oxicuda evaluate FILE --tune`.")
        return
    names = ("metric", "k", "best_params", "best_score", "fitted_on", "validation")
    details = {name: getattr(result, name) for name in names} | {"trials": rows_of(result.trials)}
    print_comparison(result.model, result.evaluation, as_json, details, title="validation")
    note(
        "These are validation figures, which chose the settings. For honest ones, run "
        "`oxicuda evaluate FILE --tune`."
    )


def fit(
    file: Log,
    output: ModelOutput = None,
    *,
    items: ItemsFile = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Print the plan, and fit nothing.")] = False,
    settings: Settings,
    extras: Annotated[Given, _LONG_FITS],
    layout: Layout,
    values: Values,
    machine: Machine,
) -> None:
    """Fit a model with the given settings, and save it."""
    if output is None and not dry_run:
        raise InvalidConfig("Say where to save the model, as in -o model.npz, or pass --dry-run.")
    origin = extras["init"] = ox.load(extras["init"]) if "init" in extras else None
    scheduler = extras.pop("scheduler", None)
    model = configured(origin, settings, machine, runs_here=scheduler is None)
    extras = {name: value for name, value in extras.items() if value is not None}
    if isinstance(model, ox.EASE) and (extras or scheduler):
        raise InvalidConfig("--init, --checkpoint and --scheduler are for SLIM only.")
    if dry_run and scheduler:
        raise InvalidConfig(
            "--dry-run plans for this machine. Run it on a worker, without --scheduler."
        )
    check_model_output(output, file, extras.get("checkpoint"), items)
    with ExitStack() as stack:
        if scheduler:
            from oxicuda_py.training.dask.runner import connect

            extras["client"] = stack.enter_context(connect(scheduler))
        data = read_log(file, layout | values, origin)
        items = catalogue(items, file, values, origin)
        if dry_run or output is None:
            print(model.plan(data, item_features=items))
            return
        started, call = time.perf_counter(), ox.refit if origin else type(model).fit
        extras |= layout | values if origin else {}
        with progress_bar("Fitting") as progress:
            model = call(model, data, item_features=items, progress=progress, **extras)
    _report_fit(model, data.choices, started)
    save_model(model, output)


def refit(
    model_file: ModelFile,
    file: Log,
    output: ModelOutput = None,
    *,
    items: ItemsFile = None,
    force: Force = False,
    as_json: AsJson = False,
    layout: Layout,
    values: Values,
    machine: Machine,
) -> None:
    """Fit again on today's log, with the model's settings and its way of reading.

    FILE is the whole log. Without -o, MODEL is replaced once the new one is whole.
    """
    from oxicuda_py.data.ids import as_ids, listed

    check_model_output(output or model_file, file, items)
    old: Any = configured(ox.load(model_file), {}, machine)
    items, started = catalogue(items, file, values, old), time.perf_counter()
    options = layout | values | {"item_features": items, "force": force}
    with progress_bar("Refitting") as progress:
        model = ox.refit(old, source_of(file), progress=progress, **options)
    _report_fit(model, (), started)
    report = model.refitted_
    events, before = report["events"], report["events_before"]
    note(f"{counted(events, 'event')}{'' if before is None else f' ({events - before:+,})'}.")
    for kind in ("new", "vanished"):
        ids = as_ids(report[f"{kind}_items"])
        note(f"{counted(len(ids), f'{kind} item')}{': ' * (len(ids) > 0)}{listed(ids)}.")
    note(f"{report['moved']:.1%} of the items in users' top 10 changed.")
    if not items and (table := old.item_model_.contents.table) and table.is_described.any():
        note("The model's table of items was kept. For today's stock and names, pass --items.")
    save_model(model, output or model_file)
    if as_json:
        print_json(report)


def update(
    model_file: ModelFile,
    file: Log,
    output: ModelOutput = None,
    *,
    rows: Annotated[Given, Group(None, rows=_ROWS)],
    layout: Layout,
) -> None:
    """Bring what is trending up to date from the latest events, with no new fit.

    FILE is the whole log, or its new rows. Without -o, MODEL is replaced.
    """
    check_model_output(output or model_file, file)
    model = ox.load(model_file)
    report = model.update(read_histories(file, layout, model.item_model_), **rows).updated_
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


def _report_fit(model: Any, shown: tuple[Any, ...], started: float) -> None:
    show_choices(model.choices_, shown)
    outcome = counted(model.item_model_.n_weights, "weight")
    if hasattr(model, "converged_"):
        columns = f"{model.converged_.sum():,} of {counted(len(model.converged_), 'column')}"
        outcome = f"{model.solver_} solver, {outcome}, {columns} converged"
    seconds = time.perf_counter() - started
    note(f"Fitted {name_of(model)} on {model.backend_} in {seconds:.1f} s: {outcome}.")
