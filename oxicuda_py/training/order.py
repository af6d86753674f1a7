"""What followed what: the linear term that fits SLIM to the order of events, and a second hop."""

from collections.abc import Sequence

import numpy as np
import scipy.sparse as sp

from oxicuda_py.data.events import Events, Mask
from oxicuda_py.data.rule import ValueRule
from oxicuda_py.errors import argument
from oxicuda_py.host.memory import host_budget
from oxicuda_py.host.threads import ScratchPool, as_finished
from oxicuda_py.native.order import EVENTS_PER_STEP, Steps, fill_pairs
from oxicuda_py.native.pruning import keep_largest
from oxicuda_py.native.rearrange import join_rows, transpose
from oxicuda_py.sparse.keys import changes
from oxicuda_py.sparse.rows import Doubles, Indices, Rows, offsets_of
from oxicuda_py.training.plan import ENTRY_BYTES, Claim, Workspace

# An item that one user has in more steps than this counts as if they had it in this many, so
# that a bot which clicks two items by turns cannot tie them together.
MOST_REPEATS = 10
# The weights of each item that a hop follows, and those that are kept of two hops.
HOP_WIDTH, SECOND_HOP_WIDTH = 30, 100

# An event takes this much while the steps are found, and this much in them.
_BUILDING_EVENT_BYTES, _HELD_EVENT_BYTES = 130, 48


def lag_weights(window: int, reverse_weight: float) -> Doubles:
    """What an item counts from `window` steps before another to as many after it."""
    after = np.arange(1, window + 1) ** -0.5
    return np.concatenate([reverse_weight * after[::-1], [1], after])


def order_claim(n_events: int, n_items: int, n_pairs: int, workspace: Workspace) -> Claim:
    """The memory of `Sequences` and of its pairs, which have three copies while being arranged."""
    held = _HELD_EVENT_BYTES * n_events + ENTRY_BYTES * (n_pairs + n_items)
    arranging = held + 2 * ENTRY_BYTES * n_pairs + workspace.task_bytes(n_items, n_pairs)
    before = max(_BUILDING_EVENT_BYTES * n_events, arranging)
    return Claim("the order of events", f"Or lower {argument('order_window')}.", held, 0, before)


class Sequences:
    """Each user's steps in order, with the items that have a positive value there."""

    def __init__(self, events: Events, rule: ValueRule) -> None:
        self.user_lengths = np.diff(events.under(rule).indptr)  # their entries in X
        events = events.by_step(rule)
        if events.ratings is not None:
            events = events.select(events.ratings > 0)
        places, numbers = events.in_sequence()
        values = np.ones(len(events), np.float32) if events.ratings is None else events.ratings
        indptr = np.append(np.flatnonzero(changes(numbers)), len(events))
        items = Rows(indptr, events.items[places], values[places])
        n_repeats = events.by_event(np.diff(np.flatnonzero(events.opens_pair), append=len(events)))
        damped = (values * np.minimum(1, MOST_REPEATS / n_repeats)).astype(np.float32)
        of_item = transpose(items._replace(values=damped[places]), events.n_items, 1)
        users = events.users[indptr[:-1]]
        self._steps = Steps(items, of_item, users, indptr.searchsorted(events.indptr))

    def pairs(
        self,
        kernel: Sequence[float] | Doubles,
        user_weights: Doubles,
        n_threads: int,
        with_diagonal: bool = False,
        budget: int | None = None,
        strongest: int | None = None,
    ) -> Rows:
        """Row j holds, at i, the sum over users of weight × kernel[step of j − step of i].

        The middle of the kernel is a lag of 0. Indices ascend. Given `strongest`, entries that
        cannot be among so many largest of their i are dropped early.
        """
        steps, n_items = self._steps, self._steps.of_item.n_rows
        work = self._work(len(kernel) // 2)
        room = np.minimum(work, n_items)
        scratch, weights = ScratchPool(lambda: np.zeros(n_items)), np.array(kernel, np.float64)

        def count(items: tuple[int, int]) -> tuple[Indices, Rows]:
            numbers = np.arange(*items, dtype=np.int32)
            rows = Rows.with_room(len(numbers), int(room[numbers].sum()))
            with scratch.borrow() as sums:
                fill_pairs(steps, weights, user_weights, numbers, with_diagonal, sums, rows)
            return numbers, _at_least(rows.trimmed(), strongest) if strongest else rows.trimmed()

        workspace, parts, n_pairs = Workspace(n_threads, budget or host_budget()), [], 0
        for part in as_finished(count, workspace.tasks(work), n_threads):
            parts.append(part)
            n_pairs += len(part[1].indices)
            workspace.require(order_claim(len(steps.items.indices), n_items, n_pairs, workspace))
        return transpose(join_rows(parts, n_items, n_threads), n_items, n_threads)

    def _work(self, window: int) -> Doubles:
        """For each item, no less than the events that it is paired with."""
        items, of_item, users, first_steps = self._steps
        before, steps = (
            offsets_of(np.minimum(items.lengths, EVENTS_PER_STEP)),
            np.arange(len(users)),
        )
        first = np.maximum(steps - window, first_steps[users])
        stop = np.minimum(steps + window + 1, first_steps[users + 1])
        nearby = offsets_of((before[stop] - before[first]).take(of_item.indices))
        return np.diff(nearby[of_item.indptr]).astype(np.float64)


def _at_least(rows: Rows, k: int) -> Rows:
    """Each row's k largest and all that tie with them, since a later step breaks those ties."""
    largest, floors = keep_largest(rows, k), np.zeros(rows.n_rows, np.float32)
    is_filled = largest.lengths > 0
    floors[is_filled] = np.minimum.reduceat(largest.values, largest.indptr[:-1][is_filled])
    kept = np.flatnonzero(rows.values >= floors.repeat(rows.lengths))
    return Rows(kept.searchsorted(rows.indptr), rows.indices[kept], rows.values[kept])


def second_hop_claim(n_items: int, n_used: int, workspace: Workspace) -> Claim:
    """The memory of `second_hop` and of adding it to W, of whose items `n_used` have users."""
    # The hop is held as it is, scaled, and in its sum with W.
    needed = 3 * ENTRY_BYTES * (n_used * min(SECOND_HOP_WIDTH, n_used) + n_items)
    needed += workspace.task_bytes(n_items, n_used * min(HOP_WIDTH**2, n_used))
    return Claim("two hops", f"Or set {argument('two_hops', 0)}.", needed, 2 * ENTRY_BYTES)


def second_hop(
    weights: sp.csr_array, workspace: Workspace, rows: Mask | None = None
) -> sp.csr_array:
    """W² without its diagonal, from each row's strongest weights and cut to its strongest."""
    strong = keep_largest(Rows.of(weights), HOP_WIDTH).to_csr(weights.shape[0])
    first = strong if rows is None else sp.diags_array(rows.astype(np.float32)).tocsr() @ strong
    work = HOP_WIDTH * np.diff(first.indptr)
    hop = workspace.largest(lambda some: first[some] @ strong, work, SECOND_HOP_WIDTH)
    hop.sort_indices()
    return hop
