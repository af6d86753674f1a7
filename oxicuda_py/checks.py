"""Checks of scalar settings, shared by every public entry point."""

import re
import sys
from collections.abc import Collection, Mapping
from datetime import timedelta
from numbers import Integral, Real
from typing import Any

from oxicuda_py.errors import InvalidConfig, InvalidLambda, argument

# Penalties are added to float32 sums, and λ₂ is inverted there.
PENALTY_RANGE = (1e-30, 1e30)
MAX_THREADS = 4096
MAX_KINDS = 1000
_PERIOD = re.compile(
    r"(\d*\.?\d+(?:e-?\d+)?)\s*(s|sec(?:ond)?s?|min(?:ute)?s?|h|hours?|d|days?|w|weeks?)?", re.I
)
_DAYS_IN = {"s": 1 / 86_400, "m": 1 / 1440, "h": 1 / 24, "d": 1, "w": 7}
_SIZE = re.compile(r"(\d+\.?\d*|\.\d+)\s*(?:([kmgt])(i?))?b?", re.IGNORECASE)


def whole_number(name: str, value: Any, minimum: int = 1) -> int:
    if type(value) is int and value >= minimum:  # A request need not wait for the check below.
        return value
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < minimum:
        raise InvalidConfig(
            f"{argument(name)} must be a whole number of at least {minimum}, not {value!r}."
        )
    return int(value)


def thread_count(name: str, value: Any) -> int | None:
    """None for every core, which scikit-learn's users write as −1."""
    every_core = isinstance(value, Integral) and value == -1
    return None if every_core else optional_whole_number(name, value, maximum=MAX_THREADS)


def optional_whole_number(
    name: str, value: Any, minimum: int = 1, maximum: int | None = None
) -> int | None:
    number = None if value is None else whole_number(name, value, minimum)
    if number is not None and maximum is not None and number > maximum:
        raise InvalidConfig(f"{argument(name)} must be at most {maximum:,}, not {number:,}.")
    return number


def is_finite_number(value: Any) -> bool:
    if not isinstance(value, Real) or isinstance(value, bool):
        return False
    # An integer can be too large for a float.
    return abs(int(value) if isinstance(value, Integral) else float(value)) <= sys.float_info.max


def positive_number(name: str, value: Any) -> float:
    if not is_finite_number(value) or value <= 0:
        raise InvalidConfig(f"{argument(name)} must be a number above 0, not {value!r}.")
    return float(value)


def penalty(name: str, value: Any, *, may_be_zero: bool) -> float:
    smallest, largest = PENALTY_RANGE
    if not is_finite_number(value) or not (0 if may_be_zero else smallest) <= value <= largest:
        lower = "of at least 0" if may_be_zero else f"above 0 (at least {smallest:g})"
        raise InvalidLambda(
            f"{argument(name)} must be a number {lower} and at most {largest:g}, not {value!r}."
        )
    return float(value)


def one_of(name: str, value: Any, choices: Collection[str]) -> str:
    if not isinstance(value, str) or value not in choices:
        listed = ", ".join(map(repr, choices))
        raise InvalidConfig(f"{argument(name)} must be one of {listed}, not {value!r}.")
    return value


def memory_size(name: str, limit: Any) -> int | None:
    """Bytes from None, a number of bytes, or text such as "6GB" or "512 MiB"."""
    if limit is None:
        return None
    size = limit
    if isinstance(limit, str) and (match := _SIZE.fullmatch(limit.strip())):
        number, prefix, binary = match.groups()
        power = "kmgt".index(prefix.lower()) + 1 if prefix else 0
        size = float(number) * (1024 if binary else 1000) ** power
    if not is_finite_number(size) or size < 1:
        raise InvalidConfig(
            f"{argument(name)} must be a number of bytes or a size such as '6GB', not {limit!r}."
        )
    return int(size)


def flag(name: str, value: Any) -> bool:
    is_numpy_bool = getattr(value, "dtype", None) == "bool" and value.ndim == 0
    if not (isinstance(value, bool) or is_numpy_bool):
        raise InvalidConfig(f"{argument(name)} must be True or False, not {value!r}.")
    return bool(value)


def optional_flag(name: str, value: Any) -> bool | None:
    return None if value is None else flag(name, value)


def number_within(name: str, value: Any, low: float, high: float) -> float:
    if not is_finite_number(value) or not low <= value <= high:
        raise InvalidConfig(
            f"{argument(name)} must be a number from {low:g} to {high:g}, not {value!r}."
        )
    return float(value)


def optional_number_within(name: str, value: Any, low: float, high: float) -> float | None:
    return None if value is None else number_within(name, value, low, high)


def days(name: str, value: Any) -> float | None:
    """From None, a number of days, a timedelta, or text such as "36h", "3 days" or "none"."""
    count = value
    if isinstance(value, timedelta):
        count = value / timedelta(days=1)
    elif getattr(getattr(value, "dtype", None), "kind", None) == "m":
        count = value.astype("timedelta64[s]").astype(float) / 86_400
    elif isinstance(value, str) and (match := _PERIOD.fullmatch(value.strip())):
        count = float(match[1]) * _DAYS_IN[(match[2] or "d")[0].lower()]
    if value is None or (isinstance(value, str) and value.lower() == "none"):
        return None
    if not is_finite_number(count) or count < 1e-6:
        raise InvalidConfig(
            f"{argument(name)} must be a number of days above 0, or a period such as '36h', not "
            f"{value!r}."
        )
    return float(count)


def share(name: str, value: Any) -> float:
    if not is_finite_number(value) or not 0 < value < 1:
        raise InvalidConfig(f"{argument(name)} must lie between 0 and 1, not {value!r}.")
    return float(value)


def kind_name(kind: Any) -> str:
    return str(kind).strip().casefold()


def by_kind(name: str, values: Any) -> dict[str, float] | None:
    if values is None:
        return None
    if not isinstance(values, Mapping) or not 0 < len(values) <= MAX_KINDS:
        raise InvalidConfig(
            f"{argument(name)} must give a number to each of up to {MAX_KINDS:,} kinds of event, "
            f"as {{'view': 1, 'purchase': 5}} does, not {values!r:.60}."
        )
    numbers: dict[str, float] = {}
    for kind, value in values.items():
        if not is_finite_number(value) or abs(value) > PENALTY_RANGE[1]:
            raise InvalidConfig(f"{argument(name)} must give {kind!r} a number, not {value!r}.")
        if numbers.setdefault(kind_name(kind), float(value)) != float(value):
            raise InvalidConfig(
                f"{argument(name)} gives {kind!r} two values. Letter case is ignored."
            )
    return numbers
