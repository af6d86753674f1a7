"""The rule that turns the rows of a log into the values of X."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from oxicuda_py import checks
from oxicuda_py.errors import InvalidConfig, argument

DUPLICATE_RULES = ("last", "first", "max", "sum", "mean")
MAX_KINDS = 1000


@dataclass(frozen=True)
class ValueRule:
    """How ratings become values: merge a pair's duplicates, apply the threshold, make binary.

    Attributes
    ----------
    binary, threshold, duplicates
        As given to `read_interactions`.
    ignore_ratings : bool
        Whether it was given ``rating_column=False``.
    event_values : dict or None
        The rating of each kind of event, by its name in lower case.
    event_column : str, int or None
        The column of those kinds, if it was chosen.
    """

    binary: bool = False
    threshold: float | None = None
    duplicates: str = "last"
    ignore_ratings: bool = False
    event_values: dict[str, float] | None = field(default=None, hash=False)
    event_column: str | int | None = None

    def __post_init__(self) -> None:
        if self.threshold is not None and not checks.is_finite_number(self.threshold):
            raise InvalidConfig(
                f"{argument('threshold')} must be a number or None, not {self.threshold!r}."
            )
        if self.event_column is not None and self.event_values is None:
            raise InvalidConfig(
                f"{argument('event_column')} needs {argument('event_values')}, to give each kind "
                "its value."
            )
        column = self.event_column
        checked = {
            "binary": checks.flag("binary", self.binary),
            "threshold": None if self.threshold is None else float(self.threshold),
            "duplicates": str.__str__(
                checks.one_of("duplicates", self.duplicates, DUPLICATE_RULES)
            ),
            "ignore_ratings": checks.flag("ignore_ratings", self.ignore_ratings),
            "event_values": None if self.event_values is None else _by_kind(self.event_values),
            "event_column": column
            if column is None or isinstance(column, str)
            else checks.whole_number("event_column", column, 0),
        }
        for name, value in checked.items():
            object.__setattr__(self, name, value)

    @property
    def needs_ratings(self) -> bool:
        """Whether the numbers in a column of ratings can change the values."""
        return not self.ignore_ratings and (not self.binary or self.threshold is not None)


def for_values(rule: ValueRule) -> ValueRule:
    """The rule for numbers that are given for each item, where they stand for counts of rows."""
    return replace(rule, ignore_ratings=False) if rule.duplicates == "sum" else rule


def kind_name(kind: Any) -> str:
    return str(kind).strip().casefold()


def _by_kind(values: Any) -> dict[str, float]:
    name = argument("event_values")
    if not isinstance(values, Mapping) or not 0 < len(values) <= MAX_KINDS:
        raise InvalidConfig(
            f"{name} must give a number to each of up to {MAX_KINDS:,} kinds of event, as "
            f"{{'view': 1, 'purchase': 5}} does, not {values!r:.60}."
        )
    by_kind: dict[str, float] = {}
    for kind, value in values.items():
        if not checks.is_finite_number(value) or abs(value) > float(np.finfo(np.float32).max):
            raise InvalidConfig(f"{name} must give {kind!r} a number, not {value!r}.")
        if by_kind.setdefault(kind_name(kind), float(value)) != float(value):
            raise InvalidConfig(f"{name} gives {kind!r} two values. Letter case is ignored.")
    return by_kind


PAIRS_ONLY = ValueRule(binary=True, ignore_ratings=True)
