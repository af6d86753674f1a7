"""From a table to events: which rows count, and what their cells say."""

import zipfile
from collections.abc import Callable
from copy import copy
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import scipy.sparse as sp

from oxicuda_py.checks import MAX_KINDS, kind_name
from oxicuda_py.choices import Choice, Choices
from oxicuda_py.data.events import Events, Mask
from oxicuda_py.data.ids import IdIndex
from oxicuda_py.data.interactions import Interactions, Reading, from_events, from_matrix
from oxicuda_py.data.item_table import ItemTable
from oxicuda_py.data.matrices import check_entry_count, check_shape
from oxicuda_py.data.moments import may_be_days
from oxicuda_py.data.rule import ValueRule
from oxicuda_py.errors import InvalidConfig, InvalidData, InvalidNumUsers, RecsysError, argument
from oxicuda_py.host.files import is_url
from oxicuda_py.host.threads import as_finished
from oxicuda_py.io.cells import (
    TOTAL,
    BadCell,
    Encoded,
    as_arrow,
    as_text,
    by_distinct,
    by_item,
    encode_ids,
    factorize,
    is_text,
    matches,
    parse_numbers,
    shown,
    whole_parts,
)
from oxicuda_py.io.files import DAMAGE, Source, are_files, naming, require_room, sources_of
from oxicuda_py.io.options import Options
from oxicuda_py.io.roles import LISTS_OR_BASKETS, NAMES, Roles, matching, purchases_among
from oxicuda_py.io.tables import Table, as_frame, opened
from oxicuda_py.io.times import parse_clocks, parse_times

_SURELY_MISSING = r"NULL|\\N|#N/A|<NA>|\(null\)|NaN"
_MISSING = r"(?i)na|n/a|#n/a|<na>|nan|null|\(null\)|nil|none|undefined|\\n"
_EMPTY = rf"\s*(?:{_MISSING})?\s*"
_GUEST = r"(?i)guest|anonymous|unknown|\(not set\)|-"
# An id that has so many times the rows of any other is nobody's.
_OUTLYING = 3
_OTHER_RATINGS = (
    f"Or choose another {argument('rating_column')}, or pass {argument('rating_column', False)}."
)
_NPZ_DAMAGE = (*DAMAGE, ValueError, TypeError, LookupError, AttributeError, ArithmeticError)
# The kinds of row that get a line among the choices: what became of them, and what overrules it.
_ROWS = {
    "continued": ("with no customer, given that of the order above", ""),
    "totals": ("of totals left out", ""),
    "guests": ("with no user left out", "skip_missing"),
    "no item": ("with no item left out", "skip_missing"),
    "returns": ("of returns left out", "skip_returns"),
    "overlap": ("that an earlier file has too, counted once", ""),
}


def read_source(source: Any, options: Options) -> Interactions | None:
    """The log in files, in a frame or in a list of rows. None if `source` is none of those."""
    if is_url(source):
        given = source
    elif options.query is not None:
        raise InvalidConfig(
            f"{argument('query')} needs a database. Read from postgresql://… or sqlite:///PATH."
        )
    elif (given := as_frame(source)) is not None:
        check_shape(min(len(given), 1), 1)
    elif not are_files(source):
        return None
    elif len(given := sources_of(source, options)) == 1 and given[0].suffixes[-1:] == [".npz"]:
        with naming(given[0].name):
            return _read_matrix(given[0])
    with opened(given, options) as table:
        return _read_lists(table, options) if table.lists else read_log(table, options)


