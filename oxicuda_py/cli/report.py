"""Printing a model's metrics beside the baselines', and whether its lead is beyond noise."""

from typing import Any

from oxicuda_py.cli.messages import counted, note
from oxicuda_py.cli.outputs import print_json, print_table

_TITLES = {"popularity": "Popularity", "recent": "Popular recently", "against": "The other lists"}


def print_report(name: str, result: Any, against: Any = None, as_json: bool = False) -> None:
    """`result` is an `Evaluation` with its baselines, and `against` that of other lists."""
    rivals = {"popularity" if key == "popular" else key: r for key, r in result.baselines.items()}
    rivals |= {} if against is None else {"against": against}
    _note_counts(result.counts)
    if as_json:
        metrics = {key: each.metrics for key, each in {"model": result, **rivals}.items()}
        intervals = result.intervals().to_dict("index")
        leads = {key: result.compare(each).to_dict("index") for key, each in rivals.items()}
        print_json(
            {
                "k": result.k,
                **metrics,
                "test": result.counts,
                "intervals": intervals,
                "leads": leads,
            }
        )
        return
    suffix = f"@{result.k}" if isinstance(result.k, int) else ""
    rows = [["", name, *map(_TITLES.get, rivals)]]
    for metric in result.metrics:
        values = (each.metrics[metric] for each in (result, *rivals.values()))
        rows.append([metric + suffix, *(f"{value:.4f}" for value in values)])
    print_table(rows)
    metric = "ndcg" if suffix else f"ndcg@{max(result.k)}"
    for key, rival in rivals.items():
        lead = result.compare(rival).loc[metric]
        verdict = "a lead" if lead["difference"] > 0 else "a loss"
        note(
            f"Against {_TITLES[key].lower()}, {metric + suffix} is {lead['difference']:+.4f} "
            f"(95%: {lead['low']:+.4f} to {lead['high']:+.4f}): "
            f"{verdict + ' beyond noise' if lead['beyond_noise'] else 'within noise'}."
        )


def _note_counts(counts: dict[str, int]) -> None:
    note(
        f"{counts['new_users']:,} of {counted(counts['users'], 'test user')} are new, with no "
        "history."
    )
    unreachable, untrained = counts["unreachable_pairs"], counts["untrained_pairs"]
    note(
        f"{unreachable:,} of {counted(counts['pairs'], 'test pair')} are out of any model's reach: "
        f"{untrained:,} of items with no training entry, and {unreachable - untrained:,} that the "
        "user has seen."
    )
