"""Gw for a tile, kept as Xw over the users of the tail and as the products of the head."""

from typing import Any

import numpy as np

from oxicuda_py.native.access import index_at, span
from oxicuda_py.native.jit import inlined, routine
from oxicuda_py.native.residual.tail import Tail, bounds_of
from oxicuda_py.native.residual.tile import FAR_AHEAD, INVERSE, NEAR_AHEAD, RIDGE, Tile
from oxicuda_py.native.simd import LANES, lanes_above, load, multiply_add, prefetch, splat, store
from oxicuda_py.sparse.rows import Floats, Indices

# The power to which a loop raises the values of X. Each is compiled to a loop of its own.
ONES, VALUES, SQUARES = 0, 1, 2
# Longer float32 sums are taken in parts, since a large total swallows small terms.
LONGEST_SUM = 4096
CANDIDATES_PER_PART = 512  # fewer, since they go into one running sum and not several


@inlined
def free_step(tile: Tile, tail: Tail, position: Any, weights: Any) -> Any:
    """The candidate's best move, if its weights were free to go below zero."""
    if position < tail.first:
        product = load(tile.head_products, position)
    else:
        begin, end = bounds_of(tail, position)
        if end - begin > LONGEST_SUM:
            product = _gather_in_parts(tail, begin, end, tile.xw)
        elif tail.flat:
            product = _gather(tail.users, tail.values, ONES, begin, end, tile.xw)
        else:
            product = _gather(tail.users, tail.values, VALUES, begin, end, tile.xw)
        if tail.first:
            indptr, heads, values = tile.with_heads
            begin, end = indptr[position], indptr[position + 1]
            product = product + _gather(heads, values, VALUES, begin, end, tile.weights)
    ridge = splat(tile.curvatures[np.uintp(2 * position + RIDGE)])
    gradient = load(tile.targets, position) - multiply_add(ridge, weights, product)
    return gradient * splat(tile.curvatures[np.uintp(2 * position + INVERSE)])


@inlined
def apply_change(tile: Tile, tail: Tail, position: Any, change: Any) -> None:
    """Carry a change that was made to the candidate's weights into the products."""
    if tail.first:
        _apply_to_heads(tile, tail, position, change)
    if position < tail.first:
        return
    begin, end = bounds_of(tail, position)
    if tail.binary:
        _scatter(tail.users, tail.values, ONES, begin, end, change, tile.xw)
    elif tail.flat:  # scattering applies both factors √c, so that gathering reads no values
        _scatter(tail.users, tail.values, SQUARES, begin, end, change, tile.xw)
    else:
        _scatter(tail.users, tail.values, VALUES, begin, end, change, tile.xw)


@inlined
def _apply_to_heads(tile: Tile, tail: Tail, position: Any, change: Any) -> None:
    if position < tail.first:
        row = tile.head.among_head[index_at(tile.items, position)]
        for head in range(tail.first):
            _add_scaled(tile.head_products, head, row[index_at(tile.items, head)], change)
    else:
        links = tile.with_heads
        for entry in span(links, position):
            head = index_at(links.indices, entry)
            _add_scaled(tile.head_products, head, links.values[entry], change)


@inlined
def prefetch_next(tile: Tile, tail: Tail, order: Indices, k: int) -> None:
    """Prefetch for the candidates to come. Past the end, `order` holds old but valid positions."""
    far = index_at(order, k + FAR_AHEAD)
    prefetch(tile.weights, far)
    prefetch(tile.targets, far)
    begin, _ = bounds_of(tail, index_at(order, k + NEAR_AHEAD))
    prefetch(tail.users, begin)
    prefetch(tail.users, begin + LANES)
    if not tail.binary:
        prefetch(tail.values, begin)
        prefetch(tail.values, begin + LANES)


@routine
def rebuild_products(tile: Tile, tail: Tail, count: int) -> bool:
    """Compute the products from the weights, given Xw = 0. Returns whether there were any."""
    for head in range(tail.first):
        store(tile.head_products, head, splat(0))
    found = False
    for position in range(count):
        weights = load(tile.weights, position)
        if lanes_above(weights, splat(0)):
            apply_change(tile, tail, np.uint32(position), weights)
            found = True
    return found


@routine
def resum_head_products(tile: Tile, tail: Tail, count: int) -> None:
    """Sum the head's products afresh. Each takes a term from most candidates, so it drifts."""
    products, totals = tile.head_products, tile.head_totals
    for head in range(tail.first):
        store(products, head, splat(0))
        store(totals, head, splat(0))
    for first in range(0, count, CANDIDATES_PER_PART):
        for position in range(first, min(first + CANDIDATES_PER_PART, count)):
            _apply_to_heads(tile, tail, np.uint32(position), load(tile.weights, position))
        for head in range(tail.first):
            store(totals, head, load(totals, head) + load(products, head))
            store(products, head, splat(0))
    for head in range(tail.first):
        store(products, head, load(totals, head))


@routine
def clear_products(tile: Tile, tail: Tail, count: int) -> None:
    """Zero Xw: for the users of the candidates, or for all users if that is less work."""
    if tail.n_entries >= tail.n_users:
        for user in range(tail.n_users):
            store(tile.xw, user, splat(0))
        return
    for position in range(tail.first, count):
        begin, end = bounds_of(tail, position)
        for entry in range(begin, end):
            store(tile.xw, index_at(tail.users, entry), splat(0))


@routine
def _gather_in_parts(tail: Tail, begin: int, end: int, xw: Floats) -> Any:
    total = splat(0)
    for first in range(begin, end, LONGEST_SUM):
        last = min(first + LONGEST_SUM, end)
        if tail.flat:
            total = total + _gather(tail.users, tail.values, ONES, first, last, xw)
        else:
            total = total + _gather(tail.users, tail.values, VALUES, first, last, xw)
    return total


@inlined
def _gather(
    indices: Indices, values: Floats, power: int, begin: int, end: int, vectors: Floats
) -> Any:
    """Σ value × vectors[index] over the entries, in two sums that the processor can overlap."""
    front = back = splat(0)
    entry = begin
    while entry + 4 <= end:
        front = front + _pair_of_terms(indices, values, power, entry, vectors)
        back = back + _pair_of_terms(indices, values, power, entry + 2, vectors)
        entry += 4
    while entry < end:
        front = front + _term(indices, values, power, entry, vectors)
        entry += 1
    return front + back


@inlined
def _pair_of_terms(indices: Indices, values: Floats, power: int, entry: int, vectors: Any) -> Any:
    first = _term(indices, values, power, entry, vectors)
    second = load(vectors, index_at(indices, entry + 1))
    return multiply_add(splat(_factor(values, power, entry + 1)), second, first)


@inlined
def _term(indices: Indices, values: Floats, power: int, entry: int, vectors: Floats) -> Any:
    return splat(_factor(values, power, entry)) * load(vectors, index_at(indices, entry))


@inlined
def _scatter(
    indices: Indices, values: Floats, power: int, begin: int, end: int, change: Any, vectors: Floats
) -> None:
    for entry in range(np.uintp(begin), np.uintp(end)):
        _add_scaled(vectors, index_at(indices, entry), _factor(values, power, entry), change)


@inlined
def _factor(values: Floats, power: int, entry: Any) -> Any:
    if power == ONES:
        return np.float32(1)
    value = values[np.uintp(entry)]
    return value if power == VALUES else value * value


@inlined
def _add_scaled(vectors: Floats, index: Any, factor: float, change: Any) -> None:
    store(vectors, index, multiply_add(splat(factor), change, load(vectors, index)))
