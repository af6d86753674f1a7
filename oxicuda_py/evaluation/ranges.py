"""Round values to try on validation data, for a search and for the baselines alike."""

import math
from collections.abc import Sequence

import numpy as np

from oxicuda_py.data.interactions import Interactions, events_of
from oxicuda_py.serving.trend import timed_events

# The shortest half-life still holds this many events.
FEWEST_RECENT_EVENTS = 100


def half_lives(data: Interactions) -> tuple[list[float | None], int]:
    """From the last few events' age to the log's, then None; and the place of the likeliest."""
    _, times = timed_events(events_of(data), data.rule)
    ages = np.sort((times.max() - times) / np.timedelta64(1, "D")) if len(times) else np.zeros(1)
    if ages[-1] == 0:
        return [None], 0
    shortest = max(ages[min(FEWEST_RECENT_EVENTS, len(ages) - 1)], ages[ages > 0][0] / 2, 1e-5)
    values = round_numbers((1, 2, 5), min(shortest, ages[-1] / 10), ages[-1])
    return [*values, None], nearest(values, max(ages[len(ages) // 10], shortest))


def nearest(values: Sequence[float], wanted: float) -> int:
    return int(np.abs(np.log(np.array(values) / wanted)).argmin())


def round_numbers(digits: Sequence[float], low: float, high: float) -> list[float]:
    powers = range(math.floor(math.log10(low)), math.ceil(math.log10(high)) + 1)
    numbers = (float(f"{digit}e{power}") for power in powers for digit in digits)
    return [number for number in numbers if low <= number <= high]
