"""The values among which each parameter is searched."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from oxicuda_py.data.interactions import Interactions, events_of
from oxicuda_py.errors import InvalidConfig, argument
from oxicuda_py.evaluation.baselines import half_lives, nearest, round_numbers
from oxicuda_py.parameters import Declaration
from oxicuda_py.serving.kinds import Kinds
from oxicuda_py.training.penalties import GramScales, rounded_penalty

# These start at neutral, and stay there unless they help beyond noise.
_LIKELIEST = {"fade": 0.75, "order_window": 20, "two_hops": 5}
_STARTS = {"row_neighbors": 100, "reverse_weight": 0.3, "repeat_weight": 0.3}
_KINDS_SEARCHED = 6
_KIND_WEIGHTS = (-4, -2, -1, 0, 0.5, 1, 2, 4, 8, 16)
_OWN_FACTORS = (-4, -1, 0, 1 / 16, 1 / 8, 1 / 4, 1 / 2, 1, 2, 4, 8, 16)


class Axis(NamedTuple):
    """The values of one parameter, in ascending order, with None at the end that it is like."""

    name: str
    values: Sequence[Any]
    start: int
    first_step: int  # the usual way up, and how many positions make a step worth trying
    exhaustive: bool = False  # the user listed the values, so each is tried
    is_open: bool = False  # a best value at either end may not be the best there is
    likeliest: int | None = None  # if it starts at neutral, where a gain is most likely

    @classmethod
    def given(cls, name: str, values: Any, declared: Declaration) -> "Axis":
        listed = values if np.iterable(values) and not isinstance(values, str) else [values]
        checked = {declared.check(name, value) for value in listed}
        if not checked:
            raise InvalidConfig(f"{argument(name)} must list at least one value, or be None.")
        ascending = sorted(checked, key=lambda value: math.inf if value is None else value)
        return cls(name, ascending, len(checked) // 2, -1, True, declared.is_penalty)

    @classmethod
    def derived(cls, name: str, data: Interactions, declared: Declaration) -> "Axis":
        if not declared.search:
            return _FROM_DATA[name](data)
        values = [declared.check(name, value) for value in declared.search]
        if name in _LIKELIEST:
            return cls(name, values, 0, 1, likeliest=values.index(_LIKELIEST[name]))
        start = values.index(_STARTS[name]) if name in _STARTS else len(values) // 2
        return cls(name, values, start, 1)

    @property
    def parameter(self) -> str:
        return self.name.partition("[")[0]

    def edge(self, position: int) -> str | None:
        """Which end this is, if it is one that could be extended."""
        if not self.is_open or len(self.values) == 1:
            return None
        if position == len(self.values) - 1:
            return "largest"
        return "smallest" if position == 0 and self.values[0] > 0 else None


def axes_of_kinds(data: Interactions, parameter: str) -> list[Axis]:
    """Of `kind_weights` or `own_weights`: one for each kind, named like `own_weights[view]`."""
    kinds, axes = Kinds.of_log(events_of(data), data.rule), []
    assert kinds is not None
    own = kinds.default_own_weights(data.rule)
    for number, name in enumerate(kinds.names):
        # The most frequent kind sets the scale, and the rarest tell too little to be searched.
        is_searched = number < _KINDS_SEARCHED or name == data.rule.target_event
        if parameter == "kind_weights" and is_searched and number and not data.rule.event_values:
            axes.append(Axis(f"{parameter}[{name}]", _KIND_WEIGHTS, _KIND_WEIGHTS.index(1), 1))
        elif parameter == "own_weights" and is_searched:
            unit = float(f"{max(own[number], own.max() / 100):.2g}") or 1.0
            values = [-100 * unit, *(unit * factor for factor in _OWN_FACTORS)]
            axes.append(Axis(f"{parameter}[{name}]", values, values.index(unit), 1))
    return axes


def parameters_at(axes: Sequence[Axis], point: Sequence[int]) -> dict[str, Any]:
    parameters: dict[str, Any] = {}
    for axis, at in zip(axes, point, strict=True):
        if kind := axis.name.partition("[")[2][:-1]:
            parameters.setdefault(axis.parameter, {})[kind] = axis.values[at]
        else:
            parameters[axis.name] = axis.values[at]
    return parameters


def _lambda_l1(data: Interactions) -> Axis:
    """It starts near the noise in an entry of G, where W is sparse and a fit is cheap."""
    diagonal, unit = GramScales.of(data.matrix)
    noise = max(1, math.sqrt(diagonal / unit) / 2)
    # Below half a unit λ₁ rules out almost nothing, so it ranks and costs much as 0 does.
    multiples = round_numbers((1, 2, 5), 0.5, 100 * noise)
    values = [0.0, *(rounded_penalty(multiple * unit) for multiple in multiples)]
    return Axis("lambda_l1", values, sum(m <= noise for m in multiples), -1, is_open=True)


def _lambda_l2(data: Interactions) -> Axis:
    """It is added to G's diagonal, and starts there."""
    diagonal, _ = GramScales.of(data.matrix)
    ladder = round_numbers((1, 1.5, 2, 3, 5, 7), diagonal / 300, diagonal * 300)
    values = [rounded_penalty(value) for value in ladder]
    return Axis("lambda_l2", values, nearest(values, diagonal), 2, is_open=True)


def _half_life(data: Interactions) -> Axis:
    return Axis("half_life", *half_lives(data), -1)


def _popularity_blend(data: Interactions) -> Axis:
    """It starts where the best-seller gains about as much as one item of a history can give."""
    unit = math.sqrt(GramScales.of(data.matrix).unit)
    top_share = np.bincount(data.matrix.indices).max() / data.matrix.nnz
    typical = 0.1 * unit / top_share
    values = round_numbers((1, 2, 5), typical / 100, typical * 100)
    return Axis("popularity_blend", [0.0, *values], 1 + nearest(values, typical), 1)


_FROM_DATA: dict[str, Callable[[Interactions], Axis]] = {
    "lambda_l1": _lambda_l1,
    "lambda_l2": _lambda_l2,
    "half_life": _half_life,
    "popularity_blend": _popularity_blend,
}
