"""Gradients and rows of G computed from X itself, for greedy descent without a Gram matrix."""

from typing import Any, NamedTuple

import numpy as np

from oxicuda_py.native import greedy
from oxicuda_py.native.access import find_entry, index_at, span
from oxicuda_py.native.greedy import Candidates, implements
from oxicuda_py.native.jit import inlined, routine
from oxicuda_py.native.structures import Batch, HeadRows, ProblemArrays
from oxicuda_py.sparse.rows import Doubles, Floats, Indices


class SparseSource(NamedTuple):
    """But for `row_sums`, the scratch arrays are zero between calls."""

    problem: ProblemArrays
    head: HeadRows
    residual: Doubles  # by user: x_j − Xw, over tail items only
    head_gradient: Doubles
    head_weights: Doubles
    row_sums: Doubles  # by item


@implements(greedy.compute_gradient, SparseSource)
def _compute_gradient(
    source: SparseSource, batch: Batch, row: int, candidates: Candidates, count: int, n_support: int
) -> None:
    problem, column, settings = source.problem, batch.columns[row], batch.settings
    n_head = len(source.head.among_head)
    # G[j] − Gw = −G(w − e_j), so unless b is given, the column counts with the weight −1.
    if not batch.has_term:
        _subtract_item(source, column, -1.0)
    for k in range(n_support):
        position = candidates.support[k]
        _subtract_item(source, candidates.items[position], np.float64(candidates.weights[position]))

    for position in range(count):
        item = candidates.items[position]
        if item < n_head:
            total = source.head_gradient[item]
        else:
            total = 0.0
            for entry in span(problem.by_item, item):
                user = index_at(problem.by_item.indices, entry)
                total += problem.by_item.values[entry] * source.residual[user]
            for entry in span(source.head.with_tail, item):
                head = index_at(source.head.with_tail.indices, entry)
                total -= source.head.with_tail.values[entry] * source.head_weights[head]
        if batch.has_term:
            total += batch.allowed.values[find_entry(batch.allowed, row, item)]
        ridge = greedy.ridge_of(candidates, item, settings)
        penalty = settings.lambda_l1 + ridge * candidates.weights[position]
        candidates.gradient[position] = total - penalty

    _clear_item(source, column)
    for k in range(n_support):
        _clear_item(source, candidates.items[candidates.support[k]])
    for head in range(n_head):
        source.head_gradient[head] = 0


@routine
def _subtract_item(source: SparseSource, item: int, weight: float) -> None:
    """Take weight × the item out of the residual, and out of the head's gradient."""
    problem = source.problem
    if item < len(source.head.among_head):
        source.head_weights[item] = weight
        row = source.head.among_head[item]
        for head in range(len(row)):
            source.head_gradient[head] -= weight * row[head]
        return
    for entry in span(problem.by_item, item):
        user = index_at(problem.by_item.indices, entry)
        source.residual[user] -= weight * problem.by_item.values[entry]
    for entry in span(source.head.with_tail, item):
        head = index_at(source.head.with_tail.indices, entry)
        source.head_gradient[head] -= weight * source.head.with_tail.values[entry]


@routine
def _clear_item(source: SparseSource, item: int) -> None:
    if item < len(source.head_weights):
        source.head_weights[item] = 0
        return
    for entry in span(source.problem.by_item, item):
        source.residual[index_at(source.problem.by_item.indices, entry)] = 0


@implements(greedy.fetch_row, SparseSource)
def _fetch_row(source: SparseSource, item: int, others: Indices, row: Floats) -> None:
    by_user, by_item = source.problem.by_user, source.problem.by_item
    if item < len(source.head.among_head):
        for k in range(len(others)):
            row[k] = _head_entry(source, item, others[k])
        return

    # Only the sums that are asked for are read, so only they are zeroed first.
    sums = source.row_sums
    for k in range(len(others)):
        sums[index_at(others, k)] = 0
    for entry in span(by_item, item):
        value = np.float64(by_item.values[entry])
        for other_entry in span(by_user, by_item.indices[entry]):
            sums[index_at(by_user.indices, other_entry)] += value * by_user.values[other_entry]
    for k in range(len(others)):
        row[k] = sums[index_at(others, k)]


@inlined
def _head_entry(source: SparseSource, head: int, other: int) -> Any:
    if other < len(source.head.among_head):
        return source.head.among_head[head, other]
    entry = find_entry(source.head.with_tail, other, head)
    return source.head.with_tail.values[entry] if entry >= 0 else np.float32(0)
