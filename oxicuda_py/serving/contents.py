"""All that a fitted model is made of, and so all that its file holds."""

from typing import Any, NamedTuple

from oxicuda_py.data.ids import IdIndex
from oxicuda_py.data.rule import ValueRule
from oxicuda_py.serving.trend import Trend
from oxicuda_py.serving.weights import Weights
from oxicuda_py.sparse.rows import Offsets


class Contents(NamedTuple):
    kind: str  # the name of the estimator's class
    parameters: dict[str, Any]  # all of the estimator's
    rule: ValueRule
    items: IdIndex
    popularity: Offsets
    weights: Weights  # as they were fitted
    report: dict[str, Any]  # how the fit went, by attribute: text, or a value for each item
    trend: Trend | None = None
