"""Numbers as times, and the time that an argument means."""

import re
import warnings
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from oxicuda_py.data.events import Times
from oxicuda_py.errors import InvalidConfig

TIME = np.dtype("datetime64[us]")
SPREADSHEET_DAYS = (30_000, 60_000)  # 1982 to 2064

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


def may_be_days(numbers: Any) -> bool:
    """Whether these could be dates as a spreadsheet counts them, in days since 1900."""
    earliest, latest = SPREADSHEET_DAYS
    return bool(len(numbers) and earliest <= np.min(numbers) and np.max(numbers) <= latest)


def times_of_numbers(numbers: NDArray[Any]) -> Times:
    """From a spreadsheet's days, from digits such as 20240131, or else from Unix times."""
    ends, spans = (numbers.min(), numbers.max()), _DIGIT_DATES.values()
    if may_be_days(ends):
        return _from_days(numbers)
    if all(any(first <= end <= last for first, last in spans) for end in ends):
        codes, distinct = pd.factorize(numbers)
        dates = np.full(len(distinct), "NaT", TIME)
        for pattern, (first, last) in _DIGIT_DATES.items():
            which = (first <= distinct) & (distinct <= last)
            dates[which] = to_utc(distinct[which].astype(np.int64).astype(str), format=pattern)
        if np.isnat(dates := dates[codes]).mean() < 0.5:
            return dates
    return _from_unix(numbers)


def to_utc(texts: Any, **how: Any) -> Times:
    """NaT where pandas cannot read a text."""
    with warnings.catch_warnings(action="ignore"):
        parsed = pd.to_datetime(texts, errors="coerce", utc=True, **how)
    return parsed.tz_localize(None).to_numpy().astype(TIME)


def parse_moment(name: str, value: Any, times: Times, are_days: bool) -> np.datetime64:
    """One time given as an argument. A number is on the scale of the log that has these times."""
    text, readings = str(value).strip(), set()
    with suppress(ValueError):
        number, is_count = np.array([float(text)]), len(times) and times[0] < _EARLIEST_DATE
        if are_days and not is_count and abs(number[0]) < _LATEST_DAY:
            return _from_days(number)[0]
        is_unix = is_count or abs(number[0]) <= SPREADSHEET_DAYS[1]
        readings = set((_from_unix if is_unix else times_of_numbers)(number))
    if not readings and re.search(r"\d{4}", text):
        orders = (False,) if text[:4].isdigit() else (False, True)
        readings = {to_utc([text], dayfirst=is_day_first)[0] for is_day_first in orders}
    if len(readings) != 1 or np.isnat(moment := readings.pop()):
        raise InvalidConfig(
            f"{name} must be a Unix time or a date such as '2024-01-31', not {value!r}."
        )
    return moment


def _from_days(days: NDArray[Any]) -> Times:
    return _from_unix(np.rint((days - _SPREADSHEET_DAY_OF_1970) * 86_400))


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
