"""A user's k best items so far: a heap with the worst on top.

Its keys are integers that are larger for a higher score and, among equals, for a lower item.
"""

from typing import Any

import numpy as np

from oxicuda_py.native.jit import inlined, routine
from oxicuda_py.sparse.rows import Floats, Indices, Offsets

# The key of the score −inf at the index −1, which is how short results are padded.
PADDING = -0x7F800000 * 2**32 + 0x80000000


@inlined
def reset(heap: Offsets) -> None:
    for k in range(len(heap)):
        heap[k] = PADDING


@inlined
def offer(heap: Offsets, score: Any, item: Any) -> None:
    """Keep the item if it beats the worst. A score of −inf never does."""
    bits = np.int64(np.float32(score).view(np.int32))
    key = (bits if bits >= 0 else -(bits & 0x7FFFFFFF)) * 2**32 + (0x7FFFFFFF - np.int64(item))
    if key > heap[0]:
        _replace_worst(heap, len(heap), key)


@inlined
def score_of(key: int) -> Any:
    ordered = key >> 32
    return np.uint32(ordered if ordered >= 0 else 0x80000000 - ordered).view(np.float32)


@routine
def write_in_order(heap: Offsets, indices: Indices, scores: Floats) -> None:
    """Empty the heap into the two arrays, best first."""
    for size in range(len(heap) - 1, -1, -1):
        indices[size], scores[size] = 0x7FFFFFFF - (heap[0] & 0xFFFFFFFF), score_of(heap[0])
        _replace_worst(heap, size, heap[size])


@routine
def _replace_worst(heap: Offsets, size: int, key: int) -> None:
    parent, child = 0, 1
    while child < size:
        child += child + 1 < size and heap[np.uintp(child + 1)] < heap[np.uintp(child)]
        if heap[np.uintp(child)] >= key:
            break
        heap[np.uintp(parent)] = heap[np.uintp(child)]
        parent, child = child, 2 * child + 1
    heap[np.uintp(parent)] = key
