"""Ratings, as people write numbers, or from kinds of event."""

from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from oxicuda_py.data.rule import kind_name
from oxicuda_py.data.tables.cells import BadCell, by_distinct, factorize, is_text, matches, shown
from oxicuda_py.errors import InvalidData, argument
from oxicuda_py.sparse.rows import Doubles, Floats

_REMEDY = (
    f"Mend or remove the row, choose another {argument('rating_column')}, or pass "
    f"{argument('rating_column', False)}."
)
_EMPTY = r"(?i)\s*(|na|n/a|#n/a|<na>|null|none|\\n)\s*"
_WORDS = {"true": "1", "false": "0", "−": "-"}


def parse_ratings(
    column: pa.ChunkedArray,
    decimal: str | None,
    separator: str | None,
    may_be_empty: bool,
    dtype: Any,
) -> NDArray[np.floating]:
    with np.errstate(over="ignore"):
        if is_text(column):
            parse = partial(parse_numbers, decimal=decimal, separator=separator)
            ratings = by_distinct(column, lambda text: parse(text).astype(dtype))
        else:
            try:
                ratings = column.cast(pa.float64(), safe=False).to_numpy().astype(dtype)
            except pa.ArrowException:
                raise InvalidData(
                    f"The ratings are {column.type}, not numbers. {_REMEDY}"
                ) from None
    finite = np.isfinite(ratings)
    if may_be_empty and not finite.all():
        finite |= column.is_null(nan_is_null=True).to_numpy()
        if is_text(column):
            finite |= matches(column, _EMPTY)
    if not finite.all():
        row = finite.argmin()
        complaint = (
            f"the rating is {shown(column, row)}, and must be a finite {ratings.dtype} number."
        )
        raise BadCell(row, f"{complaint} {_REMEDY}")
    return ratings


def ratings_of_kinds(column: pa.ChunkedArray, values: dict[str, float]) -> Floats:
    codes, distinct = factorize(column)
    kinds = [kind_name(kind) for kind in distinct.to_pylist()]
    if unknown := [code for code, kind in enumerate(kinds) if kind not in values]:
        raise BadCell(
            (codes == unknown[0]).argmax(),
            f"the kind of event is {shown(distinct, unknown[0])}, and {argument('event_values')} "
            f"has only {', '.join(map(repr, list(values)[:12]))}. Give it a value: 0 if it should "
            "not count.",
        )
    return np.array([values[kind] for kind in kinds], np.float32)[codes]


def parse_numbers(text: pa.Array, decimal: str | None, separator: str | None = None) -> Doubles:
    """NaN where a cell is no number."""
    text = pc.utf8_lower(pc.utf8_trim_whitespace(text))
    for word, meaning in _WORDS.items():
        text = pc.replace_substring(text, word, meaning)
    decimal = decimal or _decimal_mark(text, separator)
    text = pc.if_else(matches(text, _number_pattern(decimal)), text, None)
    plain = pc.replace_substring_regex(text, _group_marks(decimal) + r"|^\+", "")
    return (
        pc.replace_substring(plain, decimal, ".").cast(pa.float64()).to_numpy(zero_copy_only=False)
    )


def _group_marks(decimal: str) -> str:
    return f"[{',' if decimal == '.' else '.'} '\u00a0\u202f]"


def _number_pattern(decimal: str) -> str:
    whole = rf"\d+|[1-9]\d{{0,2}}(?:{_group_marks(decimal)}\d{{3}})+"
    return rf"[-+]?(?:(?:{whole})(?:[{decimal}]\d*)?|[{decimal}]\d+)(?:e[-+]?\d+)?"


def _decimal_mark(text: pa.Array, separator: str | None) -> str:
    """The mark under which more of the cells are numbers."""
    with_point, with_comma = (matches(text, _number_pattern(mark)) for mark in ".,")
    if (with_point != with_comma).any():
        return "." if with_point.sum() >= with_comma.sum() else ","
    # Files with semicolons come from places where 1.234 may be a thousand and more.
    doubtful = with_point & matches(text, ".*[.,].*" if separator == ";" else ".*,.*")
    if doubtful.any():
        raise BadCell(
            doubtful.argmax(),
            f"the rating {shown(text, doubtful.argmax())} could hold a decimal mark or a thousands "
            f"mark. Name the decimal mark: {argument('decimal', '.')} or "
            f"{argument('decimal', ',')}.",
        )
    return "."