def read_log(table: Table, options: Options, dtype: Any = np.float32) -> Interactions:
    """The events of a table, with ratings of this type."""
    log = _Log(table, options)
    try:
        log.leave_out_non_events()
        samples = {role: shown(cells, 0) for role, cells in log.cells.items()}
        are_days = may_be_days(whole_parts([samples.get("time", "").strip("'")]))
        log.convert(dtype)
    except BadCell as fault:
        raise InvalidData(f"{table.place_of(int(log.rows[fault.row]))}: {fault}") from None
    if "time" in log.values:
        samples["time"] += f", which is {log.values['time'][0].astype('datetime64[s]')} UTC"
    samples = {r: repr(str(ids[codes[0]])[:60]) for r, (codes, ids) in log.ids.items()} | samples
    if len(table.parts) > 1 and options.kind == "log":
        log.counts["overlap"] = int(np.count_nonzero(copies := log.copies()))
        log.keep(~copies)
    pa.default_memory_pool().release_unused()
    users, items, roles, rule = log.ids["user"], log.ids["item"], log.roles, options.rule
    check_shape(len(users.ids), len(items.ids))
    is_doubtful = table.texts and not any(part.is_certain for part in table.texts)
    if is_doubtful and len(users.ids) == len(users.codes):
        raise InvalidData(
            f"No user has two lines. If a line is one interaction, pass "
            f"{argument('format', 'table')}. {LISTS_OR_BASKETS}"
        )
    if "quantity" in roles and "rating" not in log.values and not rule.ignore_ratings:
        rule = replace(rule, binary=rule.binary or rule.duplicates != "sum")
    rule = replace(rule, target_event=log.target)
    n_skipped = log.counts.get("guests", 0) + log.counts.get("no item", 0)
    details = {name: by_item(items, cells.take(log.rows)) for name, cells in log.features.items()}
    described = ItemTable.of(items.ids.copy(), details, tuple(details)) if details else None
    labels = {role: log.label(role) for role in roles if role != "basket"}
    reading = Reading(log.choices(samples), n_skipped, log.recipe(), are_days, described, labels)
    reading = reading._replace(guests=log.baskets_of_guests(rule))
    return from_events(log.events(), users.ids, items.ids, rule, reading)


