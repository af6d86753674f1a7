"""Times as people write them. All become microseconds in UTC."""

import re
import warnings
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pandas.tseries.api import guess_datetime_format

from oxicuda_py.data.events import Times
from oxicuda_py.data.moments import TIME, times_of_numbers, to_utc
from oxicuda_py.errors import InvalidConfig, argument
from oxicuda_py.io.cells import (
    BadCell,
    as_text,
    by_distinct,
    is_text,
    matches,
    parse_numbers,
    shown,
)
from oxicuda_py.io.options import DATE_ORDERS

_YEAR_LAST = r"^(?P<a>\d\d?)[-/.] ?(?P<b>\d\d?)[-/.] ?(?P<c>\d{4}|\d\d?)(?P<rest>\D.*|)$"
_MONTH = "(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)"
_HAS_YEAR_FIRST_OR_MONTH_NAME = (
    rf"(?i)\d{{4}}[-/.]?\d\d?[-/.]?\d.*|\d{{4}}-\d\d|.*{_MONTH}.*\d{{4}}.*|.*\d{{4}}.*{_MONTH}.*|"
    r"\d\d?[- ][a-z]{3}[- ]\d\d\b.*"
)
# The offset says all. Go, Java and JavaScript add the zone's name to it.
_OFFSET_AND_ZONE = (
    r"(:\d\d(?:\.\d+)?) ?(?:GMT|UTC)?([-+]\d\d:?\d\d)(?: [-+A-Z][\w/]+| ?[(\[].*[)\]])$"
)
# Spreadsheets' spellings for which pandas finds no pattern.
_UNGUESSED = [
    date + clock
    for date in ("%Y-%m-%d", "%d-%b-%y", "%d-%b-%Y", "%d %b %Y", "%b %d, %Y", "%B %d, %Y")
    for clock in ("", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p")
]
_MAX_SPELLINGS = 12
_MAX_IRREGULAR = 20_000


def parse_times(column: pa.ChunkedArray, time_format: str | None) -> Times:
    kind = column.type
    if pa.types.is_timestamp(kind) or pa.types.is_date(kind):
        times = column.cast(pa.timestamp("us"), safe=False).to_numpy()
    elif time_format is not None and time_format not in DATE_ORDERS:
        times = by_distinct(as_text(column), lambda cells: _by_pattern(cells, time_format))
    elif pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind):
        times = times_of_numbers(column.cast(pa.float64(), safe=False).to_numpy())
    else:
        times = _from_text(column if is_text(column) else as_text(column), time_format)
    if (unread := np.isnat(times)).any():
        raise BadCell(
            unread.argmax(),
            f"the time is {shown(column, unread.argmax())}, and must be a date or a Unix time. "
            f"Mend the row, give the pattern with {argument('time_format')}, or pass "
            f"{argument('time_column', False)}.",
        )
    return times


def parse_clocks(column: pa.ChunkedArray) -> Times:
    """Times of day, as the time since midnight. An empty one is midnight."""

    def since_midnight(cells: pa.Array) -> Times:
        text = pc.replace_substring_regex(cells.fill_null(""), r"^\s*(.*)$", r"1970-01-01 \1")
        if (unread := np.isnat(times := _from_dates(pc.utf8_trim_whitespace(text)))).any():
            complaint = f"the time of day is {shown(cells, unread.argmax())}. Write it as 17:15."
            raise BadCell(unread.argmax(), complaint)
        return times.view("timedelta64[us]")

    return by_distinct(as_text(column), since_midnight)


def _by_pattern(cells: pa.Array, pattern: str) -> Times:
    if not re.search("%[YyGcx]", pattern):
        raise InvalidConfig(
            f"{argument('time_format', pattern)} has no date with a year, so every event would be "
            f"in 1900. Leave it out, or choose the column of dates with {argument('time_column')}."
        )
    try:
        return _to_times(pc.utf8_trim_whitespace(cells), pattern)
    except ValueError as error:
        raise InvalidConfig(
            f"{argument('time_format', pattern)} is not a valid pattern: {error}."
        ) from None


def _from_text(column: pa.ChunkedArray, order: str | None) -> Times:
    for kind in (pa.int64(), pa.float64(), pa.timestamp("us"), pa.timestamp("us", "UTC")):
        with suppress(pa.ArrowInvalid):
            column.slice(0, 100).cast(kind)  # A cast that fails would still go through every cell.
            values = column.cast(kind).to_numpy()
            return values if values.dtype == TIME else times_of_numbers(np.asarray(values, float))
    return by_distinct(column, lambda cells: _from_spellings(cells, order))


