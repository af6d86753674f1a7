"""What a column of cells holds, and how it becomes ids or numbers."""

import re
from collections.abc import Callable, Sequence
from statistics import median
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from oxicuda_py.data.events import Mask
from oxicuda_py.data.ids import ROUNDED, IdIndex, Ids, as_ids, rounded_id
from oxicuda_py.data.item_table import Cells
from oxicuda_py.errors import InvalidData, argument
from oxicuda_py.sparse.rows import Doubles, Indices

Column: TypeAlias = pa.ChunkedArray | pd.Series
Sample = Sequence[str]  # the first cells of a column, as text

SAMPLE_ROWS = 1000
# A spreadsheet runs a cell that starts like this, unless it is a plain number.
FORMULA = r"(?:\s*[=+\-@]|[\t\r])"
PLAIN_NUMBER = r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?"
TOTAL = r"(?i)((grand|sub)[ -]?)?totals?( general| \(.*\))?:?|sum(me)?:?|gesamt(summe)?:?"
# A file that was joined from several has a byte-order mark at the start of each part.
_PADDING = " \t\n\r\u00a0\u3000\ufeff"
_NUMBER = re.compile(r"(?i)[-+−]?([\d.,]*\d\.?(e[-+]?\d+)?|nan|inf|infinity)")
_DATE = re.compile(
    r"(?i)\d{1,4}([-/.]) ?\d\d?\1 ?\d{1,4}(\D.*)?|\d{8}T\d{4}.*|"
    r"(?=.*\d\d).{0,16}\b(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\b.{2,40}"
)
# Below Unix times since 1970-05 and dates such as 20240131, and above any usual play count.
_SMALLEST_TIME = 1e7
# Seconds to nanoseconds from 1995 to 2033, or a date such as 20240131.
_RECENT_NUMBER = re.compile(
    r"([89]\d{8}|1\d{9})(\d{3}){0,3}(\.\d+)?|(199|20[0-3])\d(0[1-9]|1[0-2])[0-3]\d(\d{4}|\d{6})?"
)
_YEAR_OR_CLOCK = re.compile(r"(?<!\d)(19|20)\d\d(?!\d)|\d:\d\d|^\d{8}T|^\d\d?([/.])\d\d?\2\d\d$")


def is_number(cell: str) -> bool:
    return len(cell) < 64 and bool(_NUMBER.fullmatch(cell))


def kind_of(cells: Sample) -> str:
    """What most of the cells are: "number", "time", "text" or "empty"."""
    if not (filled := [cell for cell in cells if cell]):
        return "empty"
    if 2 * sum(bool(_DATE.fullmatch(cell[:64])) for cell in filled) > len(filled):
        return "time"
    if 2 * sum(map(is_number, filled)) < len(filled):
        return "text"
    return "time" if median(whole_parts(filled) or [0]) >= _SMALLEST_TIME else "number"


def whole_parts(cells: Sample) -> list[float]:
    pattern = re.compile(r"\d{1,3}(,\d{3}){2,}|\d+(\.\d*)?([eE]\+?\d+)?")
    found = (pattern.match(cell[:64]) for cell in cells)
    return [float(match[0].replace(",", "")) for match in found if match]


def surely_times(cells: Sample) -> bool:
    """Whether most cells are dates with a year or a clock, or all are Unix times of our day."""
    filled = [cell[:64] for cell in cells if cell]
    if all(map(is_number, filled)):
        return bool(filled) and all(map(_RECENT_NUMBER.fullmatch, filled))
    dates = [cell for cell in filled if _YEAR_OR_CLOCK.search(cell) and _DATE.fullmatch(cell)]
    return 2 * len(dates) > len(filled)


class BadCell(Exception):
    """A fault in one row. The caller knows where in the source that row is."""

    def __init__(self, row: int | np.integer, complaint: str) -> None:
        super().__init__(complaint)
        self.row = int(row)


def shown(column: pa.Array | pa.ChunkedArray, row: int | np.integer) -> str:
    """A cell, for a message."""
    value = as_text(column.slice(row, 1))[0].as_py()
    return repr(value[:60]) if value else "missing"


def is_text(column: pa.ChunkedArray) -> bool:
    return column.type in (pa.string(), pa.large_string())


