"""Holding out interactions for evaluation."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from oxicuda_py.checks import one_of, optional_flag, share, whole_number
from oxicuda_py.data.events import Events, Mask, Times
from oxicuda_py.data.interactions import (
    Interactions,
    drop_rare,
    events_of,
    minimum_counts,
    moment_in,
    part_of_log,
    standing_for,
    uncounted,
    whole_of,
)
from oxicuda_py.errors import InvalidConfig, InvalidData, argument
from oxicuda_py.io.convert import as_interactions
from oxicuda_py.sparse.rows import Offsets, offsets_of

_WAYS = {
    "time": "by time",
    "last": "each user's last",
    "order": "each user's latest share",
    "random": "at random",
    "users": "whole users, at random",
}
METHODS = tuple(_WAYS)
MANY_REPEATS = 0.1  # as a share of the events
DEFAULT_TEST_FRACTION = 0.2
DEFAULT_HISTORY_FRACTION = 0.8
_EVENTS_SAMPLED = 200_000
_NEVER = np.iinfo(np.int64).max
# Rows count as sorted by a key when its rises and falls differ by more than this share of both.
_SORTED_SHARE = 0.5


class Split(NamedTuple):
    train: Interactions
    histories: Interactions
    test: Interactions
    method: str
    description: str


def split(
    data: Any,
    method: str | None = None,
    *,
    test_fraction: float | None = None,
    n_test: int | None = None,
    at: Any = None,
    seed: int = 0,
    keep_repeats: bool | None = None,
    history_fraction: float | None = None,
) -> tuple[Interactions, ...]:
    """Split interactions into a training part and a test part.

    By time, the training part is the log as it stood at the cut: nothing later changes it. Both
    parts keep every id. Minimum counts hold for the training part, on its own events.

    Parameters
    ----------
    data : Interactions, path, DataFrame or matrix
    method : {"time", "last", "order", "random", "users"}, optional
        Hold out everything from one moment on, each user's latest step, each user's latest share,
        or random entries of each user. Without times, "last" and "order" go by the order of the
        rows. Except by "time", every user keeps at least one step for training. "users" holds out
        whole users, and `test_fraction` and `n_test` then count users. By default a log with times
        is split by "time", or given `n_test` by "last", and one without at "random", unless its
        rows are in order and often repeat a pair.
    test_fraction : float, optional
        The share to hold out: of each user's entries, or with "time" of all events. The default
        is 0.2, except that "last" holds out one step.
    n_test : int, optional
        How many entries of each user to hold out, in place of a share. A step is never cut in two.
    at : str, datetime or Unix time, optional
        With "time", the first moment of the test part. It is UTC unless it names a zone.
    seed : int, default 0
        Draws the random entries.
    keep_repeats : bool, optional
        Whether the test part has later events of pairs that are in training. With True, "last"
        holds out each user's latest events, repeats or not. By default the test part holds its
        repeats apart, and `evaluate` counts them only where a user's own items may be listed.
    history_fraction : float, optional
        With "users", the random share of each held-out user's entries that is given as their
        history. The default is 0.8.

    Returns
    -------
    train, test : Interactions
        With "users" there are three: `train` to fit on, and the `histories` and `test` of the
        held-out users to evaluate with.
    """
    sizes = test_fraction, n_test, at, seed, keep_repeats, history_fraction
    train, histories, test, method, _ = split_parts(as_interactions(data), method, *sizes)
    return (train, histories, test) if method == "users" else (train, test)


def split_parts(
    data: Interactions,
    method: str | None = None,
    test_fraction: float | None = None,
    n_test: int | None = None,
    at: Any = None,
    seed: int = 0,
    keep_repeats: bool | None = None,
    history_fraction: float | None = None,
) -> Split:
    data, keep_repeats = uncounted(data), optional_flag("keep_repeats", keep_repeats)
    if method is None:
        if keep_repeats is None and not has_times(data) and has_many_repeats(data):
            keep_repeats = True
        if at is not None or has_times(data):
            method = "time" if n_test is None else "last"
        else:
            method = "order" if keep_repeats and has_own_order(data) else "random"
    elif one_of("method", method, METHODS) in ("random", "users") and keep_repeats:
        raise InvalidConfig(
            "A random split holds out whole pairs, so it has no repeats to predict. Split with "
            f"{argument('method', 'time')} or {argument('method', 'last')}."
        )
    test_fraction, n_test = _check_size(method, test_fraction, n_test, at)
    random = np.random.default_rng(whole_number("seed", seed, 0))
    if method == "users":
        train, histories, test = _split_users(data, test_fraction, n_test, history_fraction, random)
    elif history_fraction is not None:
        raise InvalidConfig(f"{argument('history_fraction')} needs {argument('method', 'users')}.")
    else:
        train, test = _split_events(data, method, test_fraction, n_test, at, keep_repeats, random)
        histories = train
    how = _WAYS[method]
    if method == "time":
        how += f", from {np.min(np.asarray(events_of(whole_of(test)).times)).astype('M8[s]')} on"
    n_held = len(events_of(data)) - len(events_of(train))
    description = f"{how}: {n_held:,} of {len(events_of(data)):,} events held out"
    train = drop_rare(train, *minimum_counts(data), keep_ids=True)
    return Split(train, histories, test, method, description)


def _split_events(
    data: Interactions,
    method: str,
    test_fraction: float,
    n_test: int | None,
    at: Any,
    keep_repeats: bool | None,
    random: np.random.Generator,
) -> tuple[Interactions, Interactions]:
    events = events_of(data).read_by(data.rule)
    counts = events.merged(data.rule.duplicates).counts(data.rule)
    is_target = events.is_target(data.rule)
    is_entry = is_target if counts.all() else is_target & events.by_event(counts)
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

    targets, end = events.select(is_target), None

    def with_repeats(of_firsts: Mask) -> Mask:
        """The mask in which a pair's later targets go where its first does."""
        mask = of_firsts.copy()
        mask[is_target] = _as_first_of_pair(targets, of_firsts[is_target])
        return mask

    def part(keep: Mask) -> Interactions:
        return part_of_log(data, events.select(keep), end)

    if method == "time":
        times: Any = events.times
        at = None if at is None else moment_in(data, "The moment to split at", at)
        is_later = times >= (end := _first_test_moment(times, is_entry, test_fraction, at))
    else:
        # A pair happens when it first does, unless its repeats are to be predicted.
        eligible = is_entry.copy()
        eligible[is_target] &= bool(keep_repeats) | targets.opens_pair
        order = None if method == "random" else events.order
        keys = random.integers(2**31, size=len(events)) if order is None else order
        has_others = np.diff(events.indptr) > np.diff(targets.indptr)
        starts = _first_held_out(events, keys, eligible, has_others, test_fraction, n_test, random)
        # Training must not know what a user did in or after a held-out step.
        is_later = keys >= np.repeat(starts, np.diff(events.indptr))
        if order is None:
            is_later &= eligible
            is_later = is_later if keep_repeats else with_repeats(is_later)
        elif events.times is None:  # The order of the rows says nothing of other kinds of event.
            is_later &= is_target
    is_new = is_later if keep_repeats else with_repeats(is_later)
    if (is_new & is_entry).any():
        test = part(is_new)
        if keep_repeats is None and (is_new != is_later).any():
            test = standing_for(test, part(is_later))
        return part(~is_later), test
    if keep_repeats is None:
        return part(~is_later), part(is_later)
    raise InvalidData(
        "After the cut users only repeat what they did before, so the test part would be empty. "
        f"Cut earlier, or predict the repeats with {argument('keep_repeats', True)}."
    )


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
    train, rest = (part_of_log(data, events.select(keep)) for keep in (~is_held_out, is_held_out))
    return train, *_split_events(rest, "random", 1 - given, None, None, False, random)


