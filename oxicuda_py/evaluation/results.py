"""Each user's metrics, and how far their means can be trusted."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from oxicuda_py import checks
from oxicuda_py.choices import Choices
from oxicuda_py.data.ids import IdIndex
from oxicuda_py.errors import InvalidConfig, InvalidData, argument
from oxicuda_py.sparse.rows import Doubles, Offsets


@dataclass(frozen=True, eq=False)
class Evaluation:
    """What `evaluate` returns with ``details=True``.

    Attributes
    ----------
    metrics : dict
        What it returns without.
    per_user : DataFrame
        A row for each test user, by id, and a column for each metric but coverage.
    k : int or list of int
    protocol : {"by user", "next item", "together"}
        What was predicted: all of a user's test items at once, or each event or item of a basket.
    n_events : ndarray or None
        Unless by user, the events that each row of `per_user` is the mean of. Each counts alike.
    parts : dict
        If many test pairs are repeats that were allowed, the `Evaluation` of the same lists on the
        "repeats" alone and on the "new items" alone.
    by_history : dict
        The `Evaluation` of the same lists for each length of history, in items: "0", "1", "2-4",
        "5-19", "20-99" and "100+".
    counts : dict
        The test's `users`, `new_users` with no history, and `pairs`. Of the pairs, `repeat_pairs`
        are in the history too, `untrained_pairs` are of items with no training entry, and
        `unreachable_pairs` are those that no model could have predicted.
    baselines : dict
        If they were asked for, the `Evaluation` of each baseline that applies, by name.
    against : Evaluation or None
        That of the other system's lists, if any were given.
    choices : Choices
        What was chosen without being told. Print it for a line on each.
    model : SLIM, EASE or None
        From `backtest`, the model that was fitted on the training part.
    """

    metrics: dict[str, float]
    per_user: pd.DataFrame = field(repr=False)
    k: int | list[int] | None = None
    protocol: str = "by user"
    n_events: Offsets | None = field(default=None, repr=False)
    parts: dict[str, "Evaluation"] = field(default_factory=dict, repr=False)
    counts: dict[str, int] = field(default_factory=dict, repr=False)
    baselines: dict[str, "Evaluation"] = field(default_factory=dict, repr=False)
    by_history: dict[str, "Evaluation"] = field(default_factory=dict, repr=False)
    against: "Evaluation | None" = field(default=None, repr=False)
    choices: Choices = field(default_factory=Choices, repr=False)
    model: Any = field(default=None, repr=False)
    # Of another system's lists: the users who have none, and their usual length if it is below k.
    _is_unlisted: Any = field(default=False, repr=False)
    _short_length: int | None = field(default=None, repr=False)

    def intervals(self, confidence: float = 0.95) -> pd.DataFrame:
        """For each metric its `mean`, and the `low` and `high` of Student's interval over users."""
        return _intervals(self.per_user, self.n_events, "mean", confidence).clip(0, 1)

    def compare(self, other: "Evaluation", confidence: float = 0.95) -> pd.DataFrame:
        """This less the other, paired by user, over the users for whom both have a list.

        Returns
        -------
        DataFrame
            For each metric the `difference`, its `low` and `high`, and `beyond_noise`: whether that
            interval leaves out 0.
        """
        ours, theirs, weights = self._paired(other)
        table = _intervals(ours - theirs, weights, "difference", confidence)
        return table.assign(beyond_noise=(table["low"] > 0) | (table["high"] < 0))

    def _paired(self, other: "Evaluation") -> tuple[pd.DataFrame, pd.DataFrame, Any]:
        if not isinstance(other, Evaluation):
            raise InvalidConfig("compare takes what evaluate returns with details=True.")
        if len({str(np.unique(each.k)) for each in (self, other) if each.k is not None}) > 1:
            raise InvalidData(
                f"The two differ in their k: {self.k} and {other.k}. Evaluate both at the same k."
            )
        if self.protocol != other.protocol:
            raise InvalidData(
                f"One was judged {self.protocol!r} and the other {other.protocol!r}. Evaluate both "
                "alike."
            )
        ours, theirs = self.per_user, other.per_user
        rows = IdIndex(theirs.index).find(ours.index)
        if ours.shape != theirs.shape or set(ours) != set(theirs) or (rows < 0).any():
            raise InvalidData(
                f"The two differ in their k or their users ({len(ours):,} and {len(theirs):,}). "
                "Evaluate both alike, on the same test data."
            )
        if len({each.counts["pairs"] for each in (self, other) if each.counts}) > 1:
            raise InvalidData(
                "The two were judged on different test pairs, as when only one counts repeats. "
                f"Evaluate both on the same test data, with the same {argument('allow_seen')}."
            )
        if len({self._short_length, other._short_length}) > 1:
            length = min(filter(None, (self._short_length, other._short_length)))
            raise InvalidData(
                f"The other system's lists have only {length} items, so a comparison at "
                f"k = {self.k} would be unfair. Give longer lists, or pass {argument('k', length)}."
            )
        has_both = ~(self._is_unlisted | np.broadcast_to(other._is_unlisted, len(rows))[rows])
        theirs = theirs[ours.columns].iloc[rows].set_axis(ours.index)
        weights = None if self.n_events is None else self.n_events[has_both]
        return ours[has_both], theirs[has_both], weights

    @property
    def strongest(self) -> str | None:
        """The name of the baseline with the highest NDCG, at the largest k."""
        return max(
            self.baselines, key=lambda n: self.baselines[n].metrics[self._ndcg], default=None
        )

    def verdict(self, other: "Evaluation | None" = None, name: str = "the other") -> str:
        """One sentence on the lead in NDCG over another, by default the strongest baseline."""
        if other is None:
            if self.strongest is None:
                raise InvalidConfig("A verdict needs another Evaluation, or baselines=True.")
            other, name = (
                self.baselines[self.strongest],
                f"the strongest baseline, {self.strongest!r}",
            )
        metric, lead = self._ndcg, self.compare(other).loc[self._ndcg]
        *both, weights = self._paired(other)
        ours, theirs = (np.average(each[metric], weights=weights) for each in both)
        outcome = "a lead" if lead["difference"] > 0 else "a loss"
        return (
            f"Against {name}, {metric if '@' in metric else f'{metric}@{self.k}'} is "
            f"{lead['difference']:+.4f} (95%: {lead['low']:+.4f} to {lead['high']:+.4f}), at "
            f"{ours:.4f} to {theirs:.4f}: "
            f"{outcome + ' beyond noise' if lead['beyond_noise'] else 'within noise'}."
        )

    @property
    def _ndcg(self) -> str:
        return f"ndcg@{max(self.k)}" if isinstance(self.k, list) else "ndcg"


def _intervals(
    values: pd.DataFrame, weights: Offsets | None, name: str, confidence: float
) -> pd.DataFrame:
    confidence = checks.share("confidence", confidence)
    rows = [interval(column.to_numpy(), weights, confidence) for _, column in values.items()]
    table = pd.DataFrame(rows, values.columns, [name, "low", "high"])
    return table.clip(-1, 1).rename_axis("metric")


def interval(values: Doubles, weights: Offsets | None, confidence: float) -> tuple[float, ...]:
    """The mean of the users' values, and the low and high ends of Student's interval."""
    shares = np.ones(len(values)) if weights is None else weights / weights.mean()
    mean = float((values * shares).mean())
    if len(values) < 2:  # One user tells nothing of the spread, and no metric is wider than 1.
        return mean, -1, 1
    # A user's events are not independent, so the spread is that of the users' whole shares.
    spread = ((values - mean) * shares).std(ddof=1) / math.sqrt(len(values))
    margin = float(stdtrit(len(values) - 1, (1 + confidence) / 2) * spread)
    return mean, mean - margin, mean + margin
