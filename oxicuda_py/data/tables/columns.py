"""Which column holds the users, the items, the ratings and the times."""

import math
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any

from oxicuda_py.data.tables.options import IF_QUANTITIES, Options
from oxicuda_py.data.tables.samples import (
    Cells,
    hint_of_lists,
    is_number,
    kind_of,
    may_be_days,
    surely_times,
    whole_parts,
)
from oxicuda_py.errors import InvalidData, argument

_USERS = "user|customer|visitor|member|reviewer|account|client|buyer|listener|reader|person|profile"
_GOODS = "item|movie|film|product|book|song|track|article|anime|game|video|recipe|course|beer|joke"
# These are the items of some logs. In others they say where or how an item was bought.
_SETTINGS = "business|place|venue|location|poi|hotel|restaurant|app|content|news|post|show"
_ITEMS = f"{_GOODS}|{_SETTINGS}"
_CODES = "isbn(10|13)?|asin|sku|stockcode"
_ID = "(id|idx|index|no|nr|num|number|key|code|uuid)"
# For each role, patterns of simplified names. The first pattern that matches a column decides.
_USUAL_NAMES = {
    "user": (
        f"user{_ID}|iduser|uid",
        "user",
        f"({_USERS}){_ID}",
        f"({_USERS})(name)?|users|u",
        f"(session|playlist|basket|order){_ID}?",
    ),
    "item": (
        f"item{_ID}|iditem|iid",
        "item",
        f"({_ITEMS}){_ID}|{_CODES}",
        f"{_ITEMS}|parentasin|i",
        f"({_ITEMS})(name|title)|title|(artist|album)({_ID}|name)?",
    ),
    "rating": (
        "ratings?",
        f"({_USERS}|{_ITEMS}|star|review)(rating|score)|stars|overall",
        "score|weight|value|(play|listen|view|click|purchase)?counts?|plays|listens|views|clicks|"
        "(lineitem)?quantity|qty|label|rate|r",
    ),
    "time": (
        "(unix|event)?timestamp(ms|s|utc)?|ts|datetime|unix(review)?time|epoch",
        "(event|review|rating|order|invoice|purchase)?(time|date)|(created|rated)(at|on)?|tdat|t",
    ),
    "event": (
        "(event|action|interaction|behaviou?r|activity)(type|kind|name)",
        "events?|action|interaction|behaviou?r|activity|kind|type",
    ),
}
_TOP_RATING = 10
_MAX_NAMES = 500
_COLUMNS_SHOWN = 12


@lru_cache(4 * _MAX_NAMES)
def simplified(name: str) -> str:
    """The name without case, punctuation, RecBole's type or a unit in brackets."""
    name = unicodedata.normalize("NFKC", name[:200]).casefold()
    return re.sub(r":(token|float)\w*\s*$|\(.*\)|[\W_]", "", name)


def usual_columns(names: Cells, role: str) -> list[int]:
    """The columns with the most usual name for this role."""
    return next(filter(None, (_matching(names, pattern) for pattern in _USUAL_NAMES[role])), [])


def _matching(names: Cells, pattern: str) -> list[int]:
    return [column for column, name in enumerate(names) if re.fullmatch(pattern, simplified(name))]


def names_role(cells: Cells, role: str) -> bool:
    """Whether a row that may be data has a usual name for this role. One letter is too little."""
    words = [cell for cell in cells[:_MAX_NAMES] if len(cell) > 1 and not cell.isdigit()]
    return bool(usual_columns(words, role))


def named_columns(names: Cells, name: str | None) -> list[int]:
    """The columns with exactly this name, or else with one that is spelled like it."""
    if name is None:
        return []
    exact = [column for column, other in enumerate(names) if other == name]
    return exact or [n for n, other in enumerate(names) if simplified(other) == simplified(name)]


def columns_of(names: Cells, role: str, options: Options) -> list[int]:
    """The columns with the name that the recipe has for this role, or else with a usual one."""
    return named_columns(names, options.name_of(role)) or usual_columns(names, role)


def has_column(cells: Cells, role: str, options: Options) -> bool:
    """Whether a row that may be data names the column for this role."""
    may_be_usual = not isinstance(options.chosen.get(role), str)
    return bool(named_columns(cells, options.name_of(role))) or (
        may_be_usual and names_role(cells, role)
    )


