"""What a search fits on, what it is judged on, and what its model is fitted on in the end."""

from typing import Any, NamedTuple

import numpy as np

from oxicuda_py import checks
from oxicuda_py.data.ids import IdIndex
from oxicuda_py.data.interactions import Interactions, reading_of
from oxicuda_py.errors import InvalidConfig, InvalidData, argument
from oxicuda_py.evaluation.held_out import ADVICE_ON_SESSIONS, HeldOut
from oxicuda_py.evaluation.leaks import is_later
from oxicuda_py.evaluation.splits import METHODS, has_own_order, split
from oxicuda_py.io.convert import require_same_kinds, with_ids
from oxicuda_py.io.joining import join
from oxicuda_py.parameters import Need

# When each event is predicted, this many tell two trials apart well enough.
MOST_QUERIES = 40_000
MANY_ITEMS = 1000


class Validation(NamedTuple):
    fitting: Interactions
    held_out: HeldOut
    method: str | None  # of the split; None if the user brought the data
    given: Interactions | None  # that data
    offers: frozenset[Need]


def hold_out(
    data: Interactions,
    validation: Any,
    fraction: Any,
    at: Any,
    seed: int,
    allow_seen: bool,
    protocol: str,
) -> Validation:
    method, given, whole, histories = None, None, data, data
    if isinstance(validation, str | None) or np.isscalar(validation):
        method = str(checks.one_of("validation", validation, METHODS))
        method = "time" if method == "random" and at is not None else method
        if fraction is not None and at is not None:
            raise InvalidConfig(
                f"Give only one of {argument('validation_fraction')} and the moment to split at."
            )
        fraction = None if fraction is None else checks.share("validation_fraction", fraction)
        parts = split(
            data, method, test_fraction=fraction, at=at, seed=seed, keep_repeats=allow_seen
        )
        data, histories, validation = parts[0], parts[-2], parts[-1]
    elif fraction is not None or at is not None:
        raise InvalidConfig(
            "The validation data is held out already. Leave out the split's options."
        )
    else:
        given = with_ids(validation, data.rule, reading_of(data).options, needs_kinds=False)
    if not data.matrix.nnz:
        raise InvalidData("The data has no entries to fit on: all its values are zero.")
    test = validation if given is None else given
    held_out = HeldOut.of(IdIndex(data.item_ids), data.rule, histories, test, protocol)
    if not held_out.queries.sizes.any():
        raise InvalidData(
            "No held-out user has a history, so all trials would tie. Split at random or, "
            f"{ADVICE_ON_SESSIONS}."
        )
    held_out = held_out.at_most(MOST_QUERIES)
    held_out.warn_if_mostly_unreachable(allow_seen)
    if method is None and given is None:
        given = _named_like(validation, data)
    is_in_order = held_out.follows and method not in ("random", "users")
    offers = {
        Need.TIMES: method == "time" or is_later(given, data),
        Need.ORDER: is_in_order and (whole.times is not None or has_own_order(whole)),
        Need.REPEATS: allow_seen,
        Need.FEATURES: reading_of(data).item_table is not None,
        Need.MANY_ITEMS: data.shape[1] > MANY_ITEMS,
    }
    return Validation(data, held_out, method, given, frozenset(filter(offers.get, offers)))


def final_data(
    data: Interactions, validation: Validation, include: bool
) -> tuple[Interactions, str]:
    """The data of the last fit, and what to call it."""
    if not checks.flag("include_validation", include) or validation.given is None:
        return data, "train"
    require_same_kinds(validation.given, data.rule)
    return join(data, validation.given), "train and validation"


def _named_like(matrix: Any, data: Interactions) -> Interactions:
    """A bare matrix has the columns of `data`, and its users are 0…n−1."""
    return Interactions(matrix, None, data.item_ids)
