"""The rule that turns the rows of a log into the values of X."""

from dataclasses import dataclass, field, replace

from oxicuda_py import checks
from oxicuda_py.checks import kind_name
from oxicuda_py.errors import InvalidConfig, argument

DUPLICATE_RULES = ("last", "first", "max", "sum", "mean")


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
    target_event : str or None
        The kind that is predicted, in lower case. Only its events make an item seen.
    """

    binary: bool = False
    threshold: float | None = None
    duplicates: str = "last"
    ignore_ratings: bool = False
    event_values: dict[str, float] | None = field(default=None, hash=False)
    event_column: str | int | None = None
    target_event: str | None = None

    def __post_init__(self) -> None:
        if self.threshold is not None and not checks.is_finite_number(self.threshold):
            raise InvalidConfig(
                f"{argument('threshold')} must be a number or None, not {self.threshold!r}."
            )
        column = self.event_column
        checked = {
            "binary": checks.flag("binary", self.binary),
            "threshold": None if self.threshold is None else float(self.threshold),
            "duplicates": str.__str__(
                checks.one_of("duplicates", self.duplicates, DUPLICATE_RULES)
            ),
            "ignore_ratings": checks.flag("ignore_ratings", self.ignore_ratings),
            "event_values": checks.by_kind("event_values", self.event_values),
            "target_event": None if self.target_event is None else kind_name(self.target_event),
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


PAIRS_ONLY = ValueRule(binary=True, ignore_ratings=True)
