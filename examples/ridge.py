"""Tikhonov and cutoff regularisation beside scikit-learn's RidgeCV, on two workloads.

With the `plot` extra installed:

    python examples/ridge.py [picture.png]
"""

import argparse
import sys
import timeit
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from sklearn.base import clone
from sklearn.linear_model import RidgeCV

sys.path.append(str(Path(__file__).resolve().parents[1]))  # the benchmarks define the workloads

from bench.ridge_workloads import Workload, workload_a, workload_b

METHODS = ("tikhonov", "cutoff")
PEER = "RidgeCV"
COLOURS = {"tikhonov": "#0072B2", "cutoff": "#D55E00", PEER: "#8C8C8C"}
TITLES = {"A": "A: full rank, one target", "B": "B: low rank, 400 targets"}


class Outcome(NamedTuple):
    model: Any
    seconds: float
    test_error: float


def compare(workload: Workload, rounds: int) -> dict[str, Outcome]:
    models = {method: workload.model(method) for method in METHODS}
    models[PEER] = RidgeCV(workload.alphas, fit_intercept=False)  # leave-one-out
    return {name: fit_and_time(model, workload, rounds) for name, model in models.items()}


def fit_and_time(model: Any, workload: Workload, rounds: int) -> Outcome:
    times = timeit.repeat(lambda: model.fit(workload.x, workload.y), number=1, repeat=rounds)
    return Outcome(model, min(times), workload.test_error(model))


def draw_errors(axes: Axes, workload: Workload, outcomes: dict[str, Outcome], method: str) -> None:
    chosen, alphas = outcomes[method].model, workload.alphas
    fits = [clone(chosen).set_params(alphas=[a]).fit(workload.x, workload.y) for a in alphas]
    train = [np.mean((fit.predict(workload.x) - workload.y) ** 2) for fit in fits]
    test = [workload.test_error(fit) for fit in fits]
    axes.loglog(alphas, -chosen.cv_values_, "o-", color="black", ms=3, label="cross-validation")
    axes.loglog(alphas, test, color="#009E73", label="test")
    axes.loglog(alphas, train, "--", color="#CC79A7", label="train")
    axes.axhline(outcomes[PEER].test_error, color=COLOURS[PEER], ls=":", label=f"{PEER}, test")
    axes.axvline(chosen.alpha_, color=COLOURS[method], lw=5, alpha=0.35, label="chosen α")
    axes.set(xlabel="α", ylabel="mean squared error")


def draw_spectrum(axes: Axes, workload: Workload, cut: float) -> None:
    values = np.linalg.svd(workload.x, compute_uv=False)
    places, kept = np.arange(1, len(values) + 1), values > cut
    axes.semilogy(places[kept], values[kept], ".", color=COLOURS["cutoff"], label="kept")
    axes.semilogy(places[~kept], values[~kept], ".", color="0.7", ms=3, label="dropped")
    axes.axhline(cut, color=COLOURS["cutoff"], lw=1, label=f"the cut, α = {cut:g}")
    axes.set(xlabel="direction", ylabel="singular value")
    axes.set_title(f"B: cutoff keeps {kept.sum()} of {len(values)} directions")
    axes.legend(frameon=False)


def draw_times(axes: Axes, results: dict[str, dict[str, Outcome]]) -> None:
    for offset, (name, colour) in enumerate(COLOURS.items(), start=-1):
        times = [1000 * outcomes[name].seconds for outcomes in results.values()]
        bars = axes.bar(np.arange(len(times)) + offset / 4, times, 0.23, color=colour, label=name)
        axes.bar_label(bars, fmt="%.0f")
    axes.set_xticks(range(len(results)), list(results))
    axes.set(title="Fit time, over all the alphas", ylabel="milliseconds")
    axes.legend(frameon=False, loc="upper left")


def draw(workloads: dict[str, Workload], results: dict[str, dict[str, Outcome]]) -> Figure:
    figure = Figure(figsize=(13, 7.2), layout="constrained")
    grid = figure.subplots(2, 3)
    for row, (name, workload) in zip(grid, workloads.items(), strict=True):
        row[1].sharey(row[0])
        for axes, method in zip(row, METHODS, strict=False):
            draw_errors(axes, workload, results[name], method)
            axes.set_title(f"{TITLES[name]}, {method}")
    grid[0, 1].legend(frameon=False, loc="center")
    draw_times(grid[0, 2], results)
    draw_spectrum(grid[1, 2], workloads["B"], results["B"]["cutoff"].model.alpha_)
    for axes in grid.flat:
        axes.spines[["top", "right"]].set_visible(False)
        axes.minorticks_off()
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("picture", nargs="?", default="ridge.png", help="the file to draw")
    parser.add_argument("--rounds", type=int, default=7, help="fits to take the fastest of")
    arguments = parser.parse_args()

    workloads = {"A": workload_a(), "B": workload_b()}
    results = {name: compare(workload, arguments.rounds) for name, workload in workloads.items()}
    print(f"{'workload':<9}{'model':<9}{'alpha':>9}{'test MSE':>10}{'fit (ms)':>10}")
    for name, outcomes in results.items():
        for label, (model, seconds, error) in outcomes.items():
            print(f"{name:<9}{label:<9}{model.alpha_:>9.2g}{error:>10.2g}{1000 * seconds:>10.0f}")
    draw(workloads, results).savefig(arguments.picture, dpi=90)
    print(f"Drew {arguments.picture}")


if __name__ == "__main__":
    main()
