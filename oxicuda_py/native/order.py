"""Counting which items came near which in users' sequences of steps."""

from typing import NamedTuple

import numpy as np

from oxicuda_py.native.access import span
from oxicuda_py.native.jit import entry_point
from oxicuda_py.sparse.rows import Doubles, Indices, Offsets, Rows

# An event is paired with at most this many of any one step, so a huge basket costs no more.
EVENTS_PER_STEP = 128


class Steps(NamedTuple):
    """All users' steps, one user after another and each user's oldest first."""

    items: Rows  # a row for each step, with the items' values
    of_item: Rows  # a row for each item: the steps that have it, with what it counts there
    users: Indices  # of each step
    first_steps: Offsets  # of each user, and then the number of steps


@entry_point
def fill_pairs(
    steps: Steps,
    kernel: Doubles,
    user_weights: Doubles,
    items: Indices,
    with_diagonal: bool,
    sums: Doubles,
    pairs: Rows,
) -> None:
    """Append a row for each item: the other items near it, by the kernel's weight for their lag.

    The middle of the kernel is the item's own step. `sums` is zero before and after.
    """
    window, end = len(kernel) // 2, 0
    for row, item in enumerate(items):
        start = end
        for entry in span(steps.of_item, item):
            own_step = steps.of_item.indices[entry]
            user = steps.users[own_step]
            own_weight = user_weights[user] * steps.of_item.values[entry]
            first_step = max(own_step - window, steps.first_steps[user])
            for step in range(first_step, min(own_step + window + 1, steps.first_steps[user + 1])):
                weight = own_weight * kernel[step - own_step + window]
                first, stop = steps.items.indptr[step], steps.items.indptr[step + 1]
                stride = 1 + (stop - first - 1) // EVENTS_PER_STEP
                # Each event takes another part of a large step, so that all its items are met.
                for at in range(
                    first + np.int64(entry) % stride, stop if weight else first, stride
                ):
                    other, product = steps.items.indices[at], weight * steps.items.values[at]
                    if sums[other] == 0 and product > 0:
                        pairs.indices[end] = other
                        end += 1
                    sums[other] += product
        listed, end = end, start
        for place in range(start, listed):
            other = pairs.indices[place]
            pairs.indices[end], pairs.values[end], sums[other] = other, sums[other], 0
            if pairs.values[end] > 0 and (with_diagonal or other != item):
                end += 1
        pairs.indptr[row + 1] = end
