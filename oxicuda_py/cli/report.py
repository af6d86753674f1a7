"""Printing a search's trials, and a model's metrics beside the baselines'."""

from typing import Any

from oxicuda_py.cli.console import counted, note, print_json, print_table
from oxicuda_py.cli.options import flag_of
from oxicuda_py.parameters import declarations, defaults

_TITLES = {
    "popularity": "Popularity",
    "recent": "Popular recently",
    "again": "Buy it again",
    "next": "What came next",
    "converting": "Own events by conversion",
    "against": "The other lists",
}


def name_of(model: Any) -> str:
    """With its penalties, and whatever else a search may have set."""
    values = {name: getattr(model, f"{name}_", getattr(model, name)) for name in _searched(model)}
    shown = [
        f"{flag_of(n)[2:]} = {_as_text(v)}" for n, v in values.items() if v != defaults(model)[n]
    ]
    for name in ("kind_weights", "own_weights"):
        if weights := getattr(model, name):
            shown.append(
                f"{flag_of(name)[2:]} = {','.join(f'{k}={v:g}' for k, v in weights.items())}"
            )
    return f"{type(model).__name__} ({', '.join(shown)})"


def _searched(model: Any) -> list[str]:
    declared = {name: each for name, each in declarations(model).items() if each.search is not None}
    return sorted(declared, key=lambda name: not declared[name].is_penalty)


def _as_text(value: Any) -> str:
    return "none" if value is None else value if isinstance(value, str) else f"{value:g}"


def rows_of(table: Any) -> list[dict[str, Any]]:
    return list(table.astype(object).where(table.notna(), None).to_dict("records"))


def print_trials(result: Any) -> None:
    searched = [name for name in _searched(result.model) if name in result.trials]
    rows = [[*(flag_of(name)[2:] for name in searched), f"{result.metric}@{result.k}", ""]]
    for trial in rows_of(result.trials.sort_values(["rough", *searched])):
        is_best = all(trial[name] == getattr(result.model, name) for name in searched)
        score = trial["sample_score" if trial["sampled"] else result.metric]
        remark = (
            "on a sample" if trial["sampled"] else "rough" if trial["rough"] else "best" * is_best
        )
        rows.append([*(_as_text(trial[name]) for name in searched), f"{score:.4f}", remark])
    print_table(rows)
    print()


def print_comparison(
    model: Any, result: Any, as_json: bool = False, details: Any = None, title: str = ""
) -> None:
    """`result` is an `Evaluation` with its baselines, and `details` are more fields of the JSON."""
    rivals = {_key(baseline): each for baseline, each in result.baselines.items()}
    rivals |= {"against": result.against} if result.against else {}
    judged, strongest = {"model": result, **rivals}, _key(result.strongest)
    if counts := result.counts:
        unreachable, untrained = counts["unreachable_pairs"], counts["untrained_pairs"]
        note(
            f"{counts['new_users']:,} of {counted(counts['users'], 'test user')} are new, with no "
            f"history. {unreachable:,} of {counted(counts['pairs'], 'test pair')} are out of any "
            f"model's reach: {untrained:,} of items with no training entry, and "
            f"{unreachable - untrained:,} that the user has seen."
        )
    leads = {key: result.compare(each).to_dict("index") for key, each in rivals.items()}
    if as_json:
        report = {"k": result.k, **{key: each.metrics for key, each in judged.items()}}
        report |= {"test": counts, "intervals": result.intervals().to_dict("index"), "leads": leads}
        report["parts"] = {
            part: {key: each.parts[part].metrics for key, each in judged.items() if each.parts}
            for part in result.parts
        }
        report["by_history"] = {
            band: {"users": len(part.per_user)}
            | {key: each.by_history[band].metrics for key, each in judged.items()}
            for band, part in result.by_history.items()
        }
        report["choices"] = {choice.subject: choice.text for choice in result.choices}
        print_json(report | {"protocol": result.protocol, "strongest": strongest} | (details or {}))
        return
    titles = _TITLES | ({"next": "What came with them"} if result.protocol == "together" else {})
    suffix = f"@{result.k}" if isinstance(result.k, int) else ""
    rows = [[title, type(model).__name__, *map(titles.get, rivals)]]
    for metric in result.metrics:
        rows.append([metric + suffix, *(f"{each.metrics[metric]:.4f}" for each in judged.values())])
    recall = "recall" if suffix else f"recall@{max(result.k)}"
    for part in result.parts:
        cells = (f"{e.parts[part].metrics[recall]:.4f}" if e.parts else "" for e in judged.values())
        rows.append([f"{recall + suffix} of {part}", *cells])
    ndcg = recall.replace("recall", "ndcg")
    for band, part in result.by_history.items():
        cells = (f"{each.by_history[band].metrics[ndcg]:.4f}" for each in judged.values())
        rows.append(
            [f"history of {band}: {ndcg + suffix}, {counted(len(part.per_user), 'user')}", *cells]
        )
    print_table(rows)
    name = f'"{titles[strongest].lower()}"' + " (the strongest baseline)" * (
        len(result.baselines) > 1
    )
    note(result.verdict(rivals[strongest], name))
    if result.against:
        note(result.verdict(result.against, "the other lists"))


def _key(baseline: str) -> str:
    return "popularity" if baseline == "popular" else baseline
