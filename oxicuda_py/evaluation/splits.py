"""Holding out interactions for evaluation."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from oxicuda_py.checks import flag, one_of, share, whole_number
from oxicuda_py.data.events import Events, Mask, Times
from oxicuda_py.data.interactions import Interactions, events_of, moment_in, with_events
from oxicuda_py.errors import InvalidConfig, InvalidData, argument
from oxicuda_py.io.convert import as_interactions
from oxicuda_py.sparse.rows import Indices, Offsets

METHODS = ("random", "last", "time", "order", "users")
DEFAULT_TEST_FRACTION = 0.2
DEFAULT_HISTORY_FRACTION = 0.8
_EVENTS_SAMPLED = 200_000
_NEVER = np.iinfo(np.int64).max
# Rows count as sorted by a key when its rises and falls differ by more than this share of both.
_SORTED_SHARE = 0.5


def split(
    data: Any,
    method: str = "random",
    *,
    test_fraction: float | None = None,
    n_test: int | None = None,
    at: Any = None,
    seed: int = 0,
    keep_repeats: bool = False,
    history_fraction: float | None = None,
) -> tuple[Interactions, ...]:
    """Split interactions into a training part and a test part.

    By time, the training part is the log as it stood at the cut: nothing later changes it. A pair
    lies in one part only, unless `keep_repeats` is set. Both parts keep every id.

    Parameters
    ----------
    data : Interactions, DataFrame or matrix
    method : {"random", "last", "time", "order", "users"}, default "random"
        Hold out random entries of each user, each user's latest entries, or everything from one
        moment on. Without times, "last" goes by the order of the rows, and "order" is the same
        with a share as its default. Except by "time", every user keeps at least one entry for
        training. "users" holds out whole users, and `test_fraction` and `n_test` then count users.
    test_fraction : float, optional
        The share to hold out: of each user's entries, or with "time" of all events. The default
        is 0.2, except that "last" holds out one entry.
    n_test : int, optional
        How many entries of each user to hold out, in place of a share.
    at : str, datetime or Unix time, optional
        With "time", the first moment of the test part. It is UTC unless it names a zone.
    seed : int, default 0
        Draws the random entries, and breaks ties between a user's equal times.
    keep_repeats : bool, default False
        Whether the test part keeps later events of pairs that are in training, to be judged with
        ``allow_seen=True``. "last" then holds out each user's latest events, repeats or not.
    history_fraction : float, optional
        With "users", the random share of each held-out user's entries that is given as their
        history. The default is 0.8.

    Returns
    -------
    train, test : Interactions
        With "users" there are three: `train` to fit on, and the `histories` and `test` of the
        held-out users to evaluate with.
    """
    one_of("method", method, METHODS)
    test_fraction, n_test = _check_size(method, test_fraction, n_test, at)
    random = np.random.default_rng(whole_number("seed", seed, 0))
    if flag("keep_repeats", keep_repeats) and method in ("random", "users"):
        raise InvalidConfig(
            "A random split holds out whole pairs, so it has no repeats to predict. Split with "
            f"{argument('method', 'time')} or {argument('method', 'last')}."
        )
    data = as_interactions(data)
    if method == "users":
        return _split_users(data, test_fraction, n_test, history_fraction, random)
    if history_fraction is not None:
        raise InvalidConfig("history_fraction needs method='users'.")
    events = events_of(data).read_by(data.rule)
    counts = events.merged(data.rule.duplicates).counts(data.rule)
    is_entry = np.ones(len(events), bool) if counts.all() else events.by_event(counts)
    if not is_entry.any():
        raise InvalidData("The data has no entries to split: all its values are zero.")
    if method == "time" and events.times is None:
        raise InvalidData(
            "A split by 'time' needs times, and the data has none. Name them with "
            f"{argument('time_column')} when reading, or split at random."
        )
    if method != "random" and events.times is None and events.lines is None:
        raise InvalidData(
            f"A split by {method!r} needs times or rows, and a matrix has neither. Split at random."
        )
    if method == "last" and events.times is None and not has_own_order(data):
        raise InvalidData(
            "A split by 'last' needs times, or rows in the order of the events, and these rows "
            f"look sorted. Name the times with {argument('time_column')}, or split at random. To "
            "go by the rows anyway, split by 'order'."
        )

    if method == "time":
        times: Any = events.times
        at = None if at is None else moment_in(data, "The moment to split at", at)
        is_later = times >= _first_test_moment(times, is_entry, test_fraction, at)
    else:
        # A pair happens when it first does, unless its repeats are to be predicted.
        eligible = is_entry if keep_repeats else is_entry & events.opens_pair
        order = None if method == "random" else events.order
        is_later = _hold_out_per_user(events, eligible, order, test_fraction, n_test, random)
        if not keep_repeats:
            is_later = _as_first_of_pair(events, is_later)
        if order is not None:  # training must not know what a user did after a held-out event
            is_later = _with_what_follows(events, order, is_later)
    in_test = is_later if keep_repeats else _as_first_of_pair(events, is_later)
    if not (in_test & is_entry).any():
        raise InvalidData(
            "After the cut users only repeat what they did before, so the test part would be "
            f"empty. Cut earlier, or predict the repeats: {argument('keep_repeats', True)} here, "
            f"and {argument('allow_seen', True)}."
        )
    return _part(data, events, ~is_later), _part(data, events, in_test)


def _part(data: Interactions, events: Events, keep: Mask) -> Interactions:
    return with_events(data, events.select(keep))


def _split_users(
    data: Interactions,
    test_fraction: float,
    n_test: int | None,
    history_fraction: Any,
    random: np.random.Generator,
) -> tuple[Interactions, ...]:
    given = DEFAULT_HISTORY_FRACTION if history_fraction is None else history_fraction
    given = share("history_fraction", given)
    eligible = np.flatnonzero(np.diff(data.matrix.indptr) > 1)
    n_users = n_test or max(1, round(test_fraction * len(eligible)))
    if n_users >= len(eligible):
        raise InvalidData(
            f"Only {len(eligible):,} users have two entries, too few to hold out {n_users:,} and "
            "train on the rest. Hold out fewer."
        )
    events = events_of(data)
    is_chosen = np.zeros(events.shape[0], bool)
    is_chosen[random.choice(eligible, n_users, replace=False)] = True
    is_held_out = np.repeat(is_chosen, np.diff(events.indptr))
    train, rest = _part(data, events, ~is_held_out), _part(data, events, is_held_out)
    return train, *split(rest, test_fraction=1 - given, seed=int(random.integers(2**32)))


def usual_method(data: Interactions) -> str:
    """How to split a log whose repeats or next items are to be predicted."""
    return "order" if data.times is None else "time"


def has_own_order(data: Interactions) -> bool:
    """Whether each user's rows may be in the order in which they happened, or in none.

    They are not if they were sorted or grouped by item, or sorted by popularity or by rating.
    """
    events = events_of(data)
    if events.lines is None:
        return False
    events = events.take_users(np.arange(0, data.shape[0], 1 + len(events) // _EVENTS_SAMPLED))
    lines = np.asarray(events.lines)
    first_lines = np.full(events.n_items, np.iinfo(np.int32).max, np.int32)
    np.minimum.at(first_lines, events_of(data).items, np.asarray(events_of(data).lines))
    popularity = np.bincount(events_of(data).items)
    order = np.lexsort((lines, events.users))
    is_within_user = np.diff(events.users) == 0
    items = events.items
    for key in (items, first_lines[items], popularity[items], events.ratings):
        steps = np.zeros(0) if key is None else np.sign(np.diff(key[order]))[is_within_user]
        if abs(steps.sum()) > _SORTED_SHARE * np.count_nonzero(steps):
            return False
    return True


def _check_size(method: str, test_fraction: Any, n_test: Any, at: Any) -> tuple[float, int | None]:
    if sum(value is not None for value in (test_fraction, n_test, at)) > 1:
        raise InvalidConfig(
            f"Give only one of {argument('test_fraction')}, {argument('n_test')} and the moment to "
            "split at."
        )
    if method == "time" and n_test is not None:
        raise InvalidConfig(
            f"{argument('n_test')} counts per user, so it needs {argument('method', 'random')} or "
            f"{argument('method', 'last')}."
        )
    if method != "time" and at is not None:
        raise InvalidConfig(f"A moment to split at needs {argument('method', 'time')}.")
    if test_fraction is None:
        n_test = 1 if n_test is None and method == "last" else n_test
        return DEFAULT_TEST_FRACTION, None if n_test is None else whole_number("n_test", n_test)
    return share("test_fraction", test_fraction), None


def _hold_out_per_user(
    events: Events,
    is_entry: Mask,
    order: Offsets | None,
    test_fraction: float,
    n_test: int | None,
    random: np.random.Generator,
) -> Mask:
    """Marks the last entries of each user, in an order that is random or by time."""
    lengths = _by_user(np.add, is_entry, events.indptr)
    if lengths.max() < 2:
        raise InvalidData("No user has two entries, so none can be held out. Use more data.")
    wanted = (
        _share_of(lengths, test_fraction, random) if n_test is None else min(n_test, len(events))
    )
    n_left = np.clip(lengths - 1, 0, wanted)
    entries = np.flatnonzero(is_entry)
    held_out = np.zeros(len(events), bool)
    tied: Any = slice(None)  # the entries among which chance decides
    if order is not None:
        keys, cuts = _cut_at_largest(order[entries], lengths, n_left)
        held_out[entries[keys > cuts]] = True
        tied = np.flatnonzero(keys == cuts)
        lengths = np.diff(np.searchsorted(entries[tied], events.indptr))
        n_left -= _by_user(np.add, held_out, events.indptr)
    if (n_left < lengths).any():
        # One shuffle of all the entries breaks the ties, so that a seed gives the same parts in
        # every release.
        places = np.empty(len(entries), np.int32)
        places[random.permutation(len(entries))] = np.arange(len(entries), dtype=np.int32)
        keys, cuts = _cut_at_largest(places[tied], lengths, n_left)
        held_out[entries[tied][keys >= cuts]] = True
    else:
        held_out[entries[tied]] = True
    return held_out


def _cut_at_largest(
    values: NDArray[np.integer], lengths: Offsets, counts: Offsets
) -> tuple[Offsets, Offsets]:
    """For each value a key that orders it, and the key of its user's `counts`-th largest value.

    A key holds the user above the value, since one plain sort is many times faster than `lexsort`.
    """
    span = int(values.max()) - int(values.min()) + 2
    if span * len(lengths) >= 2**62:
        return _cut_at_largest(pd.factorize(values, sort=True)[0], lengths, counts)
    keys = np.repeat(np.arange(len(lengths)) * span - int(values.min()), lengths)
    keys += values
    cuts = np.sort(keys).take(np.cumsum(lengths) - counts, mode="clip")
    return keys, np.repeat(np.where(counts > 0, cuts, _NEVER), lengths)


def _by_user(operation: np.ufunc, values: NDArray[Any], indptr: Indices) -> Offsets:
    """The sum or the like of each user's values, and 0 for a user who has none."""
    results, has_events = np.zeros(len(indptr) - 1, np.int64), np.diff(indptr) > 0
    results[has_events] = operation.reduceat(values, indptr[:-1][has_events], dtype=np.int64)
    return results


