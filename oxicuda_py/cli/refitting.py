"""`oxicuda refit`."""

import time
from typing import Annotated

from oxicuda_py.cli.inputs import load_model, read_and_show
from oxicuda_py.cli.messages import counted, note, progress_bar
from oxicuda_py.cli.options import (
    AsJson,
    DataFile,
    FileLayout,
    ItemsFile,
    Machine,
    ModelFile,
    ModelOutput,
    Values,
    option,
)
from oxicuda_py.cli.outputs import check_output, print_json, save_model


def refit(
    model_file: ModelFile,
    file: DataFile,
    output: ModelOutput = None,
    *,
    items: ItemsFile = None,
    force: Annotated[
        bool, option("--force", help="Go on even if the log looks like a broken export.")
    ] = False,
    as_json: AsJson = False,
    values: Values,
    layout: FileLayout,
    machine: Machine,
) -> None:
    """Fit again on today's log, with the model's parameters and its way of reading.

    FILE is the whole log. Without -o, MODEL is replaced once the new one is whole.
    """
    from oxicuda_py.data.ids import as_ids, listed
    from oxicuda_py.models.refitting import log_columns, refit_on

    check_output(output or model_file, file, items)
    old = load_model(model_file, machine)
    values.feature_columns = values.feature_columns or list(log_columns(old.item_model_))
    data, started = read_and_show(file, layout, values, old), time.perf_counter()
    with progress_bar("Fitting") as progress:
        model = refit_on(old, data, items, force, progress)
    report, seconds = model.refitted_, time.perf_counter() - started
    events, before = report["events"], report["events_before"]
    change = "" if before is None else f" ({events - before:+,})"
    note(f"Fitted on {model.backend_} in {seconds:.1f} s, to {counted(events, 'event')}{change}.")
    for kind in ("new", "vanished"):
        ids = as_ids(report[f"{kind}_items"])
        note(f"{counted(len(ids), f'{kind} item')}{': ' * (len(ids) > 0)}{listed(ids)}.")
    note(f"{report['moved']:.1%} of the items in users' top 10 changed.")
    if not items and (table := old.item_model_.contents.table) and table.is_described.any():
        note("The model's table of items was kept. For today's stock and names, pass --items.")
    save_model(model, output or model_file)
    if as_json:
        print_json(report)
