"""What is behind a model's scores: explanations, the scores of given pairs, and the weights."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from oxicuda_py.data.events import Events
from oxicuda_py.data.histories import Histories
from oxicuda_py.data.ids import IdIndex, Ids, listed
from oxicuda_py.data.rule import PAIRS_ONLY
from oxicuda_py.errors import warn
from oxicuda_py.serving.ranking import Progress
from oxicuda_py.serving.scoring import Scoring
from oxicuda_py.sparse.keys import owners
from oxicuda_py.sparse.rows import Floats, Rows

WEIGHTS_PER_FRAME = 1 << 20


def explanation(scoring: Scoring, ids: Ids, history: Rows, target: int) -> Any:
    """A DataFrame or, where pandas is not installed, a dict of the same columns."""
    sources, values = history.indices, history.values
    if scoring.fitted.is_sparse:
        rows, weights = scoring.sparse_rows(sources), np.zeros(len(sources), np.float32)
        into_target = rows.indices == target
        np.add.at(weights, owners(rows.lengths)[into_target], rows.values[into_target])
    else:
        weights = np.array([scoring.dense_row(item)[target] for item in sources], np.float32)
    if scoring.bonus is not None:
        sources, values = np.append(sources, -1), np.append(values, np.float32(1))
        weights = np.append(weights, scoring.bonus[target])
    parts = values * weights
    order = np.argsort(-parts, kind="stable")
    order = order[parts[order] != 0]
    items = ids[sources[order]]
    if scoring.bonus is not None:
        items = np.where(sources[order] < 0, np.array(None), items)
    columns = {"value": values[order], "weight": weights[order], "contribution": parts[order]}
    try:
        import pandas as pd
    except ImportError:
        return {"item": items, **columns}
    items = items if scoring.bonus is None else pd.Series(items, dtype=_nullable_type(ids))
    return pd.DataFrame({"item": items, **columns})


def weight_frames(scoring: Scoring, ids: Ids, progress: Progress) -> Iterator[Any]:
    """All rows in order, and then the bonus as a row without an item."""
    import pandas as pd
    import scipy.sparse as sp

    matrix, n_items, bonus = scoring.weights.matrix, len(ids), scoring.bonus
    if sp.issparse(matrix):
        cuts = matrix.indptr.searchsorted(np.arange(0, matrix.nnz, WEIGHTS_PER_FRAME))
    else:
        cuts = np.arange(0, n_items, max(1, WEIGHTS_PER_FRAME // n_items))
    for start, stop in pairwise(np.unique([0, *cuts, n_items]).tolist()):
        rows = Rows.of(sp.csr_array(matrix[start:stop]))
        items, neighbors = np.repeat(ids[start:stop], rows.lengths), ids[rows.indices]
        frame = pd.DataFrame({"item": items, "neighbor": neighbors, "weight": rows.values})
        yield frame if bonus is None else frame.astype({"item": _nullable_type(ids)})
        if progress is not None:
            progress(stop / n_items)
    if bonus is not None:
        blended = np.flatnonzero(bonus)
        nothing = pd.Series([None] * len(blended), dtype=_nullable_type(ids))
        yield pd.DataFrame({"item": nothing, "neighbor": ids[blended], "weight": bonus[blended]})


def each_item_alone(ids: Ids, positions: NDArray[np.integer], single: bool) -> Histories:
    """A history for each of these items, whose user is the item itself."""
    indptr, items = np.arange(len(positions) + 1, dtype=np.int32), positions.astype(np.int32)
    events = Events(indptr, items, len(ids), lines=np.zeros_like(items))
    return Histories(events, PAIRS_ONLY, ids[positions], ids[:0], single)


def pair_scores(
    pairs: Events, item_ids: Ids, scoring: Scoring, catalogue: IdIndex, histories: Rows
) -> Floats:
    """A score for each event, which is NaN if the catalogue lacks its item."""
    items = catalogue.find(item_ids)[pairs.items]
    if (items < 0).all():
        warn(
            f"The model knows no item of the pairs, such as {listed(item_ids[:1])}. Its own are "
            f"spelled like {listed(catalogue.ids[:1])}."
        )
    users, known = pairs.users.astype(np.int64), np.flatnonzero(items >= 0)
    keys, places = np.unique(users[known] << 32 | items[known], return_inverse=True)
    indptr = np.searchsorted(keys >> 32, np.arange(pairs.shape[0] + 1))
    wanted = Rows(indptr, (keys & 0xFFFFFFFF).astype(np.int32), np.empty(0, np.float32))
    scores = np.full(len(pairs), np.nan, np.float32)
    scores[known] = scoring.scores_at(histories, wanted)[places]
    return scores


def _nullable_type(ids: Ids) -> Any:
    """With this type, whole numbers stay whole beside a missing id."""
    return object if ids.dtype == object else "Int64"