def has_times(data: Interactions) -> bool:
    """A column with one time in every row, such as the day of the export, says nothing."""
    times = events_of(data).times
    return times is not None and bool(len(times)) and bool((times != times[0]).any())


def has_many_repeats(data: Interactions) -> bool:
    opens_pair = events_of(data).targets(data.rule).opens_pair
    return bool(np.count_nonzero(~opens_pair) >= MANY_REPEATS * max(len(opens_pair), 1))


def has_own_order(data: Interactions) -> bool:
    """Whether each user's rows may be in the order in which they happened, or in none.

    They are not if they were sorted or grouped by item, or sorted by popularity or by rating.
    """
    events = events_of(data)
    if events.lines is None or data.rule.target_event:  # Exports are often sorted by kind.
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


def _first_held_out(
    events: Events,
    keys: Offsets,
    is_entry: Mask,
    has_others: Mask,
    test_fraction: float,
    n_test: int | None,
    random: np.random.Generator,
) -> Offsets:
    """For each user the key from which their entries are held out.

    It is not their lowest, unless they have other kinds of event for a history.
    """
    lengths = np.diff(offsets_of(is_entry)[events.indptr])
    values = keys = keys[is_entry]
    is_wide = (int(keys.max()) - int(keys.min()) + 1) * len(lengths) >= 2**62
    if is_wide:
        values, keys = np.unique(keys, return_inverse=True)
    # With the user above the key, one plain sort does it, many times faster than `lexsort`.
    bases = np.arange(len(lengths)) * (int(keys.max()) - int(keys.min()) + 1) - int(keys.min())
    ascending, ends = np.sort(keys + np.repeat(bases, lengths)), np.cumsum(lengths)
    second_steps = ascending.searchsorted(ascending.take(ends - lengths, mode="clip"), "right")
    second_steps = np.where(has_others, ends - lengths, second_steps)
    if not (has_two := (second_steps < ends) & (lengths > 0)).any():
        raise InvalidData(
            "No user has two entries at different times, so none can be held out. Use more data"
            f", or {argument('method', 'time')} if users are baskets."
        )
    wanted = (
        _share_of(lengths * has_two, test_fraction, random)
        if n_test is None
        else min(n_test, len(events))
    )
    places = np.maximum(ends - wanted, second_steps)
    starts = ascending.take(places, mode="clip") - bases
    return np.where(places < ends, values.take(starts, mode="clip") if is_wide else starts, _NEVER)


def _as_first_of_pair(events: Events, mask: Mask) -> Mask:
    """The mask in which every repeat of a pair follows the pair's first event."""
    repeats = np.flatnonzero(~events.opens_pair)
    firsts = np.maximum.accumulate(np.where(events.opens_pair[repeats - 1], repeats - 1, 0))
    result = mask.copy()
    result[repeats] = mask[firsts]
    return result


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