class _Log:
    """The rows that are still in. A column moves from `cells` to `values` as it is converted."""

    def __init__(self, table: Table, options: Options) -> None:
        self.table, self.options = table, options
        self.roles = roles = Roles(table.names, table.sample, options)
        places = list(dict.fromkeys([*roles.values(), *roles.features()]))
        needs_kinds = options.needs_kinds and (options.target_event or options.rule.event_values)
        optional = [roles[r] for r in roles.keys() & {"basket", "" if needs_kinds else "event"}]
        loaded = dict(zip(places, table.load(places, optional), strict=True))
        trim = table.separator is not None

        def encode(role: str) -> tuple[str, Encoded]:
            return role, encode_ids(loaded[roles[role]], role, trim=trim)

        self.ids = dict(as_finished(encode, ("user", "item"), n_threads=2))
        self.cells = {r: as_arrow(loaded[n]) for r, n in roles.items() if r not in self.ids}
        self.features = {roles.names[n]: as_arrow(loaded[n]) for n in roles.features()}
        self.values: dict[str, Any] = {}
        self.rows = np.arange(table.ends[-1], dtype=np.int32)  # their places in the table
        self.counts: dict[str, int] = {}
        self.guests: _Log | None = None
        self.kind_names: tuple[str, ...] = ()
        self.target: str | None = None
        # A column with no cell filled tells no return from a purchase, so it counts as lost.
        if "quantity" in self.cells and "rating" not in roles and self._is_empty("quantity").all():
            del roles["quantity"], self.cells["quantity"]
        if "event" in self.cells:
            self._find_target()

    def _find_target(self) -> None:
        """Without values or a target, kinds of event are not used."""
        codes, cells = factorize(as_text(self.cells["event"]).fill_null(""))
        numbers, names = pd.factorize(np.array(list(map(kind_name, cells.to_pylist())), object))
        given, kinds = self.options.target_event, [name for name in names if name]
        if given is None and 1 < len(kinds) <= MAX_KINDS:
            if len(targets := purchases_among(kinds)) > 1:
                choices = " or ".join(argument("target_event", name) for name in targets[:4])
                raise InvalidData(f"Several kinds of event could be the purchase. Pass {choices}.")
            given = next(iter(targets), None)
        if given:
            if len(names) > MAX_KINDS:
                raise InvalidData(
                    f"There are {len(names):,} kinds of event, and the limit is {MAX_KINDS:,}. "
                    f"Choose another {argument('event_column')}."
                )
            self.target, self.kind_names = kind_name(given), tuple(names)
            self.values["kind"] = numbers.astype(np.int16)[codes]
            # A purchase's value is no rating of it, and a view has none.
            if "rating" in self.roles.open and self.options.rule.threshold is None:
                self.roles.pop("rating", None)
                self.cells.pop("rating", None)
        elif self.options.rule.event_values is None:
            del self.roles["event"], self.cells["event"]

    def events(self) -> Events:
        users, items, values = self.ids["user"], self.ids["item"], self.values
        details = values.get("rating"), values.get("time"), self._baskets(), values.get("kind")
        shape = len(users.ids), len(items.ids)
        return Events.collect(users.codes, items.codes, shape, *details, self.kind_names)

    def _baskets(self) -> Any:
        """Each row's step: its order's first time or line. A row with no order is a step alone."""
        if "basket" not in self.cells or not (has_order := self._has_order()).any():
            return None
        users, times = self.ids["user"].codes.astype(np.int64), self.values.get("time")
        steps = np.arange(len(users)) if times is None else times.astype("M8[us]").view(np.int64)
        orders = factorize(as_text(self.cells["basket"]))[0]
        baskets, keys = pd.factorize((users << 32 | orders)[has_order])
        starts = pd.Series(steps[has_order]).groupby(baskets).min()
        # A customer's orders at one time, such as one date, follow each other as their lines do.
        starts += starts.groupby([keys >> 32, starts]).cumcount()
        steps[has_order] = starts.to_numpy()[baskets]
        return steps

    def _has_order(self) -> Mask:
        is_target = np.array([name == self.target for name in self.kind_names])
        return ~self._is_empty("basket") & (is_target[self.values["kind"]] if self.target else True)

    def baskets_of_guests(self, rule: ValueRule) -> Interactions | None:
        """With each order as a user. They count only where a model is fitted on baskets."""
        if (guests := self.guests) is None:
            return None
        try:
            guests.convert(np.float32)
        except BadCell:  # Rows that are left out of the log must not stop it from being read.
            return None
        codes, orders = factorize(as_text(guests.cells["basket"]))
        guests.ids["user"] = Encoded(codes, np.arange(len(orders)))
        if len(self.table.parts) > 1:
            guests.keep(~guests.copies())
        del guests.cells["basket"]
        users, items = (guests.ids[role].ids for role in ("user", "item"))
        return from_events(guests.events(), users, items, rule, Reading())

    def keep(self, kept: Mask) -> None:
        if not kept.all():
            self.rows = self.rows[kept]
            self.ids = {role: each.take(kept) for role, each in self.ids.items()}
            self.cells = {role: cells.filter(kept) for role, cells in self.cells.items()}
            self.values = {role: values[kept] for role, values in self.values.items()}

    def leave_out_non_events(self) -> None:
        """Each row that is no event is counted as the first kind that it is."""
        no_user, no_item = self._is_missing("user"), self._is_missing("item")
        is_out = self._is_filler(no_user & no_item)
        kinds = {"totals": self._is_total(no_user, no_item)} if self.options.kind == "log" else {}
        if kinds and no_user.any():
            no_user = self._continue_orders(no_user, ~(no_item | is_out | kinds["totals"]))
        kinds |= {"guests": no_user, "no item": no_item, "returns": self._is_return()}
        if "basket" in self.cells and no_user.any():
            is_basket = no_user & self._has_order() & ~(is_out | no_item | kinds["returns"])
            if is_basket.any():
                self.guests = copy(self)
                self.guests.ids, self.guests.values = dict(self.ids), dict(self.values)
                self.guests.keep(is_basket)
        for kind, which in kinds.items():
            if n_rows := np.count_nonzero(which := which & ~is_out):
                if kind in ("guests", "no item") and self.options.skip_missing is False:
                    role = "user" if kind == "guests" else "item"
                    way_out = f", or pass {argument('skip_missing', True)}" * ("totals" in kinds)
                    raise BadCell(which.argmax(), f"the {role} is missing. Fill it in{way_out}.")
                self.counts[kind], is_out = int(n_rows), is_out | which
        if is_out.all():
            told = [f"{n:,} rows {_ROWS[kind][0]}" for kind, n in self.counts.items()]
            raise InvalidNumUsers(
                f"The data has no users: it has {', '.join(told) or 'no rows'}. Export it again, "
                f"or choose another {argument('user_column')} or {argument('item_column')}."
            )
        self.keep(~is_out)

    def _is_missing(self, role: str) -> Mask:
        """NA may be someone's name, so it must stand among numbers, or have the most rows."""
        encoded, options = self.ids[role], self.options
        codes, ids = encoded
        if options.kind != "log":
            return codes < 0
        is_word = matches(ids, f"{_MISSING}|{_GUEST}" if role == "user" else _MISSING)
        # A shop may give all its guests the number 0.
        is_zero = np.zeros(len(ids), bool)
        if options.skip_missing is not False and matching([str(self.label(role))], ".*cust.*"):
            is_zero = matches(ids, r"(0|-1)(\.0)?") if ids.dtype == object else ids <= 0
        if is_word.any() or is_zero.any():
            n_rows, is_other = (
                np.bincount(codes + 1, minlength=len(ids) + 1)[1:],
                ~(is_word | is_zero),
            )
            most = n_rows[is_other].max(initial=0)
            if 10 * matches(ids[is_other], r".*[\d@].*").sum() <= 9 * is_other.sum():
                sure = matches(ids, _MISSING if options.skip_missing else _SURELY_MISSING)
                is_word &= sure | (n_rows > max(most, _OUTLYING))
            is_word |= is_zero & (n_rows > _OUTLYING * most) & is_other.any()
        return (codes < 0) | encoded.rows_of(is_word)

    def _is_empty(self, role: str) -> Mask:
        cells = self.cells[role]
        if is_text(cells):
            return by_distinct(cells, lambda text: matches(text.fill_null(""), _EMPTY))
        return cells.is_null(nan_is_null=True).to_numpy()

    def _is_filler(self, has_no_ids: Mask) -> Mask:
        """Empty rows, comments and repeats of the header."""
        is_filler, (users, items) = has_no_ids.copy(), map(self.ids.__getitem__, ("user", "item"))
        for role in self.cells if is_filler.any() else ():
            is_filler &= self._is_empty(role)
        if texts := self.table.texts:
            if self.roles["user"] == 0:
                is_filler |= users.rows_of(matches(users.ids, texts[0].dialect.comment))
            if self.roles.names and (is_name := users.ids == self.label("user")).any():
                is_filler |= users.rows_of(is_name) & items.rows_of(items.ids == self.label("item"))
        return is_filler

    def _is_total(self, no_user: Mask, no_item: Mask) -> Mask:
        users, items = (
            self.ids[r].rows_of(matches(self.ids[r].ids, TOTAL)) for r in ("user", "item")
        )
        ends_file = np.zeros(len(users), bool)
        ends_file[[end - 1 for end in self.table.ends if end]] = True
        return (users & (ends_file | no_item)) | (items & no_user)

    def _continue_orders(self, no_user: Mask, may_continue: Mask) -> Mask:
        """Some shops name the customer only in an order's first row. Returns who still has none."""
        marks = {role: self._is_empty(role) for role in self.cells.keys() & {"basket", "time"}}
        is_bare = np.logical_and.reduce(list(marks.values())) & bool(marks)
        if "basket" in marks:
            orders = as_text(self.cells["basket"])
            is_same = pc.equal(orders[1:], orders[:-1]).fill_null(False).to_numpy()
            is_bare[1:] |= is_same & ~marks["basket"][1:]
        continues = no_user & may_continue & is_bare
        continues[[start for start in (0, *self.table.ends) if start < len(continues)]] = False
        heads = np.maximum.accumulate(np.where(continues, 0, self.rows))
        if n_rows := np.count_nonzero(continues & ~no_user[heads]):
            self.counts["continued"] = int(n_rows)
            self.ids["user"] = self.ids["user"].take(heads)
            for role in self.cells.keys() & {"basket", "time", "clock"}:
                own = np.where(self._is_empty(role), heads, self.rows)
                self.cells[role] = self.cells[role].take(own)
        return no_user[heads]

    def _is_return(self) -> Mask:
        options, rule = self.options, self.options.rule
        # A threshold on sums is one on the net quantity, which needs the returns.
        is_net = "rating" in self.roles and rule.threshold is not None and rule.duplicates == "sum"
        skips = not is_net if options.skip_returns is None else options.skip_returns
        if not skips or "quantity" not in self.cells:
            return np.zeros(len(self.rows), bool)
        # Where rows have kinds, a view may have a quantity of 0.
        has_kinds = "event" in self.roles or matching(
            self.roles.names, "|".join(NAMES["event"][:2])
        )
        zero = "" if has_kinds and not options.skip_returns else r"|\s*(?:[0.,]*0[0.,]*|false)\s*"
        pattern = rf"(?i)\s*[-−(]\s*[\d.,].*|[\d.,]+-\s*{zero}"
        return by_distinct(self.cells["quantity"], lambda cells: matches(as_text(cells), pattern))

    def convert(self, dtype: Any) -> None:
        if "rating" in self.cells:
            self.values["rating"] = self._parsed("decimal", lambda mark: self._ratings(mark, dtype))
        if "event" in self.cells and self.options.rule.event_values:
            self.values["rating"] = by_distinct(as_text(self.cells["event"]), self._values_of_kinds)
        if "time" in self.cells:
            times = self._parsed("time_format", lambda how: parse_times(self.cells["time"], how))
            has_clock = "clock" in self.cells
            self.values["time"] = times + parse_clocks(self.cells["clock"]) if has_clock else times
        self.cells = {role: self.cells[role] for role in self.cells.keys() & {"basket", "quantity"}}

    def _parsed(self, option: str, parse: Callable[[Any], Any]) -> Any:
        """A saved spelling holds where every cell suits it."""
        given, faults = getattr(self.options, option), []
        for spelling in dict.fromkeys([given or self.options.saved.get(option), given]):
            try:
                return parse(spelling)
            except BadCell as fault:
                faults.append(fault)
        raise max(faults, key=lambda fault: fault.row)

    def _ratings(self, decimal: str | None, dtype: Any) -> Any:
        cells, separator = self.cells["rating"], self.table.separator
        if pa.types.is_nested(cells.type):
            raise InvalidData(
                f"The ratings are lists, not numbers. Give each a row. {_OTHER_RATINGS}"
            )
        with np.errstate(over="ignore"):
            if pa.types.is_integer(cells.type) or pa.types.is_floating(cells.type):
                ratings = cells.to_numpy().astype(dtype)
            else:
                ratings = by_distinct(
                    cells if is_text(cells) else as_text(cells),
                    lambda text: parse_numbers(text, decimal, separator).astype(dtype),
                )
        if not (is_sound := np.isfinite(ratings)).all() and not self.options.rule.needs_ratings:
            is_sound |= self._is_empty("rating") & ~matches(as_text(cells), "(?i)nan")
        if not is_sound.all():
            raise BadCell(
                is_sound.argmin(),
                f"the rating is {shown(cells, is_sound.argmin())}, and must be a finite "
                f"{ratings.dtype} number. Mend or remove the row. {_OTHER_RATINGS}",
            )
        return ratings

    def _values_of_kinds(self, kinds: pa.Array) -> Any:
        values = self.options.rule.event_values or {}
        found = np.array([values.get(kind_name(kind)) for kind in kinds.to_pylist()], np.float32)
        if (unknown := np.isnan(found)).any():
            raise BadCell(
                unknown.argmax(),
                f"the kind of event is {shown(kinds, unknown.argmax())}, and "
                f"{argument('event_values')} has only {', '.join(map(repr, list(values)[:12]))}. "
                "Give it a value: 0 if it should not count.",
            )
        return found

    def copies(self) -> Mask:
        """The rows that an earlier file has too. Equal rows within one file are real repeats."""
        bounds = np.unique([0, *np.searchsorted(self.rows, self.table.ends)])
        files = np.repeat(np.arange(len(bounds) - 1, dtype=np.int32), np.diff(bounds))
        keys, nothing = {r: each.codes for r, each in self.ids.items()}, np.zeros(len(files), bool)
        if "time" in self.values:
            moments = self.values["time"].view(np.int64)
        elif "basket" in self.cells:
            moments = factorize(as_text(self.cells["basket"]))[0]
        else:  # Only a whole file can be told to be a copy.
            spans = [slice(*span) for span in pairwise(bounds)]
            prints = [
                hash(tuple(codes[span].tobytes() for codes in keys.values())) for span in spans
            ]
            moments = np.array(prints)[files]
        firsts, lasts = (each.reduceat(moments, bounds[:-1]) for each in (np.minimum, np.maximum))
        if (np.sort(firsts)[1:] > np.sort(lasts)[:-1]).all():
            return nothing

        def numbered(rows: Any) -> pd.DataFrame:
            columns = {name: each[rows] for name, each in (keys | self.values).items()}
            columns |= {r: factorize(as_text(c.take(rows)))[0] for r, c in self.cells.items()}
            frame = pd.DataFrame(columns | {"moment": moments[rows]})
            groups = frame.groupby([files[rows], *frame.columns], sort=False, dropna=False)
            return frame.assign(repeat=groups.cumcount())

        # Where two exports overlap, one has all that the other has at its first or last moment.
        edges = np.flatnonzero(pd.Series(moments).isin([*firsts, *lasts]))
        is_shared = (
            numbered(edges).duplicated(keep=False).groupby([files[edges], moments[edges]]).all()
        )
        if not any(is_shared[end] for ends in (firsts, lasts) for end in enumerate(ends)):
            return nothing
        return numbered(np.arange(len(files))).duplicated().to_numpy()

    def label(self, role: str) -> str | int:
        """A name outlasts a position, so it is preferred."""
        names, column = self.roles.names, self.roles[role]
        name = names[column] if names else ""
        return name if name and names.count(name) == 1 and not name.isdigit() else column

    def recipe(self) -> dict[str, Any]:
        """What the columns that were chosen came to in this table."""
        options = self.options
        saved = {role for role in self.roles if f"{role}_column" in options.saved}
        chosen = (options.columns.keys() | saved - {*self.roles.open}) & self.roles.keys()
        recipe = {f"{role}_column": self.label(role) for role in sorted(chosen - {"event"})}
        has_positions = int in map(type, recipe.values())
        return recipe | ({"n_columns": len(self.table.sample)} if has_positions else {})

    def choices(self, samples: dict[str, str]) -> Choices:
        def column(role: str) -> str:
            label = self.label(role)
            return repr(label[:40]) if isinstance(label, str) else f"column {label}"

        lines = []
        for role in ("user", "item", "rating", "quantity", "time", "basket", "event"):
            if role not in samples or (
                role == "quantity" and self.roles[role] == self.roles.get("rating")
            ):
                continue
            clock = f" and {column('clock')}" if role == "time" and "clock" in samples else ""
            text = f"{column(role)}{clock} ({samples[role]})"
            if role == "quantity":
                lines.append(Choice(role, f"{text}, which only marks a purchase", "rating_column"))
            else:
                lines.append(Choice(role, text, f"{role}_column"))
        if self.target:
            lines.append(
                Choice("target", f"{self.target!r}: only it is a hit, or seen", "target_event")
            )
        for kind, (fate, option) in _ROWS.items():
            if n_rows := self.counts.get(kind):
                lines.append(Choice(kind, f"{n_rows:,} row{'s' * (n_rows > 1)} {fate}", option))
        return Choices(lines)


