"""What a search fits on, what it is judged on, and what its model is fitted on in the end."""

from typing import Any, NamedTuple

import numpy as np

from oxicuda_py import checks
from oxicuda_py.choices import Choice, Choices, repeats_choice
from oxicuda_py.data.ids import IdIndex
from oxicuda_py.data.interactions import Interactions, events_of, reading_of, whole_of
from oxicuda_py.errors import InvalidConfig, InvalidData, argument
from oxicuda_py.evaluation.held_out import ADVICE_ON_SESSIONS, HeldOut
from oxicuda_py.evaluation.leaks import is_later
from oxicuda_py.evaluation.queries import BY_USER, NEXT_ITEM, TOGETHER
from oxicuda_py.evaluation.splits import (
    MANY_REPEATS,
    METHODS,
    Split,
    has_own_order,
    has_times,
    split_parts,
)
from oxicuda_py.io.convert import require_same_kinds, with_ids
from oxicuda_py.models.training_data import join, training_data
from oxicuda_py.parameters import Need

# This many lists tell two trials apart well enough.
MOST_QUERIES = 40_000
MANY_ITEMS = 1000
_SHORT_HISTORY = 10


class Validation(NamedTuple):
    fitting: Interactions
    held_out: HeldOut
    test: Interactions
    method: str  # of the split, or "given"
    allow_seen: bool
    offers: frozenset[Need]
    choices: tuple[Choice, ...]
    all_held_out: HeldOut  # of which `held_out` may be a random part


def hold_out(
    data: Interactions,
    validation: Any,
    fraction: Any,
    at: Any,
    seed: int,
    allow_seen: bool | None,
    protocol: str | None,
) -> Validation:
    """What is None is decided from the data. `data` is from before its minimum counts."""
    may_repeat = allow_seen
    if allow_seen is None:
        holds_pairs = isinstance(validation, str) and validation in ("random", "users")
        may_repeat = protocol != TOGETHER and not holds_pairs
    if validation is None or np.isscalar(validation):
        may_repeat = may_repeat and (
            allow_seen or not events_of(data).targets(data.rule).opens_pair.all()
        )
        parts = _split(data, validation, fraction, at, seed, bool(may_repeat), protocol)
    elif fraction is not None or at is not None:
        raise InvalidConfig(
            "The validation data is held out already. Leave out the split's options."
        )
    else:
        given = with_ids(validation, data.rule, reading_of(data).options, needs_kinds=False)
        given = whole_of(given) if given and may_repeat else given
        parts = Split(
            data, data, given or validation, "given", "the validation data that was given"
        )
    fitting = training_data(parts.train, None, protocol == TOGETHER)
    if not fitting.matrix.nnz:
        raise InvalidData("The data has no entries to fit on: all its values are zero.")
    held_out = HeldOut.of(
        IdIndex(fitting.item_ids), data.rule, parts.histories, parts.test, protocol
    )
    if not held_out.queries.sizes.any():
        raise InvalidData(
            "No held-out user has a history, so all trials would tie. Pass "
            f"{argument('validation', 'last')} or, {ADVICE_ON_SESSIONS}."
        )
    everyone, held_out = held_out, held_out.at_most(MOST_QUERIES)
    if held_out.protocol != BY_USER:  # Each event has a history of its own, so all would cost much.
        everyone = held_out
    reason = ""
    if allow_seen is None:
        share = held_out.share_of_repeats if may_repeat else 0
        allow_seen, reason = (
            share >= MANY_REPEATS,
            f"as they are {share:.0%} of the validation items",
        )
        if share and not allow_seen:
            again = hold_out(data, validation, fraction, at, seed, False, protocol)
            return again._replace(
                choices=Choices(again.choices).then(repeats_choice(False, reason))
            )
    held_out.warn_if_mostly_unreachable(allow_seen)
    # A bare matrix has the columns of the data, and its users are 0…n−1.
    is_bare = not isinstance(parts.test, Interactions)
    test = Interactions(parts.test, None, fitting.item_ids) if is_bare else parts.test
    is_in_order = (
        held_out.follows and parts.method not in ("random", "users") and protocol != TOGETHER
    )
    has_kinds = data.rule.target_event is not None
    offers = {
        Need.TIMES: is_later(test, fitting) and has_times(fitting),
        Need.ORDER: is_in_order and (has_times(data) or has_own_order(data)),
        Need.REPEATS: allow_seen and not has_kinds,
        Need.KINDS: has_kinds,
        Need.FEATURES: reading_of(data).item_table is not None,
        Need.MANY_ITEMS: fitting.shape[1] > MANY_ITEMS,
    }
    split = Choice("split", parts.description, "validation")
    choices = split, repeats_choice(allow_seen, reason), held_out.choice
    needs = frozenset(filter(offers.get, offers))
    return Validation(fitting, held_out, test, parts.method, allow_seen, needs, choices, everyone)


def _split(
    data: Interactions,
    method: Any,
    fraction: Any,
    at: Any,
    seed: int,
    keep_repeats: bool,
    protocol: str | None,
) -> Split:
    if method is not None:
        checks.one_of("validation", method, METHODS)
    elif at is None and not has_times(data):
        # Holding out each user's last rows is no worse than at random if the order means nothing.
        is_ordered = protocol == NEXT_ITEM or (protocol != TOGETHER and has_own_order(data))
        method = "order" if is_ordered else None
    if fraction is not None and at is not None:
        raise InvalidConfig(
            f"Give only one of {argument('validation_fraction')} and the moment to split at."
        )
    fraction = None if fraction is None else checks.share("validation_fraction", fraction)
    return split_parts(data, method, fraction, at=at, seed=seed, keep_repeats=keep_repeats)


def has_short_histories(data: Interactions) -> bool:
    return bool(data.matrix.nnz <= _SHORT_HISTORY * data.shape[0])


def final_data(
    data: Interactions, validation: Validation, include: bool
) -> tuple[Interactions, str]:
    """The data of the last fit, and what to call it."""
    if not checks.flag("include_validation", include) or validation.method != "given":
        return data, "train"
    require_same_kinds(validation.test, data.rule)
    return join(data, validation.test), "train and validation"