def item_id_columns(names: Cells, options: Options) -> list[int]:
    """The columns that could hold the ids in a table of items, from the likeliest."""
    found = named_columns(names, options.name_of("item"))
    for pattern in ("id", *_USUAL_NAMES["item"][:3], _GOODS):
        found += _matching(names, pattern)
    return list(dict.fromkeys([*found, 0, *usual_columns(names, "item")]))


def is_quantity(name: str) -> bool:
    return bool(_matching([name], ".*(quantit(y|ies)|qty|units)(ordered|sold)?|counts?|amount"))


def is_measure(name: str) -> bool:
    """Whether a column of this name holds numbers that are surely no ids."""
    is_usual = usual_columns([name], "rating") or _matching([name], ".*(price|stock|rank|year)")
    return bool(is_usual) or is_quantity(name)


def _with_recipe(names: Cells | None, width: int, options: Options) -> Options:
    """The options, with those of the recipe's columns that this table has."""
    choices = {role: options.unused.get(f"{role}_column") for role in options.open_roles}
    last = max((n for n in choices.values() if isinstance(n, int)), default=0)
    has_positions = last < width == options.recipe.get("n_columns", width)
    fitting: dict[str, Any] = {}
    for role, choice in choices.items():
        if isinstance(choice, str):
            fits = (
                len(named_columns(names or (), choice)) == 1
                and choice not in options.chosen.values()
            )
        else:
            is_unnamed = names is None or (
                role in ("user", "item") and not usual_columns(names, role)
            )
            fits = choice is False or (has_positions and is_unnamed)
        if fits and choice is not None:
            fitting[f"{role}_column"] = choice
    return replace(options, **fitting) if fitting else options


def choose_columns(
    names: Cells | None, sample: Sequence[Cells], options: Options
) -> dict[str, int]:
    """Each role's position, given the header, if any, and the first cells of each column."""
    if names is not None and list(names) == [str(column) for column in range(len(names))]:
        names = None  # what pandas calls columns that have no names
    options, listing = _with_recipe(names, len(sample), options), _listing(names, sample)
    has_kinds = options.needs_kinds or named_columns(names or (), str(options.rule.event_column))
    columns = {
        role: _find_chosen(role, choice, names, len(sample), listing)
        for role, choice in options.chosen.items()
        if choice is not False and (role != "event" or has_kinds)
    }
    if len(set(columns.values())) < len(columns):
        raise InvalidData(f"One column was chosen for two roles. {listing}")
    open_roles = options.open_roles
    if names is None:
        _assign_by_position(columns, open_roles, sample, options, listing)
    else:
        _assign_by_name(columns, open_roles, names, listing)
        if "rating" in open_roles and "rating" not in columns and options.rule.needs_ratings:
            _refuse_possible_ratings(columns, names, sample)
    if options.rule.event_values is not None and options.needs_kinds and "event" not in columns:
        raise InvalidData(
            f"No column holds the kinds of event that {argument('event_values')} is for. {listing} "
            f"Choose it with {argument('event_column')}."
        )
    return columns | _quantity(columns, names or (), options)


def _quantity(columns: dict[str, int], names: Cells, options: Options) -> dict[str, int]:
    """The column that tells returns from purchases, if they are to be left out."""
    found = [column for column, name in enumerate(names) if is_quantity(name)]
    rating = [columns["rating"]] if "rating" in columns else []
    usable = [column for column in rating if column in found]
    if options.skip_returns != IF_QUANTITIES:
        usable += found if len(found) == 1 else [] if found else rating
    return {"quantity": usable[0]} if usable and options.skip_returns else {}


def _listing(names: Cells | None, sample: Sequence[Cells]) -> str:
    labels = names if names is not None else [cells[0] if cells else "" for cells in sample]
    shown = ", ".join(f"{n}: {label[:40]!r}" for n, label in enumerate(labels[:_COLUMNS_SHOWN]))
    more = f" and {len(labels) - _COLUMNS_SHOWN:,} more" if len(labels) > _COLUMNS_SHOWN else ""
    return (
        f"The columns {'are' if names is not None else 'have no names, and start'} {shown}{more}."
    )


def _find_chosen(
    role: str, choice: str | int, names: Cells | None, width: int, listing: str
) -> int:
    if isinstance(choice, str):
        if len(found := named_columns(names or (), choice)) == 1:
            return found[0]
    elif 0 <= choice < width:
        return int(choice)
    raise InvalidData(
        f"{argument(role + '_column', choice)} does not name exactly one column. {listing}"
    )


