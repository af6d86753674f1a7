"""Each user's metrics, and how far their means can be trusted."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from oxicuda_py import checks
from oxicuda_py.data.ids import IdIndex
from oxicuda_py.errors import InvalidConfig, InvalidData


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
    counts : dict
        The test's `users`, `new_users` with no history, and `pairs`. Of the pairs, `repeat_pairs`
        are in the history too, `untrained_pairs` are of items with no training entry, and
        `unreachable_pairs` are those that no model could have predicted.
    baselines : dict
        If they were asked for, the `Evaluation` of each baseline that applies, by name.
    """

    metrics: dict[str, float]
    per_user: pd.DataFrame = field(repr=False)
    k: int | list[int] | None = None
    counts: dict[str, int] = field(default_factory=dict, repr=False)
    baselines: dict[str, "Evaluation"] = field(default_factory=dict, repr=False)

    def intervals(self, confidence: float = 0.95) -> pd.DataFrame:
        """For each metric its `mean`, and the `low` and `high` of Student's interval over users."""
        return _intervals(self.per_user, "mean", confidence).clip(0, 1)

    def compare(self, other: "Evaluation", confidence: float = 0.95) -> pd.DataFrame:
        """This less the other, paired by user.

        Returns
        -------
        DataFrame
            For each metric the `difference`, its `low` and `high`, and `beyond_noise`: whether that
            interval leaves out 0.
        """
        if not isinstance(other, Evaluation):
            raise InvalidConfig("compare takes what evaluate returns with details=True.")
        if len({str(np.unique(each.k)) for each in (self, other) if each.k is not None}) > 1:
            raise InvalidData(
                f"The two differ in their k: {self.k} and {other.k}. Evaluate both at the same k."
            )
        ours, theirs = self.per_user, other.per_user
        rows = IdIndex(theirs.index).find(ours.index)
        if ours.shape != theirs.shape or set(ours) != set(theirs) or (rows < 0).any():
            raise InvalidData(
                f"The two differ in their k or their users ({len(ours):,} and {len(theirs):,}). "
                "Evaluate both alike, on the same test data."
            )
        table = _intervals(ours - theirs[ours.columns].to_numpy()[rows], "difference", confidence)
        return table.assign(beyond_noise=(table["low"] > 0) | (table["high"] < 0))


def _intervals(values: pd.DataFrame, name: str, confidence: float) -> pd.DataFrame:
    quantile = (1 + checks.share("confidence", confidence)) / 2
    mean = values.mean()
    # One user tells nothing of the spread, and no metric is wider than 1.
    margin = (stdtrit(len(values) - 1, quantile) * values.sem()).fillna(np.float64(2))
    table = pd.DataFrame({name: mean, "low": mean - margin, "high": mean + margin})
    return table.clip(-1, 1).rename_axis("metric")
