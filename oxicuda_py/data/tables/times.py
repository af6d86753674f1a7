"""Times, as Unix numbers or as people write dates. All become microseconds in UTC."""

import warnings
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from pandas.tseries.api import guess_datetime_format

from oxicuda_py.data.events import Times
from oxicuda_py.data.tables.cells import BadCell, by_distinct, is_text, matches, shown
from oxicuda_py.data.tables.options import DATE_ORDERS
from oxicuda_py.data.tables.ratings import parse_numbers
from oxicuda_py.data.tables.samples import SPREADSHEET_DAYS
from oxicuda_py.errors import InvalidConfig, InvalidData, argument

TIME = np.dtype("datetime64[us]")

_REMEDY = (
    f"Mend the row, give the pattern with {argument('time_format')}, or pass "
    f"{argument('time_column', False)}."
)
# A Unix time's unit shows in its size: 1e11 is the year 5138 in seconds, and 1973 in milliseconds.
_MICROSECONDS_FROM_SIZE = ((1e11, 1e3), (1e14, 1.0), (1e17, 1e-3))
_DIGIT_DATES = {
    "%Y%m%d": (19_000_101, 21_001_231),
    "%Y%m%d%H": (1.99e9, 2.101e9),
    "%Y%m%d%H%M": (1.9e11, 2.101e11),
    "%Y%m%d%H%M%S": (1.9e13, 2.101e13),
}
# Times before this are a count of steps or of seconds, and no dates.
_EARLIEST_DATE = np.datetime64(10**8, "s")
_SPREADSHEET_DAY_OF_1970 = 25_569
_LATEST_DAY = 2_958_465  # in the year 9999
_YEAR_LAST = r"^(?P<a>\d\d?)[-/.] ?(?P<b>\d\d?)[-/.] ?(?P<c>\d{4}|\d\d?)(?P<rest>\D.*|)$"
_HAS_YEAR_FIRST_OR_MONTH_NAME = (
    r"(?i)\d{4}[-/.]?\d\d?[-/.]?\d.*|\d{4}-\d\d|"
    r".*(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec).*\d{4}.*|"
    r".*\d{4}.*(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec).*|\d\d?[- ][a-z]{3}[- ]\d\d\b.*"
)
# The offset says all. Go, Java and JavaScript add the zone's name to it.
_OFFSET_AND_ZONE = (
    r"(:\d\d(?:\.\d+)?) ?(?:GMT|UTC)?([-+]\d\d:?\d\d)(?: [-+A-Z][\w/]+| ?[(\[].*[)\]])$"
)
_MAX_SPELLINGS = 12
_MAX_IRREGULAR = 20_000


def parse_times(column: pa.ChunkedArray, time_format: str | None) -> Times:
    kind = column.type
    if pa.types.is_timestamp(kind) or pa.types.is_date(kind):
        times = column.cast(pa.timestamp("us"), safe=False).to_numpy()
    elif time_format not in (None, *DATE_ORDERS):
        times = _by_pattern(column, str(time_format))
    elif is_text(column):
        times = _from_text(column, time_format)
    elif pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind):
        times = _from_numbers(column.cast(pa.float64(), safe=False).to_numpy())
    else:
        raise InvalidData(
            f"The times are {kind}, not dates or numbers. Pass {argument('time_column', False)}."
        )
    if np.isnat(times).any():
        row = np.isnat(times).argmax()
        raise BadCell(
            row, f"the time is {shown(column, row)}, and must be a date or a Unix time. {_REMEDY}"
        )
    return times


