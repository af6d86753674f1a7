"""Fills the tables and the charts of the README and the manual from results/cpu.json."""

import json
import re
from collections import defaultdict
from itertools import pairwise
from operator import itemgetter
from pathlib import Path

from oxicuda_py.host.memory import format_bytes

ROOT = Path(__file__).resolve().parent.parent
RESULTS = ROOT / "bench" / "results" / "cpu.json"
PAGES = (
    ROOT / "README.md",
    *sorted((ROOT / "docs" / "benchmarks").glob("*.md")),
)
CHART = ROOT / "docs" / "images" / "performance.png"
TRADE_OFF_CHART = CHART.with_stem("time-against-accuracy")
SLOT = re.compile(r"(<!-- table: (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)
NAMES = {"irspack": "irspack", "lenskit": "LensKit", "scikit-learn": "scikit-learn"}


def work(row):
    return f"{row['data']} ({row['l1']:g}, {row['l2']:g})"


def seconds(key):
    return lambda row: f"{row[key]:,g} s"


def peak(row):
    return format_bytes(row["peak_bytes"])


def speedup(row):
    return "not the same answer" if row["speedup"] is None else f"{row['speedup']:.3g}×"


def of_peer(name, show):
    return lambda row: show(row["peers"][name]) if name in row["peers"] else "not run"


def excess(row):
    return f"{row['excess']:+.1e}"


def fastest_peer(row):
    name = row["fastest_peer"]
    return f"{row['peers'][name]['seconds']:g} s, {NAMES[name]}"


def growth(key):
    return lambda pair: f"{pair[1][key] / pair[0][key]:.1f}×"


def ratio(key, over):
    return lambda row: f"{row[key] / row[over]:.2f}"


def recall_and_ndcg(key):
    return lambda row: "{:.4f} / {:.4f}".format(*row[key]) if row[key] else "–"


def chosen(*names):
    return lambda row: ", ".join(f"{row['best'][n]:g}" if n in row["best"] else "–" for n in names)


def field(key, pattern=""):
    return lambda row: format(row[key], pattern)


def limit(key):
    return lambda row: "–" if row[key] is None else f"{'≤' if row['at_most'] else '≥'} {row[key]:g}"


def distance_to_aim(row):
    if row["aim"] is None:
        return "–"
    factor = row["value"] / row["aim"] if row["at_most"] else row["aim"] / row["value"]
    return "met" if factor <= 1 else f"{factor:.2f}× short"


def must(row):
    value, bound = row["value"], row["must"]
    is_missed = bound is not None and (value > bound if row["at_most"] else value < bound)
    return limit("must")(row) + ", **missed**" * is_missed


WORK = {"Data (λ₁, λ₂)": work}
OURS = {"oxicuda_py": seconds("seconds")}
OUTCOME = {"Speed-up": speedup}
# For each table: its section of the results, and its columns.
TABLES = {
    "headline": ("fits", WORK | OURS | {"Fastest peer": fastest_peer, "Speed-up": speedup}),
    "fits": (
        "fits",
        WORK | OURS | {NAMES[name]: of_peer(name, seconds("seconds")) for name in NAMES} | OUTCOME,
    ),
    "answers": (
        "fits",
        WORK
        | {"Our objective": field("objective", ",.2f")}
        | {f"Against {NAMES[name]}": of_peer(name, excess) for name in NAMES},
    ),
    "memory": (
        "fits",
        WORK
        | {"oxicuda_py": peak}
        | {NAMES[name]: of_peer(name, peak) for name in ("irspack", "lenskit")},
    ),
    "threads": ("threads", WORK | OUTCOME),
    "ranking": (
        "ranking",
        WORK
        | {"`top_k`": field("top_k")}
        | OURS
        | {"implicit": seconds("implicit_seconds")}
        | OUTCOME,
    ),
    "solvers": (
        "solvers",
        WORK | {"Time of `gram` ÷ `residual`": ratio("gram", "residual"), "`auto`": field("auto")},
    ),
    "stages": (
        "stages",
        {"Data": field("data"), "Backend": field("backend"), "Stage": field("stage")}
        | {"Time": seconds("seconds")},
    ),
    "first_call": (
        "first_call",
        {"Solver": field("solver"), "After an install": seconds("compiling")}
        | {"From then on": seconds("cached")},
    ),
    "first_run": (
        "first_run",
        {"Data": field("data"), "After an install": seconds("first")}
        | {"From then on": seconds("second")},
    ),
    "scaling": (
        "scaling",
        {"Generated catalogue": field("catalogue"), "λ₁": field("l1", "g")}
        | {name.title(): field(name, ",") for name in ("items", "entries", "weights")}
        | {"Fit": seconds("seconds"), "Top 10 of all": seconds("ranking_seconds"), "Peak": peak},
    ),
    "large_neighbors": (
        "large_neighbors",
        {name.title(): field(name, ",") for name in ("items", "entries", "weights")}
        | {"Fit": seconds("seconds"), "Peak": peak},
    ),
    "splitting": (
        "splitting",
        {"Method": field("method"), "Time": seconds("seconds")}
        | {"In calls of `tocsc()`": field("transposes")},
    ),
    "growth": (
        "scaling",
        {"Ten times the size": lambda pair: pair[0]["catalogue"]}
        | {"Fit": growth("seconds")}
        | {"Top 10 of all": growth("ranking_seconds")},
    ),
    "warm": (
        "warm",
        WORK
        | {"Warm time ÷ cold": ratio("seconds", "cold_seconds")}
        | {"Share of the updates": field("updates", ".0%"), "Objective against cold": excess},
    ),
    "early_stop": (
        "early_stop",
        WORK
        | {"`tol`": field("tol", "g")}
        | OURS
        | {"LensKit": seconds("lenskit_seconds"), "Objective against it": excess}
        | OUTCOME,
    ),
    "neighbors": (
        "neighbors",
        {"Data": field("data"), "Library": field("library"), "Settings": field("settings")}
        | {"Fit": seconds("seconds"), "NDCG@20": field("ndcg", ".4f")},
    ),
    "dense": (
        "dense",
        WORK | {"Exact": seconds("exact"), "`row_neighbors=100`": seconds("seconds")},
    ),
    "targets": (
        "targets",
        {"Figure": field("what"), "Measured": field("value", "g")}
        | {"Must": must, "Aim": limit("aim"), "To the aim": distance_to_aim},
    ),
    "accuracy": (
        "accuracy",
        {"Recall / NDCG@20": field("data"), "Popularity": recall_and_ndcg("popular")}
        | {"SLIM, penalties tuned": recall_and_ndcg("plain")}
        | {"SLIM, default search": recall_and_ndcg("tuned")},
    ),
    "chosen": (
        "accuracy",
        {"Data": field("data"), "Validation": field("split")}
        | {"λ₁, λ₂": chosen("lambda_l1", "lambda_l2")}
        | {"β, γ, α": chosen("user_normalization", "item_normalization", "rarity_shift")}
        | {"Half-life, blend": chosen("half_life", "popularity_blend")}
        | {"Fade, neighbors": chosen("fade", "row_neighbors")}
        | {"Trials": field("trials"), "With the refit": seconds("seconds")},
    ),
    "shops": (
        "shops",
        {"Data": field("data"), "Metric": lambda row: row["metric"].replace("_", " ")}
        | {"Strongest baseline": lambda row: f"{row['theirs']:.4f}, `{row['baseline']}`"}
        | {"SLIM, default search": field("ours", ".4f")}
        | {"Lead, at 95%": lambda row: f"{row['low']:+.4f} to {row['high']:+.4f}"},
    ),
    "shops_chosen": (
        "shops_chosen",
        {"Data": field("data"), "λ₁, λ₂": chosen("lambda_l1", "lambda_l2")}
        | {"Fade, weight for repeats": chosen("fade", "repeat_weight")}
        | {"Window, reverse, two hops": chosen("order_window", "reverse_weight", "two_hops")}
        | {"Trials": field("trials"), "With the refit": seconds("seconds")},
    ),
    "shops_parts": (
        "shops_parts",
        {"Data": field("data"), "Recall@20 of": field("part")}
        | {"Strongest baseline": field("theirs", ".4f"), "SLIM": field("ours", ".4f")},
    ),
    "kinds": (
        "kinds",
        {"Lists": field("name"), "Hit rate@10": field("hit_rate", ".4f")}
        | {"NDCG@10": field("ndcg", ".4f")},
    ),
    "job": (
        "job",
        {name.title(): field(name, ",") for name in ("items", "events")}
        | {"Reading": seconds("reading"), "`tune`": seconds("seconds")}
        | {"In plain fits": lambda row: f"{row['seconds'] / row['plain']:.1f}", "Peak": peak}
        | {"Weights": field("weights", ","), "Top 10 of all": seconds("ranking")}
        | {"NDCG@20": field("ndcg", ".4f")},
    ),
    "searches": ("searches", {"Data": field("data"), "In exact fits of LensKit": field("fits")}),
    "serial": (
        "serial",
        {"Share of the search": lambda row: f"{row['serial'] / row['seconds']:.1%}"},
    ),
    "shortcuts": (
        "neighbors",
        {"Data": field("data"), "Library": field("library"), "Settings": field("settings")}
        | {"Fit": seconds("seconds"), "NDCG@20": field("ndcg", ".4f")},
    ),
    "carts": ("carts", {"Lists": field("name"), "NDCG@10": field("ndcg", ".4f")}),
    "pruning": (
        "pruning",
        {
            "Pruning": field("pruning"),
            "Weights kept": lambda row: f"{row['weights'] / row['of']:.0%}",
        }
        | {"Change in NDCG@20": lambda row: f"{row['ndcg'] / row['whole'] - 1:+.1%}"},
    ),
    "start": (
        "start",
        {"Model": lambda row: format_bytes(row["bytes"]), "First answer": seconds("seconds")}
        | {"`import numpy`": seconds("numpy_seconds"), "Ratio": ratio("seconds", "numpy_seconds")},
    ),
    "features": (
        "features",
        {"NDCG@20": field("model")}
        | {"New items": field("new", ".4f"), "By the cosine": field("cosine", ".4f")}
        | {"Old items": field("old", ".4f"), "Without features": field("old_without", ".4f")}
        | {"In the worst draw": lambda row: f"{row['worst'] - 1:+.1%}"},
    ),
    "refit": (
        "refit",
        {
            "Reading": seconds("reading"),
            "Refit": seconds("seconds"),
            "Its NDCG@20": field("ndcg", ".4f"),
        }
        | {"New search": seconds("search_seconds"), "The search's": field("search_ndcg", ".4f")},
    ),
    "request": (
        "request",
        {
            "Model": field("model"),
            "Candidates": field("candidates"),
            "oxicuda_py": lambda row: f"{row['microseconds']:g} µs",
            "Speed-up": speedup,
        },
    ),
    "filters": (
        "filters",
        {
            "Pairs": field("pairs", ","),
            "Time": seconds("seconds"),
            "Bytes for each pair": field("bytes_per_pair"),
        },
    ),
    "reading": (
        "reading",
        {"Rows": field("rows", ",")}
        | OURS
        | {"Peak, GB": field("peak_gb"), "pandas": seconds("pandas_seconds")}
        | {"Its peak, GB": field("pandas_peak_gb"), "Speed-up": speedup},
    ),
    "ridge": (
        "ridge",
        {"Workload": field("workload"), "Method": field("method")}
        | OURS
        | {"scikit-matter": seconds("skmatter_seconds")}
        | OUTCOME,
    ),
    "ease_published": (
        "ease_published",
        {"Data": field("data"), "λ₂": field("lambda_l2"), "Peak": peak}
        | {"Recall@20": field("recall"), "NDCG@20": field("ndcg")},
    ),
    "ease": (
        "ease",
        {"Data": field("data"), "λ₂": field("lambda_l2"), "Fit": seconds("seconds"), "Peak": peak}
        | {"Recall@20": field("recall"), "NDCG@20": field("ndcg")},
    ),
}


def is_headline(row, rows):
    """Our usual setting, and LensKit's fastest and most accurate ones."""
    theirs = [each for each in rows if (each["data"], each["library"]) == (row["data"], "LensKit")]
    extremes = min(theirs, key=itemgetter("seconds")), max(theirs, key=itemgetter("ndcg"))
    return row["settings"] == "`row_neighbors=100`" or row in extremes


def table(name, results):
    if name == "machine":
        sections = defaultdict(list)
        shown = {section for section, _ in TABLES.values()} - {"targets"}
        for each in (each for each in results["machines"] if each["section"] in shown):
            sections[each["machine"]].append(each["section"].replace("_", " "))
        return "".join(f"- {machine}: {', '.join(names)}.\n" for machine, names in sections.items())
    section, columns = TABLES[name]
    if section not in results:
        return "Not measured.\n"
    rows = results[section]
    if name == "shortcuts":
        rows = [row for row in rows if is_headline(row, rows)]
    if name == "growth":
        rows = [(a, b) for a, b in pairwise(rows) if a["catalogue"] == b["catalogue"]]
    cells = ([show(row) for show in columns.values()] for row in rows)
    return "".join(f"| {' | '.join(row)} |\n" for row in (columns, ["---"] * len(columns), *cells))


def filled(page, results):
    text = page.read_text("utf-8")
    return SLOT.sub(lambda slot: slot[1] + table(slot[2], results) + slot[3], text)


def draw_chart(fits):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, 1.2 + 0.5 * len(fits)), layout="constrained")
    panel = figure.subplots()
    labels = [work(row) for row in fits]
    panel.plot([row["seconds"] for row in fits], labels, "o", markersize=9, label="oxicuda_py")
    for (name, title), marker in zip(NAMES.items(), "s^x", strict=True):
        times = [row["peers"].get(name, {}).get("seconds") for row in fits]
        panel.plot(times, labels, marker, label=title + " (from a sample)" * (marker == "x"))
    panel.set(xscale="log", xlabel="Seconds for a whole fit")
    panel.xaxis.set_major_formatter("{x:,g}")
    panel.invert_yaxis()
    panel.grid(alpha=0.25)
    panel.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper center", ncols=4, frameon=False)
    figure.savefig(CHART, dpi=120)


