"""The picture of a search: the metric over each parameter."""

from __future__ import annotations

import math
import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

from oxicuda_py.errors import InvalidConfig
from oxicuda_py.evaluation.metrics import METRICS
from oxicuda_py.host.files import atomic_write

if TYPE_CHECKING:
    import pandas as pd

_FORMATS = ("png", "svg", "pdf")
_PANELS_IN_A_ROW = 4
_LINEAR_SPAN = 4  # values that span a larger factor get a logarithmic axis
_METRIC_NAMES = {"ndcg": "NDCG", "map": "MAP", "mrr": "MRR", "hit_rate": "Hit rate"}


def check_plot_path(path: str | os.PathLike[str] | None) -> None:
    """Raise now what `draw` would raise after a long search."""
    try:
        import matplotlib  # noqa: F401
    except ImportError:
        raise InvalidConfig("A plot needs Matplotlib: pip install 'oxicuda_py[plot]'.") from None
    if path is not None and _format(path) not in _FORMATS:
        raise InvalidConfig(f"A plot's name must end in .png, .svg or .pdf, unlike {str(path)!r}.")


def draw(
    model_name: str,
    trials: pd.DataFrame,
    best: dict[str, Any],
    metric: str,
    k: int,
    path: str | os.PathLike[str] | None,
) -> Any:
    """A panel for each parameter. A line joins trials that differ in that parameter alone."""
    check_plot_path(path)
    from matplotlib.figure import Figure  # not pyplot, which would need a display or a backend

    label = f"{_METRIC_NAMES.get(metric, metric.capitalize())}@{k}"
    title = f"{model_name}: the best validation {label} is {trials[metric].max():.4f}"
    if trials["sampled"].all():
        title = f"{model_name}: {label}, judged on a sample of the items"
    if trials["sampled"].any():
        trials, metric, label = trials[trials["sampled"]], "sample_score", "score on a sample"
    searched = list(trials.columns[: trials.columns.get_loc(METRICS[0])])
    names = [name for name in searched if trials[name].nunique() > 1] or searched[:1]
    n_columns = min(len(names), _PANELS_IN_A_ROW)
    n_rows = math.ceil(len(names) / n_columns)
    figure = Figure(figsize=(1.5 + 3.6 * n_columns, 0.6 + 3.2 * n_rows), layout="constrained")
    for number, name in enumerate(names):
        first = figure.axes[0] if number else None
        panel = figure.add_subplot(n_rows, n_columns, number + 1, sharey=first)
        others = [other for other in names if other != name]
        _draw_panel(panel, trials, name, others, metric, best.get(name))
    figure.supylabel(f"Validation {label}", fontsize="medium")
    figure.suptitle(title)
    if path is not None:
        with atomic_write(path) as file:
            figure.savefig(file, format=_format(path), dpi=120)
    return figure


def _draw_panel(
    panel: Any, trials: pd.DataFrame, name: str, others: list[str], metric: str, best: Any
) -> None:
    trials = trials.dropna(subset=name).sort_values(name)
    for _, line in trials.groupby(others, dropna=False) if others else [(None, trials)]:
        color = "C0" if len(line) > 1 else "0.7"
        panel.plot(line[name], line[metric], marker="o", markersize=4, color=color)
    if best is not None:
        panel.plot(best, trials[metric].max(), "o", markersize=13, fillstyle="none", color="black")

    values = trials[name].unique()
    positive = values[values > 0]
    if values[0] >= 0 and len(positive) and positive[-1] > _LINEAR_SPAN * positive[0]:
        panel.set_xscale("symlog", linthresh=positive[0])
    panel.set_xticks(values, [f"{value:g}" for value in values], rotation=45 * (len(values) > 6))
    panel.minorticks_off()
    panel.set_xlabel(name + ("" if best is None else f" (best: {best:g})"), parse_math=False)
    panel.spines[["top", "right"]].set_visible(False)
    panel.grid(alpha=0.25)


def _format(path: str | os.PathLike[str]) -> str:
    return Path(path).suffix.lower().removeprefix(".")
