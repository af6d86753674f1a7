"""Which column holds the users, the items, the ratings and the times."""

import re
import unicodedata
from collections.abc import Sequence
from statistics import median

from oxicuda_py.data.tables.options import ROLES, Options
from oxicuda_py.errors import InvalidData

_USERS = "user|customer|visitor|member|reviewer|account|client|buyer|listener|reader|person|profile"
_ITEMS = (
    "item|movie|film|product|book|song|track|article|business|anime|game|video|content|recipe|"
    "place|venue|location|poi|course|app|news|post|show|beer|joke|hotel|restaurant"
)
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
        f"({_ITEMS}){_ID}|isbn(10|13)?|asin|sku|stockcode",
        f"{_ITEMS}|parentasin|i",
        f"({_ITEMS})(name|title)|title|(artist|album)({_ID}|name)?",
    ),
    "rating": (
        "ratings?",
        f"({_USERS}|{_ITEMS}|star|review)(rating|score)|stars|overall",
        "score|weight|value|(play|listen|view|click|purchase)?counts?|plays|listens|views|clicks|"
        "quantity|qty|label|rate|r",
    ),
    "time": (
        "(unix|event)?timestamp(ms|s|utc)?|ts|datetime|unix(review)?time|epoch",
        "(event|review|rating|order|invoice|purchase)?(time|date)|(created|rated)(at|on)?|tdat|t",
    ),
}
_NUMBER = re.compile(r"[-+−]?([\d.,]*\d\.?(e[-+]?\d+)?|nan|inf|infinity)", re.IGNORECASE)
_DATE = re.compile(
    r"\d{1,4}([-/.]) ?\d\d?\1 ?\d{1,4}(\D.*)?|\d{8}T\d{4}.*|"
    r"(?=.*\d\d).{0,16}\b(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\b.{2,30}",
    re.IGNORECASE,
)
# Below Unix times since 1970-05 and dates such as 20240131, and above any usual play count.
_SMALLEST_TIME = 1e7
SPREADSHEET_DAYS = (30_000, 60_000)  # 1982 to 2064
_COLUMNS_SHOWN = 12

Cells = Sequence[str]


def simplified(name: str) -> str:
    """The name without case, punctuation, RecBole's type or a unit in brackets."""
    name = unicodedata.normalize("NFKC", name[:200]).casefold()
    return re.sub(r":(token|float)\w*\s*$|\(.*\)|[\W_]", "", name)


def usual_columns(names: Cells, role: str) -> list[int]:
    """The columns with the most usual name for this role."""
    simple = [simplified(name) for name in names]
    for pattern in _USUAL_NAMES[role]:
        if found := [column for column, name in enumerate(simple) if re.fullmatch(pattern, name)]:
            return found
    return []


def is_number(cell: str) -> bool:
    return len(cell) < 64 and bool(_NUMBER.fullmatch(cell))


def kind_of(cells: Cells) -> str:
    """What most of a column's first cells are: "number", "time", "text" or "empty"."""
    filled = [cell for cell in cells if cell]
    if not filled:
        return "empty"
    if 2 * sum(bool(_DATE.fullmatch(cell[:64])) for cell in filled) > len(filled):
        return "time"
    if 2 * sum(map(is_number, filled)) < len(filled):
        return "text"
    return "time" if median(_whole_parts(filled) or [0]) >= _SMALLEST_TIME else "number"


def _whole_parts(cells: Cells) -> list[float]:
    pattern = r"\d{1,3}(,\d{3}){2,}|\d+(\.\d*)?([eE]\+?\d+)?"
    matches = (re.match(pattern, cell[:64]) for cell in cells)
    return [float(match[0].replace(",", "")) for match in matches if match]


def choose_columns(
    names: Cells | None, sample: Sequence[Cells], options: Options
) -> dict[str, int]:
    """Each role's position, given the header, if any, and the first cells of each column."""
    if names is not None and list(names) == [str(column) for column in range(len(names))]:
        names = None  # what pandas calls columns that have no names
    listing = _listing(names, sample)
    columns = {
        role: _find_chosen(role, choice, names, len(sample), listing)
        for role, choice in options.chosen.items()
        if choice is not False
    }
    if len(set(columns.values())) < len(columns):
        raise InvalidData(f"One column was chosen for two roles. {listing}")
    open_roles = [role for role in ROLES if role not in options.chosen]
    if names is None:
        _assign_by_position(columns, open_roles, sample, options, listing)
    else:
        _assign_by_name(columns, open_roles, names, listing)
        if "rating" in open_roles and "rating" not in columns and options.needs_ratings:
            _refuse_possible_ratings(columns, names, sample)
    return columns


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
        for spell in (str, simplified):
            found = [n for n, name in enumerate(names or ()) if spell(name) == spell(choice)]
            if len(found) == 1:
                return found[0]
    elif 0 <= choice < width:
        return int(choice)
    raise InvalidData(f"{role}_column={choice!r} does not name exactly one column. {listing}")


def _assign_by_name(columns: dict[str, int], roles: list[str], names: Cells, listing: str) -> None:
    for role in roles:
        free = ["" if column in columns.values() else name for column, name in enumerate(names)]
        found = usual_columns(free, role)
        if len(found) == 1:
            columns[role] = found[0]
        elif found:
            choices = " or ".join(_choice(role, names, column) for column in found[:4])
            raise InvalidData(f"Several columns could be the {role}. {listing} Pass {choices}.")
    if missing := [role for role in ("user", "item") if role not in columns]:
        raise InvalidData(
            f"No column has a usual name for the {' or the '.join(missing)}. {listing} "
            f"Choose with {' and '.join(f'{role}_column' for role in missing)}, "
            "or pass header=False if the first row is data."
        )


def _choice(role: str, names: Cells, column: int) -> str:
    return f"{role}_column={names[column] if names.count(names[column]) == 1 else column!r}"


def _refuse_possible_ratings(
    columns: dict[str, int], names: Cells, sample: Sequence[Cells]
) -> None:
    for column, name in enumerate(names):
        is_key = re.fullmatch(rf"(unnamed\d*|indexlevel\d+|row|rank|.*{_ID})?", simplified(name))
        if column not in columns.values() and not is_key and kind_of(sample[column]) == "number":
            raise InvalidData(
                f"No column has a usual name for the rating, but {name[:40]!r} holds numbers. Pass "
                f"{_choice('rating', names, column)} to use them, or rating_column=False."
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
    kinds = {column: kind_of(sample[column]) for column in free}
    numbers, times, texts = (
        [column for column in free if kinds[column] == kind] for kind in ("number", "time", "text")
    )
    if "time" in roles and len(times) == 1:
        columns["time"] = times[0]
    if "rating" not in roles:
        return
    if len(numbers) == 1 and not texts and not _may_be_days(sample[numbers[0]]):
        columns["rating"] = numbers[0]
    elif (numbers or texts) and (options.needs_ratings or not options.names_columns):
        raise InvalidData(
            f"It is unclear which column is the rating. {listing} Choose with rating_column and "
            "time_column, or pass rating_column=False. If a line holds a user and then all their "
            "items, pass format='lists'."
        )


def _may_be_days(cells: Cells) -> bool:
    """Whether these could be dates as a spreadsheet counts them, in days since 1900."""
    numbers = _whole_parts(cells)
    earliest, latest = SPREADSHEET_DAYS
    return len(numbers) > 1 and earliest <= min(numbers) and max(numbers) <= latest