def as_arrow(column: Column | pa.Array) -> pa.ChunkedArray:
    """The column with a plain type. Values of mixed types become text."""
    if isinstance(column, pd.Series):
        try:
            column = pa.array(column)
        except (pa.ArrowException, TypeError, OverflowError):
            column = pa.array(column.astype("string"))
    column = pa.chunked_array([column]) if isinstance(column, pa.Array) else column
    is_coded = pa.types.is_dictionary(column.type)
    plain = column.type.value_type if is_coded else column.type
    plain = pa.large_string() if plain == pa.string_view() else plain
    if is_coded:  # Arrow cannot pick from a dictionary of views, as Polars makes them.
        chunks = [chunk.dictionary.cast(plain).take(chunk.indices) for chunk in column.chunks]
        return pa.chunked_array(chunks, plain)
    return column if column.type == plain else column.cast(plain)


def as_text(column: Column | pa.Array) -> pa.ChunkedArray:
    """Any column as text, in which the members of a list are joined by |."""
    column = as_arrow(column)
    try:
        return column.cast(pa.large_string())
    except pa.ArrowException:
        cells = ("|".join(map(str, c)) if type(c) is list else c for c in column.to_pylist())
        return pa.chunked_array([[None if c is None else str(c) for c in cells]], pa.large_string())


def matches(text: pa.Array | pa.ChunkedArray | Ids, pattern: str) -> Mask:
    """Which cells or ids are text that matches `pattern` from end to end."""
    if isinstance(text, np.ndarray):
        if text.dtype != object:
            return np.zeros(len(text), bool)
        text = pa.array(text, pa.large_string())
    found = pc.match_substring_regex(text, f"^(?:{pattern})$").fill_null(False)
    return found.to_numpy(zero_copy_only=False)


def factorize(column: pa.ChunkedArray) -> tuple[Indices, pa.Array]:
    """Each cell's position among the distinct values, and those values. Null is one of them."""
    if not (chunks := pc.dictionary_encode(column, null_encoding="encode").chunks):
        return np.empty(0, np.int32), pa.array([], column.type)
    return np.concatenate([chunk.indices.to_numpy() for chunk in chunks]), chunks[-1].dictionary


def by_distinct(column: pa.ChunkedArray, convert: Callable[[pa.Array], NDArray[Any]]) -> Any:
    """Convert each distinct cell once."""
    codes, distinct = factorize(column)
    try:
        return convert(distinct)[codes]
    except BadCell as fault:
        raise BadCell((codes == fault.row).argmax(), str(fault)) from None


class Encoded(NamedTuple):
    codes: Indices  # −1 where the id is missing
    ids: Ids

    def rows_of(self, which_ids: Mask) -> Mask:
        if not which_ids.any():
            return np.zeros(len(self.codes), bool)
        return np.append(which_ids, False)[self.codes]

    def take(self, rows: NDArray[Any]) -> "Encoded":
        """These rows, with only the ids that they have."""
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
    keys = {"id": distinct}
    if is_text(distinct):
        distinct = pc.utf8_trim(distinct, _PADDING) if trim else distinct
        distinct = pc.if_else(pc.equal(distinct, ""), None, distinct)
        if pc.all(pc.ascii_is_decimal(distinct)).as_py() is False:
            distinct = _in_one_spelling(distinct, role)
        keys = {"id": distinct}
        if pc.all(pc.ascii_is_decimal(distinct)).as_py():
            # Numbers sort by value, so that ids have one order whether they are integers or text.
            digits = pc.utf8_ltrim(distinct, "0")
            keys = {"length": pc.binary_length(digits), "digits": digits} | keys
    order = pc.sort_indices(pa.table(keys), [(name, "ascending") for name in keys])
    ids = distinct.take(order).drop_null().unique()
    positions = pc.index_in(distinct, value_set=ids).fill_null(-1).to_numpy()
    return Encoded(np.append(positions, np.int32(-1))[codes], ids.to_numpy(zero_copy_only=False))


