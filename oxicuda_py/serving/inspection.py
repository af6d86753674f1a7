"""What is behind a model's scores: explanations, the scores of given pairs, and the weights."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from oxicuda_py.data.events import Events
from oxicuda_py.data.histories import Histories
from oxicuda_py.data.ids import IdIndex, Ids
from oxicuda_py.data.rule import PAIRS_ONLY
from oxicuda_py.serving.contents import Contents
from oxicuda_py.serving.ranking import Progress
from oxicuda_py.serving.recommendations import Recommendations, as_table, names_at
from oxicuda_py.serving.scoring import Scoring
from oxicuda_py.sparse.keys import owners
from oxicuda_py.sparse.rows import Floats, Offsets, Rows

WEIGHTS_PER_FRAME = 1 << 20


def explanation(scoring: Scoring, model: Contents, history: Rows, target: int) -> Any:
    ids, sources, values = model.items.ids, history.indices, history.values
    if scoring.fitted.is_sparse:
        lengths, others, entries = scoring.sparse_rows(sources)
        weights, into_target = np.zeros(len(sources), np.float32), others == target
        np.add.at(weights, owners(lengths)[into_target], entries[into_target])
    else:
        weights = np.array([scoring.dense_row(item)[target] for item in sources], np.float32)
    if scoring.blend is not None:
        sources, values = np.append(sources, -1), np.append(values, np.float32(1))
        weights = np.append(weights, scoring.blend[target])
    parts = values * weights
    order = np.argsort(-parts, kind="stable")
    order = order[parts[order] != 0]
    items = ids[sources[order]]
    if scoring.blend is not None:
        items = np.where(sources[order] < 0, np.array(None), items)
    columns = {"value": values[order], "weight": weights[order], "contribution": parts[order]}
    types = {} if scoring.blend is None else {"item": _nullable_type(ids)}
    return as_table({"item": items, **columns, **names_at(model.table, sources[order])}, types)


def neighbors(lists: Recommendations, positions: NDArray[np.integer], model: Contents) -> Any:
    """The lists of `each_item_alone`, as a table."""
    ids, indices = model.items.ids, lists.indices
    if indices.ndim == 1:
        return as_table(
            {"item": ids[indices], "score": lists.scores, **names_at(model.table, indices)}
        )
    rows, places = filled = np.nonzero(indices >= 0)
    items, others = positions[rows], indices[filled]
    columns = {"item": ids[items], "rank": places + 1, "neighbor": ids[others]}
    return as_table(
        columns | {"score": lists.scores[filled]} | names_at(model.table, items, others)
    )


def weight_frames(scoring: Scoring, model: Contents, progress: Progress) -> Iterator[Any]:
    """All rows in order, and then the blend as a row without an item."""
    import scipy.sparse as sp

    matrix, blend = scoring.weights.matrix, scoring.blend
    ids, n_items = model.items.ids, scoring.n_items
    types = {} if blend is None else {"item": _nullable_type(ids)}

    def frame(item_ids: Any, items: Any, others: Any, weights: Floats) -> Any:
        columns = {"item": item_ids, "neighbor": ids[others], "weight": weights}
        return as_table(columns | names_at(model.table, items, others), types)

    if sp.issparse(matrix):
        cuts = matrix.indptr.searchsorted(np.arange(0, matrix.nnz, WEIGHTS_PER_FRAME))
    else:
        cuts = np.arange(0, n_items, max(1, WEIGHTS_PER_FRAME // n_items))
    for start, stop in pairwise(np.unique([0, *cuts, n_items]).tolist()):
        rows = Rows.of(sp.csr_array(matrix[start:stop]))
        items = start + owners(rows.lengths)
        yield frame(ids[items], items, rows.indices, rows.values)
        if progress is not None:
            progress(stop / n_items)
    if blend is not None:
        blended = np.flatnonzero(blend)
        yield frame([None] * len(blended), np.full(len(blended), -1), blended, blend[blended])


def with_titles(
    frames: Iterable[Any], source: Any, model: Contents, options: Mapping[str, Any]
) -> Iterator[Any]:
    """Add the columns of another table of items, in place of the model's own names."""
    from oxicuda_py.io import read_features

    table = read_features(source, {**(model.reading or {}), **options}, model.items)
    own, index = model.table and model.table.name_column, IdIndex(table.ids)
    for frame in frames:
        frame = frame.drop(columns=[own, f"item_{own}"], errors="ignore")
        # Beside neighbors, the items' columns have a prefix.
        prefixes = {"item": "item_", "neighbor": ""} if "neighbor" in frame else {"item": ""}
        for role, prefix in prefixes.items():
            rows, has_id = np.full(len(frame), -1), frame[role].notna().to_numpy()
            rows[has_id] = index.find(frame[role][has_id])
            for column in table.columns:
                name = prefix + column
                while name in frame or not name:
                    name = f"{role}_{name}"
                frame[name] = table.texts(column)[rows]
        yield frame


def each_item_alone(ids: Ids, positions: NDArray[np.integer], single: bool) -> Histories:
    """A history for each of these items, whose user is the item itself."""
    indptr, items = np.arange(len(positions) + 1, dtype=np.int32), positions.astype(np.int32)
    events = Events(indptr, items, len(ids), lines=np.zeros_like(items))
    return Histories(events, PAIRS_ONLY, ids[positions], ids[:0], single)


def pair_scores(pairs: Events, items: Offsets, scoring: Scoring, histories: Rows) -> Floats:
    """A score for each event, from its item's place in the catalogue. It is NaN for −1."""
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
