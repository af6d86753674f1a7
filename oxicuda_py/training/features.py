"""Weights from the features of items: an item with few users borrows those of its nearest."""

import re
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.preprocessing import normalize

from oxicuda_py.data.item_table import ItemTable
from oxicuda_py.data.tables.columns import is_measure
from oxicuda_py.host.threads import as_finished
from oxicuda_py.native.pruning import keep_largest
from oxicuda_py.native.rearrange import join_rows
from oxicuda_py.sparse.rows import Indices, Offsets, Rows

N_NEAREST, N_NEAREST_OF_COMMON = 50, 10
# A word leads to at most this many items, so that a common one costs no more than a rare one.
ITEMS_PER_WORD = 500
# An item with fewer users than this borrows. It keeps so many weights, of the strongest so many
# of each of its nearest.
FEW_USERS, N_BORROWED, N_LENT = 3, 200, 100
# What the nearest items themselves count, in units of an item's strongest weight.
DIRECT_WEIGHT = 4

_ENTRIES_PER_TASK = 1 << 22
_AVAILABILITY = re.compile(r"(?i).*(availab|active|in.?stock|discontinued|inventory).*")


def is_feature(column: str) -> bool:
    """Prices and stock change by the day, and equal numbers make no items alike."""
    return not (is_measure(column) or _AVAILABILITY.fullmatch(column))


class NearestItems:
    """Each item's nearest by the cosine of their words, which serve every W of one log."""

    def __init__(self, table: ItemTable, popularity: Offsets, n_threads: int) -> None:
        self._n_items, self._n_threads = len(popularity), n_threads
        self._ranks = np.argsort(np.argsort(-popularity, kind="stable")).astype(np.int32)
        words, has_users = _words(table), popularity > 0
        # The more users an item has, the less its features say beside them.
        need = _diagonal(1 / (1 + popularity))
        nearest = need @ self._nearest(words, _diagonal(has_users) @ words)
        # New items are searched apart, or a large new range would find only itself.
        new_words = _diagonal(~has_users) @ words
        self._lenders = _diagonal(popularity < FEW_USERS) @ nearest
        direct = self._largest(nearest.__getitem__, N_NEAREST, N_NEAREST_OF_COMMON)
        direct = direct.maximum(self._lenders)
        self._direct = direct + direct.T + self._nearest(new_words, new_words)

    def additions(self, weights: Any) -> sp.csr_array:
        """What the features add to W, which is sparse or dense, at a `feature_weight` of 1."""
        by_column = weights.T.tocsr() if sp.issparse(weights) else weights.T
        width = weights.size // self._n_items
        rows, columns = (self._largest(W.__getitem__, width, N_LENT) for W in (weights, by_column))
        strongest = rows.max(axis=1).data
        unit = np.float32(strongest.mean() if len(strongest) else 1)
        borrowed = self._borrowed(rows) + self._borrowed(columns).T
        return sp.csr_array(borrowed + DIRECT_WEIGHT * unit * self._direct)

    def _borrowed(self, lent: sp.csr_array) -> sp.csr_array:
        return self._largest(
            lambda rows: self._lenders[rows] @ lent, N_NEAREST * N_LENT, N_BORROWED
        )

    def _nearest(self, words: sp.csr_array, others: sp.csr_array) -> sp.csr_array:
        """A row adds up to nearly 1 for an item with close matches, and to little without."""
        by_word = keep_largest(Rows.of(others.T.tocsr()), ITEMS_PER_WORD, self._ranks)
        items = by_word.to_csr(self._n_items)
        width = ITEMS_PER_WORD * words.nnz // self._n_items
        closeness = self._largest(lambda rows: words[rows] @ items, width, N_NEAREST).power(3)
        return _diagonal(1 / (closeness.sum(axis=1) + 0.5)) @ closeness

    def _largest(self, rows_of: Callable[[slice], Any], width: int, k: int) -> sp.csr_array:
        """The k largest of each row of a square matrix, off its diagonal.

        The rows, which have about `width` entries, are made a few at a time.
        """
        n_items = self._n_items
        step = 1 + _ENTRIES_PER_TASK // min(n_items, width + 1)

        def prune(first: int) -> tuple[Indices, Rows]:
            numbers = np.arange(first, min(first + step, n_items), dtype=np.int32)
            rows = Rows.of(sp.csr_array(rows_of(slice(first, first + step))))
            rows.values[rows.indices == numbers.repeat(rows.lengths)] = 0
            return numbers, keep_largest(rows, k, self._ranks)

        parts = list(as_finished(prune, range(0, n_items, step), self._n_threads))
        largest = join_rows(parts, n_items).to_csr(n_items)
        largest.eliminate_zeros()
        return largest


def _words(table: ItemTable) -> sp.csr_array:
    """Items × words, each row of unit length. The same word in two columns is two words."""
    documents: list[list[str]] = [[] for _ in table.ids]
    split = TfidfVectorizer(token_pattern=r"\w+").build_analyzer()
    for number, column in enumerate(filter(is_feature, table.columns)):
        for words, cell in zip(documents, table.cells(column), strict=True):
            words += (f"{number} {word}" for word in split(" ".join(cell)))
    if not any(documents):
        return sp.csr_array((len(documents), 1), dtype=np.float32)
    words = TfidfVectorizer(analyzer=list, binary=True, dtype=np.float32).fit_transform(documents)
    # TF-IDF alone lets a few broad categories outweigh a brand.
    return sp.csr_array(normalize(words @ _diagonal(np.bincount(words.indices) ** -0.25)))


def _diagonal(values: Any) -> sp.csr_array:
    return sp.diags_array(values.astype(np.float32), format="csr")
