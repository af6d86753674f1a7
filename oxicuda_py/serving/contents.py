"""All that a fitted model is made of, and so all that its file holds."""

from typing import Any, NamedTuple

from oxicuda_py.data.ids import IdIndex
from oxicuda_py.data.item_table import ItemTable
from oxicuda_py.data.rule import ValueRule
from oxicuda_py.serving.kinds import Kinds
from oxicuda_py.serving.trend import Activity, Trend
from oxicuda_py.serving.weights import Weights
from oxicuda_py.sparse.rows import Floats, Offsets


class Contents(NamedTuple):
    kind: str  # the name of the estimator's class
    parameters: dict[str, Any]  # all of the estimator's
    rule: ValueRule
    items: IdIndex
    popularity: Offsets
    weights: Weights  # as they were fitted
    report: dict[str, Any]  # how the fit went, by attribute: a scalar, or one for each item
    trend: Trend | None = None
    repeat_rates: Floats | None = None  # how much more often than the average an item recurs
    chosen: tuple[str, ...] = ()  # the parameters that the user set, even to their defaults
    tuning: dict[str, Any] | None = None  # how `tune` judged them, if it chose any
    reading: dict[str, Any] | None = None  # the options with which the log was read
    n_events: int | None = None  # of that log
    activity: Activity | None = None
    table: ItemTable | None = None  # with a row for each of the `items`
    roles: dict[str, Any] | None = None  # the columns of that log that were in use
    kinds: Kinds | None = None
    typical_history: float | None = None  # the size that gets the blend as it is
