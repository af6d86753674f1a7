"""Printing a model's metrics beside the baselines', and whether its lead is beyond noise."""

from typing import Any

from oxicuda_py.cli.messages import counted, note
from oxicuda_py.cli.outputs import print_json, print_table

_TITLES = {
    "popularity": "Popularity",
    "recent": "Popular recently",
    "again": "Own items again",
    "next": "What came next",
    "against": "The other lists",
}
_PROTOCOLS = {
    "next item": "Each event was predicted from its user's earlier ones.",
    "together": "Each item of a basket was predicted from the others.",
}


def print_report(name: str, result: Any, against: Any = None, as_json: bool = False) -> None:
    """`result` is an `Evaluation` with its baselines, and `against` that of other lists."""
    rivals = {_key(baseline): each for baseline, each in result.baselines.items()}
    rivals |= {} if against is None else {"against": against}
    judged, strongest = {"model": result, **rivals}, _key(result.strongest)
    _note_counts(result)
    if as_json:
        report = {"k": result.k, **{key: each.metrics for key, each in judged.items()}}
        report |= {"test": result.counts, "intervals": result.intervals().to_dict("index")}
        report["leads"] = {key: result.compare(r).to_dict("index") for key, r in rivals.items()}
        report["parts"] = {
            part: {key: each.parts[part].metrics for key, each in judged.items() if each.parts}
            for part in result.parts
        }
        print_json(report | {"protocol": result.protocol, "strongest": strongest})
        return
    titles = _TITLES | ({"next": "What came with them"} if result.protocol == "together" else {})
    suffix = f"@{result.k}" if isinstance(result.k, int) else ""
    rows = [["", name, *map(titles.get, rivals)]]
    for metric in result.metrics:
        rows.append([metric + suffix, *(f"{each.metrics[metric]:.4f}" for each in judged.values())])
    recall = "recall" if suffix else f"recall@{max(result.k)}"
    for part in result.parts:
        cells = (f"{e.parts[part].metrics[recall]:.4f}" if e.parts else "" for e in judged.values())
        rows.append([f"{recall + suffix} of {part}", *cells])
    print_table(rows)
    title = titles[strongest].lower()
    note(
        result.verdict(
            rivals[strongest], title + " (the strongest baseline)" * (len(result.baselines) > 1)
        )
    )
    if against is not None:
        note(result.verdict(against, "the other lists"))


def _key(baseline: str) -> str:
    return "popularity" if baseline == "popular" else baseline


def _note_counts(result: Any) -> None:
    counts, pairs = result.counts, counted(result.counts["pairs"], "test pair")
    note(
        _PROTOCOLS.get(result.protocol)
        or f"{counts['new_users']:,} of {counted(counts['users'], 'test user')} are new, with no "
        "history."
    )
    unreachable, untrained = counts["unreachable_pairs"], counts["untrained_pairs"]
    note(
        f"{unreachable:,} of {pairs} are out of any model's reach: {untrained:,} of items with no "
        f"training entry, and {unreachable - untrained:,} that the user has seen."
    )
    if result.parts:
        note(f"{counts['repeat_pairs']:,} of {pairs} are repeats, so those are also shown apart.")
