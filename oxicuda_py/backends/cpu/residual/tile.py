"""Sixteen columns in the lanes of a vector: their joint candidates, and the state of a sweep."""

from typing import NamedTuple

import numpy as np

from oxicuda_py.backends.cpu.simd import LANES, aligned_zeros
from oxicuda_py.backends.problem import HeadRows, Problem
from oxicuda_py.host.jit import routine
from oxicuda_py.sparse.access import index_at, span
from oxicuda_py.sparse.cooccurrence import GramRow
from oxicuda_py.sparse.rows import Floats, Indices, Rows

# The target of an item in a lane where it is no candidate: its step can never be positive.
BARRED = -np.inf
RIDGE, INVERSE = 0, 1


class Tile(NamedTuple):
    """Arrays are by candidate position unless marked, and two-dimensional ones are LANES wide."""

    head: HeadRows
    items: Indices
    position_of: Indices  # by item; −1 for all others, and between tiles
    targets: Floats  # G_ij − λ₁, or BARRED
    weights: Floats
    last_steps: Floats
    curvatures: Floats  # in pairs: the item's own λ₂, and 1 / (G_ii + λ₂)
    fitted: Floats  # by user: Xw over the tail, times √c if flat; zero between tiles
    heads: Indices  # the candidates that are in the head, as items
    head_rank: Indices  # by head item: its place in `heads`, or −1
    head_weights: Floats  # by place in `heads`
    head_products: Floats  # by place in `heads`: Gw
    with_heads: Rows  # G between each tail candidate and `heads`
    order: Indices  # the positions to sweep, the active ones first
    gram_row: GramRow

    @classmethod
    def allocate(cls, problem: Problem, head: HeadRows) -> "Tile":
        n_items, n_head = len(problem.norms), len(head.among_head)
        n_crossings = len(head.with_tail.indices) + 1
        return cls(
            head=head,
            items=np.zeros(n_items + 1, np.int32),
            position_of=np.full(n_items, -1, np.int32),
            targets=aligned_zeros((n_items + 1, LANES)),
            weights=aligned_zeros((n_items + 1, LANES)),
            last_steps=aligned_zeros((n_items, LANES)),
            curvatures=aligned_zeros(2 * n_items),
            fitted=aligned_zeros((problem.by_user.n_rows, LANES)),
            heads=np.zeros(n_head, np.int32),
            head_rank=np.full(n_head, -1, np.int32),
            head_weights=aligned_zeros((n_head, LANES)),
            head_products=aligned_zeros((n_head, LANES)),
            with_heads=Rows(
                np.zeros(n_items + 1, np.int64),
                np.zeros(n_crossings, np.int32),
                np.zeros(n_crossings, np.float32),
            ),
            order=np.zeros(n_items, np.int32),
            gram_row=GramRow.allocate(n_items),
        )


def scratch_bytes(n_users: int, n_items: int, n_head: int, head_entries: int) -> int:
    vector = 4 * LANES
    by_item = 3 * vector + 48
    return n_users * vector + n_items * by_item + n_head * (2 * vector + 8) + 8 * head_entries


@routine
def set_start(tile: Tile, lane: int, start: Rows, row: int) -> None:
    for entry in span(start, row):
        position = tile.position_of[start.indices[entry]]
        if position >= 0 and tile.targets[position, lane] != BARRED:
            tile.weights[position, lane] = start.values[entry]


@routine
def set_curvatures(problem: Problem, tile: Tile, count: int, lambda_l2: float) -> None:
    for position in range(count):
        item = index_at(tile.items, position)
        ridge = lambda_l2 * problem.ridge_scales[item]
        tile.curvatures[2 * position + RIDGE] = ridge
        tile.curvatures[2 * position + INVERSE] = 1 / (problem.norms[item] + ridge)


@routine
def link_heads(tile: Tile, count: int) -> int:
    """Cut the head's rows of G down to the candidates. Returns the number of head candidates."""
    n_heads = 0
    for position in range(count):
        item = tile.items[position]
        if item < len(tile.head_rank):
            tile.head_rank[item] = n_heads
            tile.heads[n_heads] = item
            n_heads += 1
    source, kept = tile.head.with_tail, tile.with_heads
    n_kept = 0
    for position in range(count):
        if n_heads:
            for entry in span(source, tile.items[position]):
                rank = tile.head_rank[index_at(source.indices, entry)]
                kept.indices[np.uintp(n_kept)] = rank
                kept.values[np.uintp(n_kept)] = source.values[entry]
                n_kept += rank >= 0
        kept.indptr[position + 1] = n_kept
    return n_heads


@routine
def release(tile: Tile, count: int, n_heads: int) -> None:
    for position in range(count):
        tile.position_of[index_at(tile.items, position)] = -1
    for rank in range(n_heads):
        tile.head_rank[index_at(tile.heads, rank)] = -1
