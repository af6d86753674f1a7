"""The scores of given pairs of user and item."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from oxicuda_py.data.convert import Histories, with_ids
from oxicuda_py.data.ids import IdIndex, Ids, listed
from oxicuda_py.data.interactions import Interactions, events_of
from oxicuda_py.data.rule import PAIRS_ONLY
from oxicuda_py.data.tables.frames import is_frame
from oxicuda_py.errors import InvalidData, RecsysError, warn
from oxicuda_py.models.scoring import Scoring
from oxicuda_py.sparse.rows import Floats, Rows


def as_pairs(source: Any) -> Interactions | None:
    """From a table or rows, even of numbers alone. None if there are no rows."""
    if (is_frame(source) or isinstance(source, list | tuple | np.ndarray)) and not len(source):
        return None
    try:
        pairs = with_ids(source, PAIRS_ONLY, time_column=False)
        if pairs is None and np.ndim(source) == 2 and np.shape(source)[1] == 2:
            pairs = with_ids(pd.DataFrame(source), PAIRS_ONLY)
    except RecsysError as error:
        raise type(error)(f"pairs: {error}") from None
    except ValueError:  # rows of unequal length
        pairs = None
    if pairs is None:
        raise InvalidData(
            "pairs must be a table with the columns user and item, or rows of the two."
        )
    return pairs


def given_order(pairs: Interactions) -> Any:
    lines = events_of(pairs).lines
    return slice(None) if lines is None else np.argsort(lines)


def pair_scores(
    pairs: Interactions,
    scoring: Scoring,
    catalogue: IdIndex,
    histories_of: Callable[[Ids], Histories],
) -> Floats:
    events = events_of(pairs)
    positions = catalogue.find(pairs.item_ids)
    items = positions[events.items]
    if (items < 0).all():
        warn(
            f"The model knows no item of the pairs, such as {listed(pairs.item_ids[:1])}. Its own "
            f"are spelled like {listed(catalogue.ids[:1])}."
        )
    users, known = events.users, np.flatnonzero(items >= 0)
    keys, places = np.unique(
        users[known].astype(np.int64) << 32 | items[known], return_inverse=True
    )
    indptr = np.searchsorted(keys >> 32, np.arange(pairs.shape[0] + 1))
    wanted = Rows(indptr, (keys & 0xFFFFFFFF).astype(np.int32), np.empty(0, np.float32))
    scores = np.full(len(events), np.nan, np.float32)
    scores[known] = scoring.scores_at(Rows.of(histories_of(pairs.user_ids).values), wanted)[places]
    return scores[given_order(pairs)]