def _from_spellings(cells: pa.Array, order: str | None) -> Times:
    text = pc.utf8_trim_whitespace(cells).fill_null("")
    numbers = parse_numbers(text, "," if matches(text, r"\d{4,},\d+").any() else ".")
    times = _from_dates(_year_first(text, order))
    if (is_number := ~np.isnan(numbers)).mean() > 0.5:
        times[is_number] = times_of_numbers(numbers[is_number])
    return times


def _year_first(text: pa.Array, order: str | None) -> pa.Array:
    """Rewrite dates such as 31/01/2024, in the one order of fields that suits them all."""
    parts = pc.extract_regex(text, _YEAR_LAST)
    if not len(rows := np.flatnonzero(parts.is_valid().to_numpy(zero_copy_only=False))):
        return text
    *digits, rest = parts.drop_null().flatten()
    fields = np.array([field.cast(pa.int32()).to_numpy() for field in digits])
    readings = {name: fields[[name.index(unit) for unit in "ymd"]] for name in DATE_ORDERS}
    n_valid = {n: ((m <= 12) & (d <= 31) & (m * d > 0)).sum() for n, (_, m, d) in readings.items()}
    best = [order] if order else [n for n in DATE_ORDERS if n_valid[n] == max(n_valid.values())]
    for other in best[1:] if n_valid[best[0]] == len(rows) else ():
        if (differs := (readings[best[0]] != readings[other]).any(axis=0)).any():
            row = rows[differs.argmax()]
            raise BadCell(
                row,
                f"the date {shown(text, row)} can be read in more than one order, and no other "
                f"row decides. Pass {' or '.join(argument('time_format', n) for n in best)}.",
            )
    year, month, day = readings[best[0]]
    year = year + np.select([year < 69, year < 100], [2000, 1900], 0)
    padded = [pc.utf8_lpad(pa.array(part).cast(text.type), 2, "0") for part in (year, month, day)]
    dates = pc.binary_join_element_wise(*padded, pa.scalar("-", text.type))
    rest = pc.replace_substring_regex(rest, "^,", "")
    whole = pc.binary_join_element_wise(dates, rest, pa.scalar("", text.type))
    return pc.replace_with_mask(text, parts.is_valid(), whole)


def _from_dates(text: pa.Array) -> Times:
    """Parses one spelling at a time, since pandas is fast only when it is given the pattern."""
    text = pc.replace_substring_regex(text, r"(?:\s|\pZ)+", " ")
    text = pc.replace_substring_regex(text, _OFFSET_AND_ZONE, r"\1 \2")
    text = pc.replace_substring_regex(text, r" ?(?:UTC|GMT)$", "Z")
    times = np.full(len(text), "NaT", TIME)
    # "GMT+2" means the opposite to dateutil, and a time of day alone would get today's date.
    is_date = matches(text, _HAS_YEAR_FIRST_OR_MONTH_NAME) & ~matches(text, ".*(UTC|GMT)[-+].*")
    pending, pattern = np.flatnonzero(is_date), "ISO8601"
    for attempt in range(_MAX_SPELLINGS):
        times[pending] = _to_times(text.take(pending), pattern)
        if not len(pending := pending[np.isnat(times[pending])]):
            return times
        pattern = _guess_pattern(text[pending[attempt * len(pending) // _MAX_SPELLINGS]].as_py())
    # dateutil would swap the day and the month of 2024-13-01 to make it valid.
    pending = pending[~matches(text.take(pending), r"\d{4}[-/.](1[3-9]|[2-9]\d).*")]
    times[pending[:_MAX_IRREGULAR]] = _to_times(text.take(pending[:_MAX_IRREGULAR]), "mixed")
    return times


def _guess_pattern(example: str) -> str:
    with warnings.catch_warnings(action="ignore"):
        pattern = guess_datetime_format(example[:100])
    if pattern is None:
        fitting = (each for each in _UNGUESSED if not np.isnat(to_utc([example], format=each)[0]))
        return next(fitting, "ISO8601")
    return "ISO8601" if pattern[:2] == "%Y" and pattern[3:5] == "%d" else pattern


def _to_times(text: pa.Array, pattern: str) -> Times:
    """Rows with an offset are parsed apart, since pandas 2 carries it over to those without."""
    times, cells = np.empty(len(text), TIME), text.to_numpy(zero_copy_only=False)
    has_offset = matches(text, r".*\d[T ]\d.*[-+]\d.*")
    for rows in (has_offset, ~has_offset):
        times[rows] = to_utc(cells[rows], format=pattern)
    return times
