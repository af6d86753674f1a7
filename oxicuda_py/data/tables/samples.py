"""What the first cells of a column look like: numbers, times or text."""

import re
from collections.abc import Sequence
from statistics import median

from oxicuda_py.errors import argument

_NUMBER = re.compile(r"[-+−]?([\d.,]*\d\.?(e[-+]?\d+)?|nan|inf|infinity)", re.IGNORECASE)
_DATE = re.compile(
    r"\d{1,4}([-/.]) ?\d\d?\1 ?\d{1,4}(\D.*)?|\d{8}T\d{4}.*|"
    r"(?=.*\d\d).{0,16}\b(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\b.{2,40}",
    re.IGNORECASE,
)
# Below Unix times since 1970-05 and dates such as 20240131, and above any usual play count.
_SMALLEST_TIME = 1e7
SPREADSHEET_DAYS = (30_000, 60_000)  # 1982 to 2064
# Seconds to nanoseconds from 1995 to 2033, or a date such as 20240131.
_RECENT_NUMBER = re.compile(
    r"([89]\d{8}|1\d{9})(\d{3}){0,3}(\.\d+)?|(199|20[0-3])\d(0[1-9]|1[0-2])[0-3]\d(\d{4}|\d{6})?"
)
_YEAR_OR_CLOCK = re.compile(r"(?<!\d)(19|20)\d\d(?!\d)|\d:\d\d|^\d{8}T|^\d\d?([/.])\d\d?\2\d\d$")

Cells = Sequence[str]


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
    return "time" if median(whole_parts(filled) or [0]) >= _SMALLEST_TIME else "number"


def whole_parts(cells: Cells) -> list[float]:
    pattern = r"\d{1,3}(,\d{3}){2,}|\d+(\.\d*)?([eE]\+?\d+)?"
    matches = (re.match(pattern, cell[:64]) for cell in cells)
    return [float(match[0].replace(",", "")) for match in matches if match]


def surely_times(cells: Cells) -> bool:
    """Whether most cells are dates with a year or a clock, or all are Unix times of our day."""
    filled = [cell[:64] for cell in cells if cell]
    if kind_of(filled) != "time":
        return False
    if all(map(is_number, filled)):
        return all(map(_RECENT_NUMBER.fullmatch, filled))
    return 2 * sum(bool(_YEAR_OR_CLOCK.search(cell)) for cell in filled) > len(filled)


def holds_values(items: Cells, cells: Cells) -> bool:
    """Whether `cells` are ratings or times, and clearly not more of `items`."""
    kind = kind_of(cells)
    if kind == "text":
        return False
    has_fractions = any(re.search(r"\d[.,]\d", cell) for cell in cells)
    is_repetitive = len(cells) >= len(items) / 2 and 4 * len(set(cells)) <= len(set(items))
    return kind != kind_of(items) or has_fractions or is_repetitive


def hint_of_lists(after_user: Sequence[Cells]) -> str:
    """The remedy for lines of items, unless following it would turn ratings or times into items."""
    items, *further = [column for column in after_user if any(column)] or [()]
    unlike = (
        holds_values(items, c) or kind_of(c) != kind_of(items) or _are_stars(c) > _are_stars(items)
        for c in further
    )
    if surely_times(items) or any(unlike):
        return ""
    return f" If a line holds a user and then all their items, pass {argument('format', 'lists')}."


def _are_stars(cells: Cells) -> bool:
    return all(re.fullmatch("[0-5]?", cell) for cell in cells)


def may_be_days(cells: Cells) -> bool:
    """Whether these could be dates as a spreadsheet counts them, in days since 1900."""
    numbers = whole_parts(cells)
    earliest, latest = SPREADSHEET_DAYS
    return len(numbers) > 1 and earliest <= min(numbers) and max(numbers) <= latest
