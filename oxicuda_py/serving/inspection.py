"""What is behind a model's scores: explanations, the scores of given pairs, and the weights."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from oxicuda_py.data.events import Events
from oxicuda_py.data.histories import Histories
from oxicuda_py.data.ids import IdIndex, Ids, listed
from oxicuda_py.data.rule import PAIRS_ONLY
from oxicuda_py.errors import warn
from oxicuda_py.serving.contents import Contents
from oxicuda_py.serving.ranking import Progress
from oxicuda_py.serving.recommendations import Recommendations, as_table, names_at
from oxicuda_py.serving.scoring import HistoryValues, Scoring
from oxicuda_py.sparse.keys import owners
from oxicuda_py.sparse.rows import Floats, Offsets, Rows

WEIGHTS_PER_FRAME = 1 << 20
_NONE = np.array([-1])


def explanation(scoring: Scoring, model: Contents, history: Histories, target: int) -> Any:
    """The rows of `weight_frames` that lead from the history to the target."""
    rows, factors, _ = scoring.values_of(history)
    sources, values, kinds = rows.indices, rows.values, np.full(len(rows.indices), -1)
    if scoring.weighs_kinds:
        events: Any = scoring.by_kind(history)
        sources, values, kinds = events.items, events.ratings, events.kinds
    if scoring.fitted.is_sparse:
        lengths, others, entries = scoring.sparse_rows(sources)
        weights, into_target = np.zeros(len(sources), np.float32), others == target
        np.add.at(weights, owners(lengths)[into_target], entries[into_target])
    else:
        weights = np.array([scoring.dense_row(item)[target] for item in sources], np.float32)
    parts = [
        (
            sources,
            values,
            kinds,
            weights * scoring.kind_weights[kinds] if scoring.weighs_kinds else weights,
        )
    ]
    if scoring.blend is not None and factors is not None:
        parts.append((_NONE, factors, _NONE, scoring.blend[[target]]))
    if model.kinds is not None:
        events = (events := scoring.by_kind(history)).select(events.items == target)
        own = scoring.own_weights[events.kinds] * model.kinds.rates[events.kinds, target]
        parts.append((events.items, events.ratings, events.kinds, own))
    sources, values, kinds, weights = map(np.concatenate, zip(*parts, strict=True))
    order = np.argsort(-(products := values * weights), kind="stable")
    order, ids = order[products[order] != 0], model.items.ids
    items = ids[sources[order]]
    if scoring.blend is not None:
        items = np.where(sources[order] < 0, np.array(None), items)
    columns = {"value": values[order], "weight": weights[order], "contribution": products[order]}
    columns |= _kinds_at(model, kinds[order]) | names_at(model.table, sources[order])
    types = {} if scoring.blend is None else {"item": _nullable_type(ids)}
    return as_table({"item": items, **columns}, types)


def _kinds_at(model: Contents, kinds: Any) -> dict[str, Any]:
    return {} if model.kinds is None else {"event": np.array([*model.kinds.names, None])[kinds]}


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
    """All rows in order, then what kinds add to their own items, and last the blend."""
    import scipy.sparse as sp

    matrix, blend = scoring.weights.matrix, scoring.blend
    ids, n_items = model.items.ids, scoring.n_items
    types = {} if blend is None else {"item": _nullable_type(ids)}

    def frame(item_ids: Any, items: Any, others: Any, weights: Floats, kind: int = -1) -> Any:
        columns = {"item": item_ids, "neighbor": ids[others], "weight": weights}
        columns |= _kinds_at(model, np.full(len(others), kind))
        return as_table(columns | names_at(model.table, items, others), types)

    if sp.issparse(matrix):
        cuts = matrix.indptr.searchsorted(np.arange(0, matrix.nnz, WEIGHTS_PER_FRAME))
    else:
        cuts = np.arange(0, n_items, max(1, WEIGHTS_PER_FRAME // n_items))
    for start, stop in pairwise(np.unique([0, *cuts, n_items]).tolist()):
        rows = Rows.of(sp.csr_array(matrix[start:stop]))
        items = start + owners(rows.lengths)
        for kind, factor in enumerate(scoring.kind_weights) if scoring.weighs_kinds else [(-1, 1)]:
            if factor:
                yield frame(ids[items], items, rows.indices, factor * rows.values, kind)
        if progress is not None:
            progress(stop / n_items)
    for kind, rates in enumerate(model.kinds.rates if model.kinds else ()):
        items = np.flatnonzero(own := scoring.own_weights[kind] * rates)
        yield frame(ids[items], items, items, own[items], kind)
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
    if len(lacking := model.items.ids[index.find(model.items.ids) < 0]):
        warn(
            f"The table of titles does not describe {len(lacking):,} of the model's items, such as "
            f"{listed(lacking[:2])}, so their cells are empty. Add them, spelled as in the log."
        )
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


def pair_scores(
    pairs: Events, items: Offsets, scoring: Scoring, histories: HistoryValues
) -> Floats:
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