def parse_moment(name: str, value: Any, times: Times, are_days: bool) -> np.datetime64:
    """One time given as an argument. A number is on the scale of the log that has these times."""
    text = pa.array([str(value)])
    try:
        number = parse_numbers(text, ".")
        is_count = len(times) and times[0] < _EARLIEST_DATE
        if are_days and not is_count and abs(number[0]) < _LATEST_DAY:
            return _from_unix(_seconds_of_days(number))[0]
        if (is_count or abs(number[0]) <= SPREADSHEET_DAYS[1]) and not np.isnat(
            moment := _from_unix(number)[0]
        ):
            return moment
        return parse_times(pa.chunked_array([text]), None)[0]
    except BadCell:
        raise InvalidConfig(
            f"{name} must be a Unix time or a date such as '2024-01-31', not {value!r}."
        ) from None


def _from_numbers(numbers: NDArray[Any]) -> Times:
    lowest, highest = numbers.min(), numbers.max()
    if SPREADSHEET_DAYS[0] <= lowest and highest <= SPREADSHEET_DAYS[1]:
        return _from_unix(_seconds_of_days(numbers))
    spans = _DIGIT_DATES.values()
    if all(any(first <= end <= last for first, last in spans) for end in (lowest, highest)):
        dates = np.full(len(numbers), "NaT", TIME)
        for pattern, (first, last) in _DIGIT_DATES.items():
            rows = (first <= numbers) & (numbers <= last)
            dates[rows] = _by_pattern(pa.chunked_array([numbers[rows].astype(np.int64)]), pattern)
        if np.isnat(dates).mean() < 0.5:
            return dates
    return _from_unix(numbers)


def _seconds_of_days(days: NDArray[Any]) -> NDArray[Any]:
    return np.rint((days - _SPREADSHEET_DAY_OF_1970) * 86_400)


def _from_unix(numbers: NDArray[Any]) -> Times:
    largest = max(numbers.max(), -numbers.min())
    microseconds = numbers * 1e6
    for size, factor in _MICROSECONDS_FROM_SIZE:
        if not largest < size:
            np.multiply(numbers, factor, out=microseconds, where=np.abs(numbers) >= size)
    unreadable = ~((microseconds < 2.5e17) & (microseconds > -6e16))
    microseconds[unreadable] = 0
    times = np.rint(microseconds, out=microseconds).astype(np.int64).view(TIME)
    times[unreadable] = np.datetime64("NaT", "us")
    return times


def _by_pattern(column: pa.ChunkedArray, pattern: str) -> Times:
    try:
        return by_distinct(
            column,
            lambda cells: _to_datetime(pc.utf8_trim_whitespace(cells.cast(pa.string())), pattern),
        )
    except ValueError as error:
        raise InvalidConfig(
            f"{argument('time_format', pattern)} is not a valid pattern: {error}."
        ) from None


def _from_text(column: pa.ChunkedArray, order: str | None) -> Times:
    for kind in (pa.float64(), pa.timestamp("us"), pa.timestamp("us", "UTC")):
        with suppress(pa.ArrowInvalid):
            column.slice(0, 100).cast(kind)  # a cast that fails would still go through every cell
            values = column.cast(kind).to_numpy()
            return values if values.dtype == TIME else _from_numbers(values)
    return by_distinct(column, lambda cells: _from_spellings(cells, order))


def _from_spellings(cells: pa.Array, order: str | None) -> Times:
    text = pc.utf8_trim_whitespace(cells).fill_null("")
    numbers = parse_numbers(text, "," if matches(text, r"\d{4,},\d+").any() else ".")
    is_number = ~np.isnan(numbers)
    times = _from_dates(_year_first(text, order))
    if is_number.mean() > 0.5:
        times[is_number] = _from_numbers(numbers[is_number])
    return times


