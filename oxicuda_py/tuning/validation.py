"""What a search fits on, what it is judged on, and what its model is fitted on in the end."""

from typing import Any, NamedTuple

import numpy as np

from oxicuda_py import checks
from oxicuda_py.data.convert import require_same_kinds, with_ids
from oxicuda_py.data.ids import IdIndex
from oxicuda_py.data.interactions import Interactions, events_of, reading_of
from oxicuda_py.data.joining import join
from oxicuda_py.data.splits import METHODS, split
from oxicuda_py.errors import InvalidConfig, InvalidData, argument
from oxicuda_py.evaluation.held_out import HeldOut


class Validation(NamedTuple):
    fitting: Interactions
    held_out: HeldOut
    method: str | None  # of the split; None if the user brought the data
    given: Interactions | None  # that data
    is_later: bool  # what is held out follows all that is fitted on


def hold_out(
    data: Interactions, validation: Any, fraction: Any, at: Any, allow_seen: bool, seed: int
) -> Validation:
    allow_seen, method, given = checks.flag("allow_seen", allow_seen), None, None
    histories = data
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
    held_out = HeldOut.of(
        IdIndex(data.item_ids), data.rule, histories, validation if given is None else given
    )
    held_out.warn_if_mostly_unreachable(allow_seen)
    if method is None and given is None:
        given = _named_like(validation, data)
    return Validation(data, held_out, method, given, method == "time" or _follows(given, data))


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


def _follows(later: Interactions | None, earlier: Interactions) -> bool:
    after, before = None if later is None else events_of(later).times, events_of(earlier).times
    return after is not None and before is not None and bool(after.min() >= before.max())
