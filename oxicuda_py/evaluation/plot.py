"""The picture of a search: the metric over the penalties."""

from __future__ import annotations

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

from oxicuda_py.errors import InvalidConfig
from oxicuda_py.host.files import atomic_write

if TYPE_CHECKING:
    from oxicuda_py.evaluation.tuning import TuningResult

_FORMATS = ("png", "svg", "pdf")
_SYMBOLS = {"lambda_l1": "λ₁", "lambda_l2": "λ₂"}
_METRIC_NAMES = {"ndcg": "NDCG", "map": "MAP", "mrr": "MRR", "hit_rate": "Hit rate"}


def check_plot_path(path: str | os.PathLike[str] | None) -> None:
    """Raise now what `draw` would raise after a long search."""
    try:
        import matplotlib  # noqa: F401
    except ImportError:
        raise InvalidConfig("A plot needs Matplotlib: pip install 'oxicuda_py[plot]'.") from None
    if path is not None and _format(path) not in _FORMATS:
        raise InvalidConfig(f"A plot's name must end in .png, .svg or .pdf, unlike {str(path)!r}.")


def draw(result: TuningResult, path: str | os.PathLike[str] | None) -> Any:
    """A panel for each penalty, with a line for each value of the other."""
    check_plot_path(path)
    from matplotlib.figure import Figure  # not pyplot, which would need a display or a backend

    names = list(result.best_params)
    figure = Figure(figsize=(1.5 + 4.5 * len(names), 4.8), layout="constrained")
    panels = figure.subplots(1, len(names), sharey=True, squeeze=False)[0]
    for panel, name in zip(panels, names, strict=True):
        _draw_panel(panel, result, name)
    metric = f"{_METRIC_NAMES.get(result.metric, result.metric.capitalize())}@{result.k}"
    panels[0].set_ylabel(f"Validation {metric}")
    best = ", ".join(f"{_SYMBOLS[name]} = {value:g}" for name, value in result.best_params.items())
    figure.suptitle(f"{type(result.model).__name__}: {metric} is {result.best_score:.4f} at {best}")
    if path is not None:
        with atomic_write(path) as file:
            figure.savefig(file, format=_format(path), dpi=150)
    return figure


def _draw_panel(panel: Any, result: TuningResult, name: str) -> None:
    trials, metric = result.trials.sort_values(name), result.metric
    lines: list[tuple[str | None, Any]] = [(None, trials)]
    for other in result.best_params.keys() - {name}:
        lines = [(f"{_SYMBOLS[other]} = {at:g}", line) for at, line in trials.groupby(other)]
    for label, line in lines:
        if len(line) > 1 or len(lines) == 1:
            panel.plot(line[name], line[metric], marker="o", markersize=5, label=label)
        else:  # it lies on a line of the other panel
            panel.plot(line[name], line[metric], "o", markersize=4, color="0.7", zorder=1)
    best = (result.best_params[name], result.best_score)
    panel.plot(*best, "o", markersize=13, fillstyle="none", color="black", label="best")

    values = trials[name].unique()
    if values[0] > 0:
        panel.set_xscale("log")
    else:
        panel.set_xscale("symlog", linthresh=values[1] if len(values) > 1 else 1)
    panel.set_xticks(values, [f"{value:g}" for value in values])
    panel.minorticks_off()
    if len(values) > 7:
        panel.tick_params(axis="x", labelrotation=45)
    panel.set_xlabel(f"{_SYMBOLS[name]} ({name})")
    panel.spines[["top", "right"]].set_visible(False)
    panel.grid(alpha=0.25)
    below = {"loc": "upper center", "bbox_to_anchor": (0.5, -0.2), "ncols": 4}
    panel.legend(frameon=False, fontsize="small", columnspacing=1, **below)


def _format(path: str | os.PathLike[str]) -> str:
    return Path(path).suffix.lower().removeprefix(".")