def _year_first(text: pa.Array, order: str | None) -> pa.Array:
    """Rewrite dates such as 31/01/2024, in the one order of fields that suits them all."""
    parts = pc.extract_regex(text, _YEAR_LAST)
    rows = np.flatnonzero(parts.is_valid().to_numpy(zero_copy_only=False))
    if not len(rows):
        return text
    *digits, rest = parts.drop_null().flatten()
    fields = np.array([field.cast(pa.int32()).to_numpy() for field in digits])
    readings = {name: fields[[name.index(unit) for unit in "ymd"]] for name in DATE_ORDERS}
    n_valid = {
        name: ((m <= 12) & (d <= 31) & (m * d > 0)).sum() for name, (_, m, d) in readings.items()
    }
    best = [name for name in DATE_ORDERS if n_valid[name] == max(n_valid.values())]
    if order is None:
        order = best[0]
        for other in best[1:] if n_valid[order] == len(rows) else ():
            if (differs := (readings[order] != readings[other]).any(axis=0)).any():
                row = rows[differs.argmax()]
                choices = " or ".join(argument("time_format", name) for name in best)
                raise BadCell(
                    row,
                    f"the date {shown(text, row)} can be read in more than one order, and no other "
                    f"row decides. Pass {choices}.",
                )
    year, month, day = readings[order]
    year = year + np.select([year < 69, year < 100], [2000, 1900], 0)
    padded = [pc.utf8_lpad(pa.array(part).cast(text.type), 2, "0") for part in (year, month, day)]
    dash, nothing = pa.scalar("-", text.type), pa.scalar("", text.type)
    dates = pc.binary_join_element_wise(*padded, dash)
    rest = pc.replace_substring_regex(rest, "^,", "")
    return pc.replace_with_mask(
        text, parts.is_valid(), pc.binary_join_element_wise(dates, rest, nothing)
    )


def _from_dates(text: pa.Array) -> Times:
    """Parses one spelling at a time, since pandas is fast only when it is given the pattern."""
    text = pc.replace_substring_regex(text, r"(?:\s|\pZ)+", " ")
    text = pc.replace_substring_regex(text, _OFFSET_AND_ZONE, r"\1 \2")
    text = pc.replace_substring_regex(text, r" ?(?:UTC|GMT)$", "Z")
    times = np.full(len(text), "NaT", TIME)
    # "GMT+2" means the opposite to dateutil, and a time of day alone would get today's date.
    is_date = matches(text, _HAS_YEAR_FIRST_OR_MONTH_NAME) & ~matches(text, ".*(UTC|GMT)[-+].*")
    pending = np.flatnonzero(is_date)
    pattern = "ISO8601"
    for attempt in range(_MAX_SPELLINGS):
        times[pending] = _to_datetime(text.take(pending), pattern)
        pending = pending[np.isnat(times[pending])]
        if not len(pending):
            return times
        pattern = _guess_pattern(text[pending[attempt * len(pending) // _MAX_SPELLINGS]].as_py())
    # dateutil would swap the day and the month of 2024-13-01 to make it valid.
    pending = pending[~matches(text.take(pending), r"\d{4}[-/.](1[3-9]|[2-9]\d).*")]
    pending = pending[:_MAX_IRREGULAR]
    times[pending] = _to_datetime(text.take(pending), "mixed")
    return times


def _guess_pattern(example: str) -> str:
    with warnings.catch_warnings(action="ignore"):
        pattern = guess_datetime_format(example[:100]) or "ISO8601"
    if pattern == "ISO8601":
        parse = partial(pd.to_datetime, example, errors="coerce")
        return next((other for other in _UNGUESSED if parse(format=other) is not pd.NaT), pattern)
    return "ISO8601" if pattern[:2] == "%Y" and pattern[3:5] == "%d" else pattern


# Spreadsheets' spellings for which pandas finds no pattern.
_UNGUESSED = [
    date + clock
    for date in ("%Y-%m-%d", "%d-%b-%y", "%d-%b-%Y", "%d %b %Y", "%b %d, %Y", "%B %d, %Y")
    for clock in ("", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p")
]


def _to_datetime(text: pa.Array, pattern: str) -> Times:
    cells = text.to_numpy(zero_copy_only=False)
    with warnings.catch_warnings(action="ignore"):
        parsed = pd.to_datetime(cells, format=pattern, errors="coerce", utc=True)
    return parsed.tz_localize(None).to_numpy().astype(TIME)