def _factorize_ids(column: Column, role: str) -> tuple[Any, pa.Array]:
    """Codes into an array of int64 or of text. A missing id is a null there, or the code −1."""
    if isinstance(column, pa.ChunkedArray):
        column = as_arrow(column)
        if is_text(column) or pa.types.is_signed_integer(column.type):
            codes, distinct = factorize(column)
            return codes, distinct if is_text(column) else distinct.cast(pa.int64())
    try:
        if isinstance(column, pa.ChunkedArray):
            is_integer = pa.types.is_integer(column.type)  # pandas would round those with a null.
            column = column.to_pandas(types_mapper=pd.ArrowDtype if is_integer else None)
        codes, distinct = pd.factorize(column)
    except (TypeError, pa.ArrowException):
        raise InvalidData(
            f"The {role} column holds lists or nested objects. Give each {role} a row of its own "
            "with DataFrame.explode, and each field a column with pandas.json_normalize."
        ) from None
    ids = as_ids(distinct, f"The {role} ids")
    return codes, pa.array(ids, pa.large_string() if ids.dtype == object else pa.int64())


def _in_one_spelling(ids: pa.Array, role: str) -> pa.Array:
    """Where an id is written both as 7 and as 7.0, all such ids lose their points."""
    odd = ids.filter(matches(ids, rf"\d+\.\d+|{ROUNDED}"))
    if (is_rounded := matches(odd, ROUNDED)).any():
        raise rounded_id(odd[is_rounded.argmax()].as_py(), f"{role} id")
    # Beside an id such as 7.5, the digits after the point belong to the id.
    if not len(odd) or not matches(odd, r"\d+\.0+").all():
        return ids
    wholes = pc.replace_substring_regex(ids, r"^(\d+)\.0+$", r"\1")
    return wholes if len(wholes.unique()) < len(ids.unique()) else ids


def by_item(items: Encoded, column: Column) -> Cells:
    """For each item, the distinct texts of its rows, with the latest last."""
    codes, distinct = factorize(as_text(column))
    texts = pc.utf8_trim_whitespace(distinct).to_pylist()
    pairs = pd.DataFrame({"item": items.codes, "text": codes}).drop_duplicates(keep="last")
    cells: Cells = [[] for _ in items.ids]
    for item, code in pairs.to_numpy().tolist():
        cells[item] += [texts[code]] if texts[code] else []
    return cells


def unprotected(ids: Ids, known: IdIndex) -> Ids:
    """The ids without the apostrophe that keeps a spreadsheet from seeing a formula or a number."""
    is_protected = matches(ids, rf"(?s)'+{FORMULA}.*|'\d+")
    bare = [text[1:] for text in ids[is_protected]]
    if not known.count(bare) or known.count(ids[is_protected & matches(ids, r"'\d+")]):
        return ids
    if (matches(ids, f"(?s){FORMULA}.*") & ~matches(ids, PLAIN_NUMBER)).any():
        return ids  # This table protects nothing, so its apostrophes belong to the ids.
    restored = ids.copy()
    restored[is_protected] = bare
    return restored if len(set(restored)) == len(set(ids)) else ids


def parse_numbers(text: pa.Array, decimal: str | None, separator: str | None = None) -> Doubles:
    """Numbers as people write them, and NaN where a cell is none."""
    text = pc.utf8_lower(pc.utf8_trim_whitespace(text))
    for word, meaning in {"true": "1", "false": "0", "−": "-"}.items():
        text = pc.replace_substring(text, word, meaning)
    fits = {mark: matches(text, _number_pattern(mark)) for mark in ".,"}
    if not decimal and (fits["."] == fits[","]).all():
        # Files with semicolons come from places where 1.234 may be a thousand and more.
        doubtful = fits["."] & matches(text, ".*[.,].*" if separator == ";" else ".*,.*")
        if doubtful.any():
            raise BadCell(
                doubtful.argmax(),
                f"the rating {shown(text, doubtful.argmax())} could hold a decimal mark or a "
                f"thousands mark. Name the decimal mark: {argument('decimal', '.')} or "
                f"{argument('decimal', ',')}.",
            )
    decimal = decimal or max(fits, key=lambda mark: fits[mark].sum())
    text = pc.if_else(fits[decimal], text, None)
    text = pc.replace_substring_regex(text, rf"[^-+\de{decimal}]|^\+", "")
    numbers = pc.replace_substring(text, decimal, ".").cast(pa.float64())
    return numbers.to_numpy(zero_copy_only=False)


def _number_pattern(decimal: str) -> str:
    group_marks = f"[{',' if decimal == '.' else '.'} '\u00a0\u202f]"
    whole = rf"\d+|[1-9]\d{{0,2}}(?:{group_marks}\d{{3}})+"
    return rf"[-+]?(?:(?:{whole})(?:[{decimal}]\d*)?|[{decimal}]\d+)(?:e[-+]?\d+)?"
