"""Test interactions lined up, by id, with the histories that should predict them."""

import warnings
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp

from oxicuda_py.data.convert import Histories, as_histories, as_interactions
from oxicuda_py.data.ids import IdIndex, listed
from oxicuda_py.data.interactions import Interactions, ValueRule
from oxicuda_py.errors import DimensionMismatch, InvalidData, RecsysWarning
from oxicuda_py.sparse.rows import Offsets, offsets_of


@dataclass(frozen=True)
class HeldOut:
    """A row for each user who has relevant test items, over a model's catalogue."""

    histories: Histories
    relevant: sp.csr_array  # those that the catalogue has
    n_relevant: Offsets  # all of them: an item that the model does not know is a miss

    @classmethod
    def of(cls, items: IdIndex, rule: ValueRule, train: Any, test: Any) -> "HeldOut":
        histories = as_histories(train, items, rule)
        if isinstance(test, pd.DataFrame):
            test = as_interactions(test)
        if isinstance(test, Interactions) and test.rule.threshold is not None:
            rule = replace(rule, threshold=test.rule.threshold)
        known = everything = as_histories(test, items, rule)
        if known.n_unknown:
            everything = as_histories(test, IdIndex(test.item_ids), rule)
        n_relevant = np.diff(_positive(everything.values).indptr).astype(np.int64)
        users = np.flatnonzero(n_relevant)
        if not len(users):
            raise InvalidData(
                "The test data has no interaction with a positive value, so there is nothing to "
                "predict. Hold out more, or lower the threshold."
            )
        rows = IdIndex(histories.user_ids).find(known.user_ids)
        _require_comparable_users(_is_bare(train), _is_bare(test), histories, known)
        values, seen = (_take(part, rows[users]) for part in (histories.values, histories.seen))
        return cls(
            Histories(values, seen, known.user_ids[users], histories.n_unknown, False),
            _take(_positive(known.values), users),
            n_relevant[users],
        )

    def warn_if_mostly_unreachable(self, stacklevel: int) -> None:
        """Such metrics tell of a mistake in the data, not of the model."""
        total = int(self.n_relevant.sum())
        is_new = np.diff(self.histories.seen.indptr) == 0
        causes = {
            "are of items that the model does not know": total - self.relevant.nnz,
            "are of users with no history": int(np.diff(self.relevant.indptr)[is_new].sum()),
            "are in the training data too": self.relevant.multiply(self.histories.seen).nnz,
        }
        if 2 * sum(causes.values()) > total:
            counts = ", ".join(f"{count:,} {cause}" for cause, count in causes.items() if count)
            warnings.warn(
                f"Most of the {total:,} test interactions cannot be predicted: {counts}. Check "
                "that train and test are the two parts of one split, with ids spelled alike.",
                RecsysWarning,
                stacklevel=stacklevel,
            )


def _is_bare(source: Any) -> bool:
    return not isinstance(source, Interactions | pd.DataFrame)


def _require_comparable_users(
    train_is_bare: bool, test_is_bare: bool, train: Histories, test: Histories
) -> None:
    n_train, n_test = len(train.user_ids), len(test.user_ids)
    if train_is_bare and test_is_bare:
        if n_train != n_test:
            raise DimensionMismatch(
                f"train has {n_train:,} rows and test has {n_test:,}. Matrices need the same "
                "users in the same order; Interactions and DataFrames are matched by id."
            )
    elif train_is_bare or test_is_bare:
        bare, named = (train, test) if train_is_bare else (test, train)
        strangers = named.user_ids[IdIndex(bare.user_ids).find(named.user_ids) < 0]
        if len(strangers):
            raise InvalidData(
                f"The users of a matrix are 0…{len(bare.user_ids) - 1}, and the other data names "
                f"{listed(strangers)}. Give train and test both with ids, or both as matrices."
            )


def _positive(values: sp.csr_array) -> sp.csr_array:
    return values if values.data.min(initial=1) > 0 else values > 0


def _take(matrix: sp.csr_array, rows: Offsets) -> sp.csr_array:
    """These rows, and an empty one for each −1."""
    if np.array_equal(rows, np.arange(matrix.shape[0])):
        return matrix
    present = matrix[rows[rows >= 0]]
    lengths = np.zeros(len(rows), np.int64)
    lengths[rows >= 0] = np.diff(present.indptr)
    indptr = offsets_of(lengths).astype(present.indptr.dtype)
    return sp.csr_array((present.data, present.indices, indptr), (len(rows), matrix.shape[1]))
