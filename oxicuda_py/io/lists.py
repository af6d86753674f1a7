"""Text in which a line is a user, followed by all that user's items."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from oxicuda_py.choices import Choice, Choices
from oxicuda_py.data.events import Events
from oxicuda_py.data.interactions import Interactions, Reading, from_events
from oxicuda_py.data.matrices import check_entry_count, check_shape
from oxicuda_py.data.tables.cells import comment_pattern, matches
from oxicuda_py.data.tables.id_columns import encode_ids
from oxicuda_py.data.tables.options import Options
from oxicuda_py.errors import InvalidData, argument
from oxicuda_py.io.delimited import TextTable
from oxicuda_py.io.dialect import SPACES, Block, Dialect
from oxicuda_py.io.layout import TextLayout
from oxicuda_py.io.parts import naming


def read_lists(files: list[TextTable], options: Options) -> Interactions:
    blocks = []
    for file in files:
        dialect, layout = file.dialect, file.layout
        if options.separator is None and dialect.separator == "\t" and _items_are_spaced(layout):
            dialect = Dialect(SPACES, dialect.quoting)
        with naming(file.source):
            text = dialect.strict_blocks(file.source.blocks(file.encoding), layout.rows[0].line)
            blocks += [_split(block, dialect) for block in text]
    users, items, counts = zip(*blocks, strict=True)
    user_codes, user_ids = encode_ids(pa.chunked_array(users), "user", trim=True)
    item_codes, item_ids = encode_ids(pa.chunked_array(items), "item", trim=True)
    if len(files) == 1 and not layout.is_certain and len(user_ids) < len(user_codes):
        raise InvalidData(
            "Its lines differ in length as lists of items do, but user "
            f"{user_ids[np.bincount(user_codes).argmax()]!r} has several, as in a table. Pass "
            f"{argument('format', 'lists')}, or {argument('format', 'table')} to find the faulty "
            "line."
        )
    shape = len(user_ids), len(item_ids)
    check_shape(*shape)
    check_entry_count(len(item_codes))
    events = Events.collect(np.repeat(user_codes, np.concatenate(counts)), item_codes, shape)
    user, item = user_ids[user_codes[0]], item_ids[item_codes[0]]
    first = Choice("user", f"each line's first field ({user[:40]!r})", "format")
    taken = Choices([first, Choice("item", f"the other fields ({item[:40]!r})", "format")])
    return from_events(events, user_ids, item_ids, options.rule, Reading(taken))


def _items_are_spaced(layout: TextLayout) -> bool:
    """Whether a tab follows the user, and spaces part the items."""
    return all(len(row.filled) <= 2 for row in layout.rows)


def _split(block: Block, dialect: Dialect) -> tuple[pa.Array, pa.Array, np.ndarray]:
    """The users, all their items, and how many each has."""
    if dialect.quoting and '"' in block.text:
        records = [list(map(dialect.restore, cells)) for _, cells in dialect.records(block.text)]
        lines = pa.array(records, pa.list_(pa.string()))
    else:
        lines = pc.split_pattern(pa.array(block.text.split("\n")), dialect.delimiter)
    cells = pc.utf8_trim_whitespace(lines.flatten())
    is_filled = pc.binary_length(cells).to_numpy() > 0
    line_of = pc.list_parent_indices(lines).to_numpy()
    is_user = np.diff(line_of, prepend=-1) > 0
    is_comment = matches(cells.filter(is_user), comment_pattern(dialect.separator))
    is_filled &= ~np.isin(line_of, line_of[is_user][is_comment])
    is_item = is_filled & ~is_user
    counts = np.bincount(line_of[is_item], minlength=len(lines))
    nameless = line_of[is_user & ~is_filled]
    if counts[nameless].any():
        line = block.line + nameless[counts[nameless] > 0][0] + 1
        raise InvalidData(f"Line {line} has items but no user. Fill it in, or remove the line.")
    is_user &= is_filled
    return cells.filter(is_user), cells.filter(is_item), counts[line_of[is_user]]
