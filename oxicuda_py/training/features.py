"""Weights from the features of items: an item with few users borrows those of its nearest."""

import re
from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.preprocessing import normalize

from oxicuda_py.data.item_table import ItemTable
from oxicuda_py.errors import argument
from oxicuda_py.io.roles import is_measure, matching
from oxicuda_py.native.pruning import keep_largest
from oxicuda_py.sparse.rows import Offsets, Rows, offsets_of
from oxicuda_py.training.plan import ENTRY_BYTES, Claim, Workspace

N_NEAREST, N_NEAREST_OF_COMMON = 50, 10
# A word leads to at most this many items, so that a common one costs no more than a rare one.
ITEMS_PER_WORD = 500
# An item with fewer users than this borrows. It keeps so many weights, of the strongest so many
# of each of its nearest.
FEW_USERS, N_BORROWED, N_LENT = 3, 200, 100
# What the nearest items themselves count, in units of an item's strongest weight.
DIRECT_WEIGHT = 4

# While the words are Python's strings, they take this for each item and each byte of their text.
_ITEM_BYTES, _TEXT_BYTES = 300, 30
_NO_FEATURES = (
    ".*(availab|active|instock|discontinued|inventory).*|position|published|"
    ".*(cost|urls?|link|images?|imagesrc|timestamp)|(created|updated)(at|on)"
)
# Chinese, Japanese and Thai are written without spaces between the words.
_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff\uff66-\uff9f"
# A word, a pair of neighbouring characters of those scripts, or one of them that stands alone.
_WORD = re.compile(
    rf"([^\W{_UNSPACED}]+)|(?=([{_UNSPACED}]{{2}})).|(?<![{_UNSPACED}])([{_UNSPACED}])"
)


def is_feature(column: str) -> bool:
    """Prices and stock change by the day, and equal numbers or addresses make no items alike."""
    return not (is_measure(column) or matching([column], _NO_FEATURES))


def features_claim(table: ItemTable, popularity: Offsets, workspace: Workspace) -> Claim:
    """The memory of `NearestItems` and of adding its weights to W, if all rows are full."""
    n_items, columns = len(popularity), list(filter(is_feature, table.columns))
    has_words = np.zeros(n_items, np.bool_)
    for column in columns:
        has_words |= list(map(bool, table.cells(column)))
    n_used, n_described = int((popularity > 0).sum()), int(has_words.sum())
    n_few, n_new = (int((popularity[has_words] < users).sum()) for users in (FEW_USERS, 1))
    nearest, lenders = (count * min(N_NEAREST, n_used) for count in (n_described, n_few))
    direct = 2 * (lenders + N_NEAREST_OF_COMMON * (n_described - n_few)) + N_NEAREST * n_new
    added = min(direct + 2 * n_few * min(N_BORROWED, n_used), n_items**2)
    lent = n_used * min(N_LENT, n_used)
    words = _TEXT_BYTES * sum(table.columns[column].nbytes for column in columns)
    searching = words + ENTRY_BYTES * (3 * nearest + lenders + 2 * direct)
    # What is added is held as it is, scaled, and in its sum with W.
    adding = ENTRY_BYTES * (lenders + direct + 3 * max(added, lent + added // 2))
    needed = _ITEM_BYTES * n_items + max(searching, adding)
    remedy = (
        f"Or drop items with few users from {argument('item_features')}, or set "
        f"{argument('feature_weight', 0)}."
    )
    tasks = workspace.task_bytes(n_items, n_items**2)
    return Claim("the features of items", remedy, needed + tasks, 2 * ENTRY_BYTES)


class NearestItems:
    """Each item's nearest by the cosine of their words, which serve every W of one log."""

    def __init__(self, table: ItemTable, popularity: Offsets, workspace: Workspace) -> None:
        self._workspace = workspace
        self._ranks = np.argsort(np.argsort(-popularity, kind="stable")).astype(np.int32)
        words, has_users = _words(table), popularity > 0
        # The more users an item has, the less its features say beside them.
        need = _diagonal(1 / (1 + popularity))
        nearest = need @ self._nearest(words, _diagonal(has_users) @ words)
        # New items are searched apart, or a large new range would find only itself.
        new_words = _diagonal(~has_users) @ words
        self._lenders = _diagonal(popularity < FEW_USERS) @ nearest
        direct = self._strongest(nearest, N_NEAREST_OF_COMMON)
        direct = direct.maximum(self._lenders)
        self._direct = direct + direct.T + self._nearest(new_words, new_words)

    def additions(self, weights: Any) -> sp.csr_array:
        """What the features add to W, which is sparse or dense, at a `feature_weight` of 1."""
        rows = self._strongest(weights, N_LENT)
        columns = self._strongest(weights.T.tocsr() if sp.issparse(weights) else weights.T, N_LENT)
        strongest = rows.max(axis=1).data
        unit = np.float32(strongest.mean() if len(strongest) else 1)
        borrowed = self._product(self._lenders, rows, N_BORROWED)
        borrowed += self._product(self._lenders, columns, N_BORROWED).T.tocsr()
        return sp.csr_array(borrowed + DIRECT_WEIGHT * unit * self._direct)

    def _nearest(self, words: sp.csr_array, others: sp.csr_array) -> sp.csr_array:
        """A row adds up to nearly 1 for an item with close matches, and to little without."""
        by_word = keep_largest(Rows.of(others.T.tocsr()), ITEMS_PER_WORD, self._ranks)
        closeness = self._product(words, by_word.to_csr(len(self._ranks)), N_NEAREST).power(3)
        return _diagonal(1 / (closeness.sum(axis=1) + 0.5)) @ closeness

    def _strongest(self, matrix: Any, k: int) -> sp.csr_array:
        n_items = len(self._ranks)
        work = np.diff(matrix.indptr) if sp.issparse(matrix) else np.full(n_items, n_items)
        return self._workspace.largest(matrix.__getitem__, work, k, self._ranks)

    def _product(self, left: sp.csr_array, right: sp.csr_array, k: int) -> sp.csr_array:
        reached = offsets_of(np.diff(right.indptr)[left.indices])
        work = np.diff(reached[left.indptr])
        return self._workspace.largest(lambda rows: left[rows] @ right, work, k, self._ranks)


def _words(table: ItemTable) -> sp.csr_array:
    """Items × words, each row of unit length. The same word in two columns is two words."""
    documents: list[list[str]] = [[] for _ in table.ids]
    for number, column in enumerate(filter(is_feature, table.columns)):
        for words, cell in zip(documents, table.cells(column), strict=True):
            found = _WORD.findall(" ".join(cell).lower())
            words += (f"{number} {''.join(word)}" for word in found)
    if not any(documents):
        return sp.csr_array((len(documents), 1), dtype=np.float32)
    words = TfidfVectorizer(analyzer=list, binary=True, dtype=np.float32).fit_transform(documents)
    # TF-IDF alone lets a few broad categories outweigh a brand.
    return sp.csr_array(normalize(words @ _diagonal(np.bincount(words.indices) ** -0.25)))


def _diagonal(values: Any) -> sp.csr_array:
    return sp.diags_array(values.astype(np.float32), format="csr")
