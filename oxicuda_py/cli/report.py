"""A model's metrics beside those of the baselines, and whether its lead is beyond noise."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import oxicuda_py as ox
from oxicuda_py.cli.messages import counted, note, progress_bar
from oxicuda_py.cli.options import Judging
from oxicuda_py.cli.outputs import print_json, print_table

_TITLES = {"popularity": "Popularity", "recent": "Popular recently", "against": "The other lists"}


@dataclass
class Report:
    model_name: str
    k: int | list[int]
    results: dict[str, ox.Evaluation]  # of "model", and of each key of _TITLES that applies
    counts: dict[str, int]

    @classmethod
    def of(
        cls,
        model: Any,
        train: ox.Interactions,
        histories: ox.Interactions,
        test: ox.Interactions,
        k: int | list[int],
        judging: Judging,
        rival: Any = None,
    ) -> Report:
        import numpy as np

        from oxicuda_py.data.ids import IdIndex
        from oxicuda_py.data.interactions import under_rule
        from oxicuda_py.evaluation.baselines import popular_lists, popularity_of
        from oxicuda_py.evaluation.judging import held_out_for, longest
        from oxicuda_py.metrics.lists import measure

        allow_seen, width = judging.allow_seen, longest(k)
        held_out = held_out_for(model, histories, test, allow_seen)
        counts = _count_and_note(held_out, model.item_popularity_, allow_seen)
        popularities = {"popularity": model.item_popularity_}
        # After any other split, the training data holds part of the test data's own time.
        if train.times is not None and test.times is not None and _is_later(test, train):
            ruled = under_rule(train, model.rule_)
            recent = np.append(popularity_of("recent", ruled, width, allow_seen), 0)
            popularities["recent"] = recent[IdIndex(train.item_ids).find(model.item_ids_)]
        with progress_bar("Evaluating") as progress:
            lists = model._lists(held_out, width, allow_seen, judging.no_signal.value, progress)
            results = {"model": measure(lists, held_out, k)}
        for name, popularity in popularities.items():
            results[name] = measure(
                popular_lists(popularity, held_out, width, allow_seen), held_out, k
            )
        if rival is not None:
            ruled = under_rule(histories, model.rule_)
            results["against"] = ox.evaluate(rival, ruled, test, k, details=True)
        return cls(type(model).__name__, k, results, counts)

    @property
    def leads(self) -> dict[str, Any]:
        model = self.results["model"]
        return {name: model.compare(each) for name, each in self.results.items() if name != "model"}

    def print_json(self) -> None:
        metrics = {name: result.metrics for name, result in self.results.items()}
        intervals = self.results["model"].intervals().to_dict("index")
        leads = {name: lead.to_dict("index") for name, lead in self.leads.items()}
        print_json(
            {"k": self.k, **metrics, "test": self.counts, "intervals": intervals, "leads": leads}
        )

    def print_table(self) -> None:
        suffix = f"@{self.k}" if isinstance(self.k, int) else ""
        rows = [["", *(_TITLES.get(name, self.model_name) for name in self.results)]]
        for metric in self.results["model"].metrics:
            rows.append(
                [metric + suffix, *(f"{r.metrics[metric]:.4f}" for r in self.results.values())]
            )
        print_table(rows)
        metric = "ndcg" if isinstance(self.k, int) else f"ndcg@{max(self.k)}"
        for name, leads in self.leads.items():
            lead = leads.loc[metric]
            verdict = "a lead" if lead["difference"] > 0 else "a loss"
            note(
                f"Against {_TITLES[name].lower()}, {metric + suffix} is {lead['difference']:+.4f} "
                f"(95%: {lead['low']:+.4f} to {lead['high']:+.4f}): "
                f"{verdict + ' beyond noise' if lead['beyond_noise'] else 'within noise'}."
            )


def _is_later(test: Any, train: Any) -> bool:
    return bool(len(train.times) and len(test.times) and test.times.min() >= train.times.max())


def _count_and_note(held_out: Any, popularity: Any, allow_seen: bool) -> dict[str, int]:
    unreachable = held_out.count_unreachable(popularity, allow_seen)
    n_users, n_new = len(held_out.n_relevant), int(held_out.is_new.sum())
    n_pairs, n_unreachable = int(held_out.n_relevant.sum()), sum(unreachable.values())
    note(f"{n_new:,} of {counted(n_users, 'test user')} are new, with no history.")
    note(
        f"{n_unreachable:,} of {counted(n_pairs, 'test pair')} are out of any model's reach: "
        f"{unreachable['untrained_items']:,} of items with no training entry, and "
        f"{unreachable['repeats']:,} that the user has seen."
    )
    return {
        "users": n_users,
        "new_users": n_new,
        "pairs": n_pairs,
        "unreachable_pairs": n_unreachable,
    }
