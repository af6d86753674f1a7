"""The options that say how a source is laid out."""

import io
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from numbers import Integral
from typing import Any

from oxicuda_py.checks import flag, one_of, whole_number
from oxicuda_py.data.rule import PAIRS_ONLY, ValueRule
from oxicuda_py.errors import InvalidConfig, argument

ROLES = ("user", "item", "rating", "time", "event")
FORMATS = ("auto", "table", "lists")
DATE_ORDERS = ("dmy", "mdy", "ymd")
IF_QUANTITIES = "if the ratings are quantities"  # a value of skip_returns

ColumnChoice = str | int | bool | None
Recipe = Mapping[str, Any]  # the options with which another table was read, by name


@dataclass(frozen=True, kw_only=True)
class Options:
    """See `read_interactions`. The `recipe` holds only where it suits this table."""

    user_column: ColumnChoice = None
    item_column: ColumnChoice = None
    rating_column: ColumnChoice = None
    time_column: ColumnChoice = None
    skip_missing: bool = False
    skip_returns: bool | str | None = None
    format: str = "auto"
    separator: str | None = None
    header: bool | None = None
    skip_rows: int = 0
    quoting: bool = True
    decimal: str | None = None
    time_format: str | None = None
    encoding: str = "utf-8"
    rule: ValueRule = field(default_factory=ValueRule)
    recipe: Recipe = field(default_factory=dict)
    needs_kinds: bool = True  # False where a table may lack the column for the rule's kinds

    def __post_init__(self) -> None:
        for role, choice in self.chosen.items():
            is_flag = isinstance(choice, bool) and (choice or role not in ("rating", "time"))
            if is_flag or not isinstance(choice, str | Integral):
                raise InvalidConfig(
                    f"{argument(role + '_column')} must be a name or a position, not {choice!r}."
                )
        for name in ("skip_missing", "skip_returns", "header", "quoting"):
            if getattr(self, name) not in (None, 0, 1, IF_QUANTITIES):
                flag(name, getattr(self, name))
        one_of("format", self.format, FORMATS)
        one_of("decimal", self.decimal or ".", (".", ","))
        whole_number("skip_rows", self.skip_rows, 0)
        if self.rule.event_values is not None and self.rating_column not in (None, False):
            raise InvalidConfig(
                f"{argument('event_values')} gives the ratings, so leave out "
                f"{argument('rating_column')}."
            )
        if self.format == "lists" and self.names_columns:
            raise InvalidConfig(
                f"{argument('format', 'lists')} has no columns to choose. Leave out one of the two."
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
            io.TextIOWrapper(io.BytesIO(), self.encoding)
        except (LookupError, TypeError):
            raise InvalidConfig(
                f"{argument('encoding', self.encoding)} is unknown. Usual ones are utf-8, cp1252 "
                "and utf-16."
            ) from None

    @classmethod
    def for_log(cls, rule: ValueRule, recipe: Recipe, **given: Any) -> "Options":
        """The rows that the recipe left out are left out of any log."""
        skipped = {
            name: recipe[name] for name in ("skip_missing", "skip_returns") if name in recipe
        }
        return cls(rule=rule, recipe=recipe, **skipped | given)

    @classmethod
    def for_pairs(cls, recipe: Recipe) -> "Options":
        """For pairs, lists, filters and titles, which need not be laid out as the log is."""
        recipe = {name: value for name, value in recipe.items() if name != "n_columns"}
        return cls(rule=PAIRS_ONLY, recipe=recipe, time_column=False, format="table")

    @property
    def unused(self) -> dict[str, Any]:
        """The options of the recipe that nothing here overrules."""
        return {
            name: value
            for name, value in self.recipe.items()
            if name in DEFAULTS and value != getattr(self, name) == DEFAULTS[name]
        }

    @property
    def open_roles(self) -> list[str]:
        """Those whose columns are still to be found. Kinds of event take the ratings' place."""
        unused = "event" if self.rule.event_values is None else "rating"
        return [role for role in ROLES if role not in self.chosen and role != unused]

    @property
    def chosen(self) -> dict[str, str | int | bool]:
        """The columns that the user chose, by role."""
        rating = False if self.rule.ignore_ratings else self.rating_column
        choices = self.user_column, self.item_column, rating, self.time_column
        by_role = zip(ROLES, (*choices, self.rule.event_column), strict=True)
        return {role: choice for role, choice in by_role if choice is not None}

    def name_of(self, role: str) -> str | None:
        """The name that was chosen for a role's column, or else the recipe's."""
        choice = self.chosen.get(role, self.recipe.get(f"{role}_column"))
        return choice if isinstance(choice, str) else None

    @property
    def names_columns(self) -> bool:
        return any(choice is not False for choice in self.chosen.values())


# Those that a recipe holds. What shapes the values is in the model's rule.
DEFAULTS = {each.name: each.default for each in fields(Options)[:-3]}
