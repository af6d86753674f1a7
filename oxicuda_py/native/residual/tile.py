"""Sixteen columns in the lanes of a vector: their joint candidates, and the state of a sweep."""

from typing import NamedTuple

import numpy as np

from oxicuda_py.native.access import aligned_zeros, index_at, prefetch_range, span
from oxicuda_py.native.cooccurrence import GramRow
from oxicuda_py.native.jit import routine
from oxicuda_py.native.residual.tables import ItemSet, NumberTable
from oxicuda_py.native.simd import LANES, prefetch, splat, store
from oxicuda_py.native.structures import HeadRows, ProblemArrays
from oxicuda_py.sparse.rows import Floats, Indices, Rows

# The target of an item in a lane where it is no candidate: its step can never be positive.
EXCLUDED = -np.inf
RIDGE, INVERSE = 0, 1
# A sweep prefetches the weights of the 8th candidate ahead, and the users of the 4th.
FAR_AHEAD, NEAR_AHEAD = 8, 4


class Tile(NamedTuple):
    """Arrays are by candidate position unless marked, and two-dimensional ones are LANES wide.

    Positions ascend with the items, so the head's come first, and neighbours have lists of users
    that are about as long, and close together in memory.
    """

    head: HeadRows
    items: Indices
    position_of: Indices  # by item; −1 for all others, and between tiles
    targets: Floats  # b_i − λ₁, or EXCLUDED
    weights: Floats  # zero between tiles
    step_sizes: Floats  # the largest of the lanes' last steps, as a multiple of the threshold
    curvatures: Floats  # in pairs: what is added to G_ii of the products, and 1 / (G_ii + λ₂)
    xw: Floats  # by user: Xw over the tail, times √c if flat; zero between tiles
    head_products: Floats  # Gw, for the head's positions
    head_totals: Floats  # room to sum those again from zero
    with_heads: Rows  # G between each tail candidate and the head's positions
    active: Indices  # the positions to sweep
    revisited: Indices  # those of them that moved most
    seen: NumberTable
    entered: ItemSet
    gram_row: GramRow

    @classmethod
    def allocate(cls, n_users: int, n_items: int, head: HeadRows, widest: int | None) -> "Tile":
        """`widest` bounds the candidates where a linear term is given, and none are screened."""
        room, n_screened = (n_items, n_items) if widest is None else (widest, 0)
        return cls(
            head=head,
            items=np.zeros(room + 1, np.int32),
            position_of=np.full(n_items, -1, np.int32),
            targets=aligned_zeros((room, LANES)),
            weights=aligned_zeros((room + 1, LANES)),
            step_sizes=np.zeros(room, np.float32),
            curvatures=aligned_zeros(2 * room),
            xw=aligned_zeros((n_users, LANES)),
            head_products=aligned_zeros((len(head.among_head), LANES)),
            head_totals=aligned_zeros((len(head.among_head), LANES)),
            with_heads=Rows.with_room(room, len(head.with_tail.indices) + 1),
            active=np.zeros(room + FAR_AHEAD, np.int32),
            revisited=np.zeros(room + FAR_AHEAD, np.int32),
            seen=NumberTable.allocate(n_screened),
            entered=ItemSet.allocate(n_items),
            gram_row=GramRow.allocate(n_screened),
        )


@routine
def set_start(tile: Tile, lane: int, start: Rows, row: int) -> None:
    for entry in span(start, row):
        position = tile.position_of[start.indices[entry]]
        if position >= 0 and tile.targets[position, lane] != EXCLUDED:
            tile.weights[position, lane] = start.values[entry]


@routine
def set_curvatures(problem: ProblemArrays, tile: Tile, count: int, lambda_l2: float) -> None:
    for position in range(count):
        item = index_at(tile.items, position)
        ridge = lambda_l2 * problem.ridge_scales[item]
        tile.curvatures[2 * position + RIDGE] = ridge
        tile.curvatures[2 * position + INVERSE] = 1 / (problem.norms[item] + ridge)


@routine
def link_heads(tile: Tile, count: int) -> int:
    """Cut the head's rows of G down to the candidates. Returns the number of head candidates."""
    n_heads = 0
    while n_heads < count and tile.items[n_heads] < len(tile.head.among_head):
        n_heads += 1
    if not n_heads:
        return 0
    source, kept = tile.head.with_tail, tile.with_heads
    kept.indptr[n_heads] = n_kept = 0
    for item in tile.items[n_heads:count]:
        prefetch(source.indptr, item)
    for position in range(n_heads, count):
        ahead = index_at(tile.items, min(position + NEAR_AHEAD, count - 1))
        prefetch_range(source.indices, source.indptr[ahead], source.indptr[ahead + 1])
        prefetch_range(source.values, source.indptr[ahead], source.indptr[ahead + 1])
        for entry in span(source, tile.items[position]):
            head = tile.position_of[index_at(source.indices, entry)]
            kept.indices[np.uintp(n_kept)] = head
            kept.values[np.uintp(n_kept)] = source.values[entry]
            n_kept += head >= 0
        kept.indptr[position + 1] = n_kept
    return n_heads


@routine
def release(tile: Tile, count: int) -> None:
    for position in range(count):
        tile.position_of[index_at(tile.items, position)] = -1
        store(tile.weights, position, splat(0))