def _as_first_of_pair(events: Events, mask: Mask) -> Mask:
    """The mask in which every repeat of a pair follows the pair's first event."""
    repeats = np.flatnonzero(~events.opens_pair)
    firsts = np.maximum.accumulate(np.where(events.opens_pair[repeats - 1], repeats - 1, 0))
    result = mask.copy()
    result[repeats] = mask[firsts]
    return result


def _with_what_follows(events: Events, order: Offsets, held_out: Mask) -> Mask:
    """Add all that each user did after their first held-out event."""
    starts = _by_user(np.minimum, np.where(held_out, order, _NEVER), events.indptr)
    return held_out | (order > np.repeat(starts, np.diff(events.indptr)))


def _share_of(
    lengths: NDArray[np.int64], fraction: float, random: np.random.Generator
) -> NDArray[np.int64]:
    """Rounds up or down at random, so that light users are neither left out nor over-counted."""
    counts = np.floor(lengths * fraction + random.random(len(lengths))).astype(np.int64)
    if not counts[lengths > 1].any():
        counts[lengths.argmax()] = 1
    return counts


def _first_test_moment(
    times: Times, is_entry: Mask, test_fraction: float, at: Any
) -> np.datetime64:
    ticks = times.view(np.int64)[is_entry]  # NumPy is several times slower on times
    earliest, latest = np.array([ticks.min(), ticks.max()]).view(times.dtype)
    if at is not None:
        moment = at
    else:
        n_train = min(round(len(ticks) * (1 - test_fraction)), len(ticks) - 1)
        ticks.partition(n_train)
        times = ticks.view(times.dtype)
        moment = times[n_train]
        if moment == earliest < latest:
            moment = times[times > earliest].min()
    if not earliest < moment <= latest:
        first, last, cut = (time.astype("datetime64[s]") for time in (earliest, latest, moment))
        raise InvalidData(
            f"A split at {cut} leaves one part empty, since the times run from {first} to {last}. "
            "Choose a moment between them, or split at random."
        )
    return moment
