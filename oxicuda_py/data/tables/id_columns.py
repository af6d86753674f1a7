"""From a column of ids to the distinct ones, and each row's position among them."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from oxicuda_py.data.events import Mask
from oxicuda_py.data.ids import IdIndex, Ids, as_ids, listed
from oxicuda_py.data.interactions import Interactions, events_of, with_events
from oxicuda_py.data.tables.cells import Column, as_flat, factorize, holds_lists, is_text, matches
from oxicuda_py.errors import argument, warn
from oxicuda_py.sparse.rows import Indices

MISSING = r"(?i)na|n/a|#n/a|<na>|nan|null|\(null\)|nil|none|undefined|\\n"
# A file that was joined from several has a byte-order mark at the start of each part.
_PADDING = " \t\n\r\u00a0\u3000\ufeff"
# A spreadsheet runs a cell that starts like this, unless it is a plain number.
FORMULA = r"(?:\s*[=+\-@]|[\t\r])"
PLAIN_NUMBER = r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?"
_MANY_ROWS = 3


class Encoded(NamedTuple):
    codes: Indices  # −1 where the id is missing
    ids: Ids

    def rows_of(self, which_ids: Mask) -> Mask:
        if not which_ids.any():
            return np.zeros(len(self.codes), bool)
        return np.append(which_ids, False)[self.codes]

    def rows_matching(self, pattern: str) -> Mask:
        return self.rows_of(_matching(self.ids, pattern))

    def select(self, rows: Mask) -> "Encoded":
        codes = self.codes[rows]
        in_use = np.bincount(codes + 1, minlength=len(self.ids) + 1)[1:] > 0
        if in_use.all():
            return Encoded(codes, self.ids)
        # They are sorted again, since with a dropped word among them numbers were sorted as text.
        order, ids = encode_ids(pd.Series(self.ids[in_use], dtype=self.ids.dtype), "")
        positions = np.full(len(in_use) + 1, -1, np.int32)
        positions[:-1][in_use] = order
        return Encoded(positions[codes], ids)


def encode_ids(column: Column, role: str, *, trim: bool = False) -> Encoded:
    """The sorted distinct ids, and each cell's position among them."""
    codes, distinct = _factorize_ids(column, role)
    if pa.types.is_integer(distinct.type):
        order = pc.sort_indices(distinct)
    else:
        if trim:
            distinct = pc.utf8_trim(distinct, _PADDING)
        distinct = pc.if_else(pc.equal(distinct, ""), None, distinct)
        order = _natural_order(distinct)
    ids = distinct.take(order).drop_null().unique()
    positions = pc.index_in(distinct, value_set=ids).fill_null(-1).to_numpy()
    return Encoded(np.append(positions, np.int32(-1))[codes], ids.to_numpy(zero_copy_only=False))


def _factorize_ids(column: Column, role: str) -> tuple[Any, pa.Array]:
    """Codes into an array of int64 or of text. A missing id is a null there, or the code −1."""
    if isinstance(column, pa.ChunkedArray):
        column = as_flat(column, role)
        if is_text(column):
            return factorize(column)
        is_integer = pa.types.is_integer(column.type)  # with a null, pandas would round to floats
        column = column.to_pandas(types_mapper=pd.ArrowDtype if is_integer else None)
    try:
        codes, distinct = pd.factorize(column)
    except (TypeError, pa.ArrowException):
        raise holds_lists(role) from None
    ids = as_ids(distinct, f"The {role} ids")
    return codes, pa.array(ids, pa.large_string() if ids.dtype == object else pa.int64())


def _natural_order(text: pa.Array) -> pa.Array:
    """Numbers sort by value, so that ids have one order whether they are integers or text."""
    if not pc.all(pc.ascii_is_decimal(text)).as_py():
        return pc.sort_indices(text)
    digits = pc.utf8_ltrim(text, "0")
    keys = pa.table({"length": pc.binary_length(digits), "digits": digits, "text": text})
    return pc.sort_indices(keys, [(name, "ascending") for name in keys.column_names])


def _matching(ids: Ids, pattern: str) -> Mask:
    if ids.dtype != object:
        return np.zeros(len(ids), bool)
    return matches(pa.array(ids, pa.large_string()), pattern)


def unprotected(ids: Ids, known: IdIndex) -> Ids:
    """The ids without the apostrophe that a written table has before those like formulas."""
    is_protected = _matching(ids, f"(?s)'+{FORMULA}.*")
    bare = [text[1:] for text in ids[is_protected]]
    if not (known.find(bare) >= 0).any():
        return ids
    if (_matching(ids, f"(?s){FORMULA}.*") & ~_matching(ids, PLAIN_NUMBER)).any():
        return ids  # This table protects nothing, so its apostrophes belong to the ids.
    restored = ids.copy()
    restored[is_protected] = bare
    return restored if len(set(restored)) == len(set(ids)) else ids


def unprotected_pairs(pairs: Interactions, users: IdIndex, items: IdIndex) -> Interactions:
    user_ids, item_ids = unprotected(pairs.user_ids, users), unprotected(pairs.item_ids, items)
    return with_events(pairs, events_of(pairs), user_ids, item_ids)


def warn_of_missing_id(encoded: Encoded, role: str) -> None:
    """NA may be someone's name, so it is reported only where the other ids have digits."""
    is_missing = _matching(encoded.ids, MISSING)
    n_rows, others = np.count_nonzero(encoded.rows_of(is_missing)), encoded.ids[~is_missing]
    if n_rows >= _MANY_ROWS and len(others) and _matching(others, r".*\d.*").mean() > 0.9:
        warn(
            f"The {role} of {n_rows:,} rows is {listed(encoded.ids[is_missing])}. If that means "
            f"unknown, they are wrongly joined into one {role}: pass "
            f"{argument('skip_missing', True)}."
        )


def warn_of_respelled_ids(ids: Ids, role: str) -> None:
    rounded, pointed = (ids[_matching(ids, form)] for form in (r"\d([.,]\d+)?E\+\d\d", r"\d+\.0+"))
    if len(rounded):
        warn(
            f"The {role} id {rounded[0]!r} looks like a long number that a spreadsheet rounded, so "
            f"different {role}s may now share it. Export that column as text."
        )
    elif len(pointed) and _matching(ids, r"\d+(\.0+)?").all():
        wholes = [text.partition(".")[0] for text in pointed]
        if len(twice := np.flatnonzero(pd.Index(wholes).isin(ids))):
            warn(
                f"The {role} ids {pointed[twice[0]]!r} and {wholes[twice[0]]!r} both occur, and "
                f"count as two {role}s. The log has {len(twice):,} such. Export that column as "
                "text, alike in every file."
            )
        else:
            warn(
                f"The {role} id {pointed[0]!r} looks like a whole number that was saved as a "
                f"float. Ids are kept as typed, so it will not match {wholes[0]!r}. Export that "
                "column as text."
            )