def _assign_by_name(columns: dict[str, int], roles: list[str], names: Cells, listing: str) -> None:
    for role in roles:
        free = ["" if column in columns.values() else name for column, name in enumerate(names)]
        found = usual_columns(free, role)
        if role == "item" and found and _matching([names[found[0]]], f"({_SETTINGS}).*"):
            found += _matching(free, f".*({_GOODS}|{_CODES})({_ID}|name|title)?")
            found += [] if _matching([names[found[0]]], f".*{_ID}") else _matching(free, "title")
            found = list(dict.fromkeys(found))
        if len(found) == 1:
            columns[role] = found[0]
        elif found:
            choices = " or ".join(_choice(role, names, column) for column in found[:4])
            raise InvalidData(f"Several columns could be the {role}. {listing} Pass {choices}.")
    if missing := [role for role in ("user", "item") if role not in columns]:
        raise InvalidData(
            f"No column has a usual name for the {' or the '.join(missing)}. {listing} Choose with "
            f"{' and '.join(argument(role + '_column') for role in missing)}, or pass "
            f"{argument('header', False)} if the first row is data."
        )


def _choice(role: str, names: Cells, column: int) -> str:
    return argument(f"{role}_column", names[column] if names.count(names[column]) == 1 else column)


def _refuse_possible_ratings(
    columns: dict[str, int], names: Cells, sample: Sequence[Cells]
) -> None:
    for column, name in enumerate(names):
        is_key = re.fullmatch(rf"(unnamed\d*|indexlevel\d+|row|rank|.*{_ID})?", simplified(name))
        if column not in columns.values() and not is_key and kind_of(sample[column]) == "number":
            raise InvalidData(
                f"No column has a usual name for the rating, but {name[:40]!r} holds numbers. Pass "
                f"{_choice('rating', names, column)} to use them, or "
                f"{argument('rating_column', False)}."
            )


def _assign_by_position(
    columns: dict[str, int],
    roles: list[str],
    sample: Sequence[Cells],
    options: Options,
    listing: str,
) -> None:
    """The user, then the item, then a rating and a time in either order."""
    free = [column for column in range(len(sample)) if column not in columns.values()]
    for role in ("user", "item"):
        if role in roles:
            if not free:
                raise InvalidData(f"There is no column for the {role}. {listing}")
            columns[role] = free.pop(0)
            _refuse_times_as_ids(role, columns, sample, listing)
    kinds = {column: kind_of(sample[column]) for column in free}
    numbers, times, texts = (
        [column for column in free if kinds[column] == kind] for kind in ("number", "time", "text")
    )
    if "time" in roles and len(times) == 1:
        columns["time"] = times[0]
    if "event" in roles and len(texts or numbers) == 1:
        columns["event"] = (texts or numbers)[0]
    if "rating" not in roles:
        return
    if len(numbers) == 1 and not texts and not may_be_days(sample[numbers[0]]):
        columns["rating"] = numbers[0]
    elif (numbers or texts) and (options.rule.needs_ratings or not options.names_columns):
        raise InvalidData(
            f"It is unclear which column is the rating. {listing} Choose with "
            f"{argument('rating_column')} and {argument('time_column')}, or pass "
            f"{argument('rating_column', False)}.{hint_of_lists(sample[1:])}"
        )


def _refuse_times_as_ids(
    role: str, columns: dict[str, int], sample: Sequence[Cells], listing: str
) -> None:
    column = columns[role]
    cells, others = sample[column], [*sample[:column], *sample[column + 1 :]]
    if not surely_times(cells):
        return
    if is_number(next(filter(None, cells))):
        # Long numeric ids resemble Unix times. They are taken for ids where the file has another
        # column of times or no third column, or where they repeat and have ratings beside them.
        repeats = len(set(cells)) < 0.9 * len(cells)
        is_rated = len(sample) == 3 and max(whole_parts(sample[2]) or [math.inf]) <= _TOP_RATING
        if len(sample) < 3 or any(map(surely_times, others)) or (repeats and is_rated):
            return
    raise InvalidData(
        f"Column {column} would be the {role}, but it holds times. {listing} Pass "
        f"{argument('time_column', column)}, or {argument(role + '_column', column)} if they are "
        "ids."
    )