def _read_lists(table: Table, options: Options) -> Interactions:
    """A line is a user and then all that user's items, or a basket."""
    blocks: list[Any] = []
    for file in table.lists:
        with naming(file.source.name):
            blocks += file.lists()
    firsts, rest, counts = zip(*blocks, strict=True)
    items = encode_ids(pa.chunked_array(rest), "item", trim=True)
    if file.format == "baskets":
        lines = np.arange(sum(map(len, counts)), dtype=np.int32)
        users, whose = Encoded(lines, lines + np.int64(1)), "each line's basket, by its number"
    else:
        users = encode_ids(pa.chunked_array(firsts), "user", trim=True)
        whose = "each line's first field"
    if not file.is_certain:
        n_lines = np.bincount(users.codes)
        # Users and items are often both numbered, so only names can show that they are one kind.
        names = users.ids[~matches(users.ids, r"\d+")]
        are_items = 10 * IdIndex(items.ids).count(names) > len(users.ids)
        if are_items or (len(table.lists) == 1 and n_lines.max() > 1):
            doubt = "are items too" if are_items else "repeat, as users do in a table"
            raise InvalidData(
                "Its lines differ in length as lists of items do, but their first fields, such as "
                f"{users.ids[n_lines.argmax()]!r}, {doubt}. {LISTS_OR_BASKETS} To find a faulty "
                f"line of a table, pass {argument('format', 'table')}."
            )
    check_shape(*(shape := (len(users.ids), len(items.ids))))
    check_entry_count(len(items.codes))
    events = Events.collect(np.repeat(users.codes, np.concatenate(counts)), items.codes, shape)
    user, item = (str(ids[codes[0]])[:40] for codes, ids in (users, items))
    lines_taken = (
        Choice("user", f"{whose} ({user!r})", "format"),
        Choice("item", f"the line's items ({item!r})", "format"),
    )
    reading = Reading(Choices(lines_taken), roles={"user": 0, "item": 1})
    return from_events(events, users.ids, items.ids, options.rule, reading)


def _read_matrix(source: Source) -> Interactions:
    try:
        with source.open() as file:
            require_room(sum(member.file_size for member in zipfile.ZipFile(file).infolist()))
            file.seek(0)
            matrix = sp.load_npz(file)
    except RecsysError:
        raise
    except (*_NPZ_DAMAGE, MemoryError, RuntimeError):
        raise InvalidData(
            "It is not a whole sparse matrix as scipy.sparse.save_npz writes one. "
            "If it is a model, give the file of interactions in its place."
        ) from None
    return from_matrix(matrix)