def draw_trade_off(rows):
    """Every fit is a point, and a line joins those that no faster one of their library beats."""
    from matplotlib.figure import Figure
    from matplotlib.ticker import LogLocator

    names = list(dict.fromkeys(row["data"] for row in rows))
    figure = Figure(figsize=(8, 3.8), layout="constrained")
    for panel, name in zip(figure.subplots(1, len(names), squeeze=False)[0], names, strict=True):
        for library, style in {"oxicuda_py": "C0o", "LensKit": "C2^"}.items():
            own = (row for row in rows if (row["data"], row["library"]) == (name, library))
            points = sorted((row["seconds"], row["ndcg"]) for row in own)
            best = [p for n, p in enumerate(points) if all(p[1] > q[1] for q in points[:n])]
            panel.plot(*zip(*points, strict=True), style, alpha=0.35)
            panel.plot(*zip(*best, strict=True), style + "-", label=library)
        panel.set(xscale="log", xlabel="Seconds for a whole fit", ylabel="NDCG@20", title=name)
        panel.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        panel.xaxis.set_major_formatter("{x:g}")
        panel.minorticks_off()
        panel.grid(alpha=0.25)
        panel.spines[["top", "right"]].set_visible(False)
    panel.legend(loc="lower right", frameon=False)
    figure.savefig(TRADE_OFF_CHART, dpi=120)


def main():
    results = json.loads(RESULTS.read_text("utf-8"))
    for page in PAGES:
        page.write_text(filled(page, results), "utf-8")
    if "fits" in results:
        draw_chart(results["fits"])
    if "neighbors" in results:
        draw_trade_off(results["neighbors"])


if __name__ == "__main__":
    main()
