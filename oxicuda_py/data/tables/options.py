"""The options that say how a source is laid out."""

import io
from dataclasses import dataclass
from numbers import Integral
from typing import Any

from oxicuda_py.checks import flag, one_of, whole_number
from oxicuda_py.data.rule import ValueRule
from oxicuda_py.errors import InvalidConfig, argument

ROLES = ("user", "item", "rating", "time", "event")
FORMATS = ("auto", "table", "lists")
DATE_ORDERS = ("dmy", "mdy", "ymd")

ColumnChoice = str | int | bool | None


@dataclass(frozen=True, kw_only=True)
class Options:
    """See `read_interactions`."""

    user_column: ColumnChoice = None
    item_column: ColumnChoice = None
    rating_column: ColumnChoice = None
    time_column: ColumnChoice = None
    event_column: ColumnChoice = None
    event_values: dict[str, float] | None = None
    skip_missing: bool = False
    skip_returns: bool | None = None
    format: str = "auto"
    separator: str | None = None
    header: bool | None = None
    skip_rows: int = 0
    quoting: bool = True
    decimal: str | None = None
    time_format: str | None = None
    encoding: str = "utf-8"
    needs_ratings: bool = True  # False where their values cannot change the matrix
    needs_kinds: bool = True  # False where a table may lack the column for `event_values`
    is_second_file: bool = False  # then a chosen column that the file lacks is no error

    def __post_init__(self) -> None:
        for role, choice in self.chosen.items():
            may_be_absent = role in ("rating", "time")
            is_flag = isinstance(choice, bool) and (choice or not may_be_absent)
            if is_flag or not isinstance(choice, str | Integral):
                raise InvalidConfig(
                    f"{argument(role + '_column')} must be a name or a position, not {choice!r}."
                )
        flag("skip_missing", self.skip_missing)
        if self.event_values is not None and self.rating_column not in (None, False):
            raise InvalidConfig(
                f"{argument('event_values')} gives the ratings, so leave out "
                f"{argument('rating_column')}."
            )
        one_of("format", self.format, FORMATS)
        whole_number("skip_rows", self.skip_rows, 0)
        if self.format == "lists" and self.names_columns:
            raise InvalidConfig(
                f"{argument('format', 'lists')} has no columns to choose. Leave out one of the two."
            )
        if self.header not in (None, True, False) or self.quoting not in (True, False):
            raise InvalidConfig("header and quoting must be True or False.")
        if self.decimal is not None:
            one_of("decimal", self.decimal, (".", ","))
        if self.separator is not None and not _can_separate(self.separator):
            raise InvalidConfig(
                f"separator must be text without quotes or line ends, not {self.separator!r}."
            )
        if self.time_format not in (None, *DATE_ORDERS) and "%" not in str(self.time_format):
            raise InvalidConfig(
                f"{argument('time_format')} must be 'dmy', 'mdy', 'ymd' or a pattern such as "
                f"'%d.%m.%Y %H:%M', not {self.time_format!r}."
            )
        try:
            io.TextIOWrapper(io.BytesIO(), self.encoding)
        except (LookupError, TypeError):
            raise InvalidConfig(
                f"{argument('encoding', self.encoding)} is unknown. Usual ones are utf-8, cp1252 "
                "and utf-16."
            ) from None

    @classmethod
    def under(cls, rule: ValueRule, **layout: Any) -> "Options":
        """For a table whose values the rule will read."""
        if rule.ignore_ratings:
            layout["rating_column"] = False
        ruled = {"event_column": rule.event_column, "event_values": rule.event_values}
        arguments: dict[str, Any] = {**ruled, "needs_ratings": rule.needs_ratings, **layout}
        return cls(**arguments)

    def for_second_file(self) -> "Options":
        """For pairs, lists, filters and titles, which need not be laid out as the log is."""
        return Options(
            user_column=self.user_column,
            item_column=self.item_column,
            rating_column=False,
            time_column=False,
            format="table",
            encoding=self.encoding,
            needs_ratings=False,
            is_second_file=True,
        )

    @property
    def open_roles(self) -> list[str]:
        """Those whose columns are still to be found. Kinds of event take the ratings' place."""
        unused = "event" if self.event_values is None else "rating"
        return [role for role in ROLES if role not in self.chosen and role != unused]

    @property
    def chosen(self) -> dict[str, str | int | bool]:
        """The columns that the user chose, by role."""
        choices = {role: getattr(self, f"{role}_column") for role in ROLES}
        return {role: choice for role, choice in choices.items() if choice is not None}

    @property
    def names_columns(self) -> bool:
        return any(choice is not False for choice in self.chosen.values())


def _can_separate(separator: object) -> bool:
    return isinstance(separator, str) and separator != "" and not set(separator) & set('"\r\n')
