"""Tables of what is behind a model's scores: explanations, similar items and the weights."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain

import numpy as np
import pandas as pd
import scipy.sparse as sp
from numpy.typing import NDArray

from oxicuda_py.data.convert import Histories
from oxicuda_py.data.ids import Ids
from oxicuda_py.models.ranking import Progress, Ranking
from oxicuda_py.models.scoring import Scoring

WEIGHTS_PER_FRAME = 1 << 20


def explanation(scoring: Scoring, ids: Ids, history: sp.csr_array, target: int) -> pd.DataFrame:
    sources, values = history.indices, history.data
    weights = scoring.weights.into(target, sources)
    if scoring.bonus is not None:
        sources, values = np.append(sources, -1), np.append(values, np.float32(1))
        weights = np.append(weights, scoring.bonus[target])
    parts = values * weights
    order = np.argsort(-parts, kind="stable")
    order = order[parts[order] != 0]
    items = ids[sources[order]] if scoring.bonus is None else _ids_or_none(ids, sources[order])
    columns = {"value": values[order], "weight": weights[order], "contribution": parts[order]}
    return pd.DataFrame({"item": items, **columns})


def weight_frames(scoring: Scoring, ids: Ids, progress: Progress) -> Iterator[pd.DataFrame]:
    frames = scoring.weights.frames(ids, WEIGHTS_PER_FRAME, progress)
    if scoring.bonus is None:
        return frames
    blended = np.flatnonzero(scoring.bonus)
    nothing = _ids_or_none(ids, np.full(len(blended), -1))
    last = pd.DataFrame(
        {"item": nothing, "neighbor": ids[blended], "weight": scoring.bonus[blended]}
    )
    return (frame.astype({"item": nothing.dtype}) for frame in chain(frames, [last]))


def each_item_alone(ids: Ids, positions: NDArray[np.integer]) -> Histories:
    """A history for each of these items, whose user is the item itself."""
    parts = np.ones(len(positions), np.float32), positions, np.arange(len(positions) + 1)
    alone = sp.csr_array(parts, shape=(len(positions), len(ids)))
    return Histories(alone, alone, ids[positions], ids[:0], False)


def neighbors(ranking: Ranking, of_one: bool) -> pd.DataFrame:
    """From a ranking of `each_item_alone`."""
    frame = replace(ranking, adds_bonus=False).whole().to_frame()
    if of_one:
        return frame[["item", "score"]]
    return frame.rename(columns={"user": "item", "item": "neighbor"})


def _ids_or_none(ids: Ids, positions: NDArray[np.integer]) -> pd.Series:
    """Missing for the position −1. Whole numbers stay whole."""
    chosen = pd.Series(ids[positions], dtype=object if ids.dtype == object else "Int64")
    return chosen.mask(positions < 0, None)
