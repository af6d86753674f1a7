"""The options that say how a table is read: those that were given, and those that a model saved."""

import io
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Integral
from typing import Any

from oxicuda_py.checks import flag, one_of, whole_number
from oxicuda_py.data.rule import PAIRS_ONLY, ValueRule
from oxicuda_py.errors import InvalidConfig, argument

FORMATS = ("auto", "table", "lists", "baskets")
DATE_ORDERS = ("dmy", "mdy", "ymd")
SAVED_ROLES = ("user", "item", "rating", "time", "basket")

Recipe = Mapping[str, Any]  # the options with which another table was read, by name


@dataclass(frozen=True, kw_only=True)
class Options:
    """See `read_interactions`. The `saved` ones hold only where they suit the table."""

    kind: str = "log"  # or "pairs", "items", or the role of the ids that a filter names
    rule: ValueRule
    saved: Recipe
    columns: Mapping[str, Any] = field(default_factory=dict)  # those that were chosen, by role
    needs_kinds: bool = True  # False where a table may lack the column for the rule's kinds
    target_event: str | bool | None = None  # False for none
    feature_columns: str | Sequence[str] = ()
    skip_missing: bool | None = None
    skip_returns: bool | None = None
    format: str = "auto"
    separator: str | None = None
    header: bool | None = None
    skip_rows: int | None = None
    quoting: bool | None = None
    decimal: str | None = None
    time_format: str | None = None
    encoding: str | None = None
    query: str | None = None
    items_query: str | None = None

    @classmethod
    def for_log(cls, rule: ValueRule, saved: Recipe, **given: Any) -> "Options":
        """The rows that the saved options left out are left out of any log."""
        columns = {role: given.pop(f"{role}_column", None) for role in SAVED_ROLES}
        columns |= {"event": rule.event_column} | ({"rating": False} if rule.ignore_ratings else {})
        chosen = {role: choice for role, choice in columns.items() if choice is not None}
        skipped: dict[str, Any] = {
            name: saved.get(name) for name in ("skip_missing", "skip_returns")
        }
        skipped["target_event"] = rule.target_event or saved.get("target_event")
        return cls(rule=rule, saved=saved, columns=chosen, **skipped | given)

    @classmethod
    def beside_log(cls, kind: str, saved: Recipe) -> "Options":
        """For pairs, lists, filters and tables of items, which need not be laid out as the log."""
        saved = {name: value for name, value in saved.items() if name != "n_columns"}
        fixed: dict[str, Any] = {"skip_missing": False, "skip_returns": False, "format": "table"}
        columns = {"rating": False, "time": False}
        return cls(kind=kind, rule=PAIRS_ONLY, saved=saved, columns=columns, **fixed)

    def __post_init__(self) -> None:
        for role, choice in self.columns.items():
            is_flag = isinstance(choice, bool) and (
                choice or role not in ("rating", "time", "basket")
            )
            if is_flag or not isinstance(choice, str | Integral):
                raise InvalidConfig(
                    f"{argument(role + '_column')} must be a name or a position, not {choice!r}."
                )
        for name in ("skip_missing", "skip_returns", "header", "quoting"):
            if getattr(self, name) is not None:
                object.__setattr__(self, name, flag(name, getattr(self, name)))
        one_of("format", self.format, FORMATS)
        one_of("decimal", self.decimal or ".", (".", ","))
        whole_number("skip_rows", self.skip_rows or 0, 0)
        if self.rule.event_values is not None and self.columns.get("rating", False) is not False:
            raise InvalidConfig(
                f"{argument('event_values')} gives the ratings, so leave out "
                f"{argument('rating_column')}."
            )
        if self.format in ("lists", "baskets") and self.names_columns:
            raise InvalidConfig(
                f"{argument('format', self.format)} has no columns to choose. Leave out one of the "
                "two."
            )
        text = "," if self.separator is None else self.separator
        if not isinstance(text, str) or not text or set(text) & set('"\r\n'):
            raise InvalidConfig(
                f"{argument('separator')} must be text without quotes or line ends, not {text!r}."
            )
        if self.time_format not in (None, *DATE_ORDERS) and "%" not in str(self.time_format):
            raise InvalidConfig(
                f"{argument('time_format')} must be 'dmy', 'mdy', 'ymd' or a pattern such as "
                f"'%d.%m.%Y %H:%M', not {self.time_format!r}."
            )
        try:
            io.TextIOWrapper(io.BytesIO(), self.encoding or "utf-8")
        except (LookupError, TypeError):
            raise InvalidConfig(
                f"{argument('encoding', self.encoding)} is unknown. Usual ones are utf-8, cp1252 "
                "and utf-16."
            ) from None

    def name_of(self, role: str) -> str | None:
        """The name that was chosen for a role's column, or else the saved one."""
        choice = self.columns.get(role, self.saved.get(f"{role}_column"))
        return choice if isinstance(choice, str) else None

    @property
    def names_columns(self) -> bool:
        return any(choice is not False for choice in self.columns.values())
