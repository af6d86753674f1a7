"""Which column holds what: one table of names for every kind of table."""

import re
from collections.abc import Sequence
from typing import Any

from oxicuda_py.checks import kind_name
from oxicuda_py.data.item_table import named_columns, plain_name
from oxicuda_py.data.moments import may_be_days
from oxicuda_py.errors import InvalidData, argument
from oxicuda_py.io.cells import Sample, is_number, kind_of, surely_times, whole_parts
from oxicuda_py.io.options import SAVED_ROLES, Options

Names = Sequence[str]

_PEOPLE = (
    "user|customer|cust|visitor|member|reviewer|account|client|buyer|shopper|household|listener|"
    "reader|subscriber|patron|person|profile"
)
_GOODS = "item|movie|film|product|book|song|track|article|anime|game|video|recipe|course|beer|joke"
# These are the items of some logs. In others they say where or how an item was bought.
_SETTINGS = "business|place|venue|location|poi|hotel|restaurant|app|content|news|post|show"
_ITEMS = f"{_GOODS}|{_SETTINGS}"
_CODES = "isbn(10|13)?|asin|sku|stockcode"
_ID = "(id|idx|index|no|nr|num|number|key|code|uuid|ref|reference)"
_LINE = "(lineitem|(order)?lines?)"
_ORDERS = f"(order|basket|invoice|transaction|receipt|cart){_ID}|order|basket|invoice|transaction"
_WHEN = "(event|review|rating|order|invoice|purchase)"
# For each role, patterns of plain names. The first pattern that matches a column decides.
NAMES = {
    "user": (
        f"user{_ID}|iduser|uid",
        "user",
        f"({_PEOPLE})uniqueid",  # Beside it, a plain id may be new for each order.
        f"({_PEOPLE}){_ID}",
        f"({_PEOPLE})(name)?|users|u",
        f"({_PEOPLE}|billing|contact)?e?mail(address)?",
        f".*(user|customer|client|visitor)(pseudo)?{_ID}|(loyalty|loyaltycard|card){_ID}|customeruser",
        f"(user)?(session|visit|playlist){_ID}?",
        _ORDERS,
    ),
    "item": (
        "item(id|idx|index|key|code|uuid)|iditem|iid",
        "item",
        f"({_ITEMS}){_ID}|{_CODES}",
        f"{_LINE}(sku|product{_ID}?)|(product|item|variant)sku",
        f"{_ITEMS}|parentasin|i",
        f"({_ITEMS}|{_LINE})(name|title)|title|(artist|album)({_ID}|name)?",
        ".*(product|item)id|(product|item)description",
    ),
    "quantity": (
        f"({_LINE}|item|product|order(ed)?|net)?(quantity|qty)(ordered|sold)?|units(sold)?",
        "amount",
    ),
    "rating": (
        "ratings?",
        f"({_PEOPLE}|{_ITEMS}|star|review)(rating|score)|stars|overall",
        "score|weight|value|(play|listen|view|click|purchase)?counts?|plays|listens|views|clicks|"
        "label|rate|r",
    ),
    "time": (
        "(unix|event)?timestamp(ms|s|utc)?|ts|datetime|unix(review)?time|epoch",
        f"{_WHEN}?(time|date)|(created|rated)(at|on)?|tdat|t",
    ),
    "clock": (f"({_WHEN}|transaction|sales?)?time|timeofday|(uhr)?zeit|heure|hora",),
    "event": (
        "(event|action|interaction|behaviou?r|activity)(type|kind|name)",
        "events?|action|interaction|behaviou?r|activity",
        "kind|type",
    ),
    "basket": (_ORDERS,),
    "catalogue id": ("id", f"(item|{_GOODS}){_ID}?|iid|(variant|product|item)?({_CODES})|handle"),
    "feature": ("(feature|property|attribute)(name|key)?|key",),
    "feature value": ("(feature|property|attribute)?value",),
}
_PURCHASE = (
    "(item|product)?(purchase[ds]?|buy|bought)|(order|checkout|purchase)completed?|sale|sold|paid|"
    "(placed?)?order(ed|s|placed)?|orderedproduct|transactions?|payment|kauf|achat|compra"
)
ROW_NUMBERS = r"(unnamed\d*|indexlevel\d+|index|row)?"
_ANY_QUANTITY = ".*(quantit(y|ies)|qty|units)(ordered|sold)?|counts?|amount"
# These are the dates of a person or of a product, and not of an event.
_OTHER_DATES = ".*(birth|release|publi|signup|regist|joined|since|launch|expir|valid).*|dob"
_SALES = "(purchase|order|bought|sold|sale|transaction).*"
_NO_RATINGS = f"{ROW_NUMBERS}|rank|age|.*({_ID}|price|cost|total|revenue|discount|year|zip|phone)"
_CLOCK = re.compile(r"(?i)(\d\d?:\d\d(:\d\d(\.\d+)?)?(\s?[ap]m)?)?")
_TOP_RATING = 10
_MAX_NAMES = 500
_COLUMNS_SHOWN = 12


def matching(names: Names, pattern: str) -> list[int]:
    return [column for column, name in enumerate(names) if re.fullmatch(pattern, plain_name(name))]


def usual_columns(names: Names, role: str) -> list[int]:
    """The columns with the most usual name for this role."""
    return next(filter(None, (matching(names, pattern) for pattern in NAMES[role])), [])


def columns_of(names: Names, role: str, options: Options) -> list[int]:
    """The columns with the name that the options have for this role, or else with a usual one."""
    return named_columns(names, options.name_of(role)) or usual_columns(names, role)


def names_role(cells: Sample, role: str, options: Options | None = None) -> bool:
    """Whether a row that may be data names the column for this role. One letter is too little."""
    if options and named_columns(cells, options.name_of(role)):
        return True
    is_chosen = options and isinstance(options.columns.get(role), str)
    words = [cell for cell in cells[:_MAX_NAMES] if len(cell) > 1 and not cell.isdigit()]
    return not is_chosen and bool(usual_columns(words, role))


def is_measure(name: str) -> bool:
    """Whether a column of this name holds numbers that are surely no ids."""
    measures = "|".join([*NAMES["rating"], _ANY_QUANTITY, ".*(price|stock|rank|year)"])
    return bool(matching([name], measures))


def purchases_among(kinds: Names) -> list[str]:
    return [kinds[n] for n in matching(kinds, _PURCHASE)]


def is_key(name: str) -> bool:
    return bool(matching([name], f".*{_ID}"))


def holds_values(items: Sample, cells: Sample) -> bool:
    """Whether `cells` are ratings or times, and clearly not more of `items`."""
    has_fractions = any(re.search(r"\d[.,]\d", cell) for cell in cells)
    is_repetitive = len(cells) >= len(items) / 2 and 4 * len(set(cells)) <= len(set(items))
    kind = kind_of(cells)
    return kind != "text" and (kind != kind_of(items) or has_fractions or is_repetitive)


LISTS_OR_BASKETS = (
    f"If a line holds a user and then all their items, pass {argument('format', 'lists')}. If it "
    f"is a basket, with no user, pass {argument('format', 'baskets')}."
)


def hint_of_lists(after_user: Sequence[Sample]) -> str:
    """The remedy for lines of items, unless following it would turn ratings or times into items."""
    items, *further = [column for column in after_user if any(column)] or [()]

    def form(cells: Sample) -> tuple[str, bool]:
        return kind_of(cells), {*cells} <= {*"012345", ""} and not {*items} <= {*"012345", ""}

    is_unlike = any(holds_values(items, cells) or form(cells) != form(items) for cells in further)
    return "" if surely_times(items) or is_unlike else f" {LISTS_OR_BASKETS}"


class Roles(dict[str, int]):
    """Each role's position in a log, given its header, if any, and its first cells."""

    def __init__(self, names: Names | None, sample: Sequence[Sample], options: Options) -> None:
        is_numbered = list(names or ()) == [str(column) for column in range(len(sample))]
        self.names = () if is_numbered else names or ()  # pandas numbers columns without names.
        self.sample, self.options, rule = sample, options, options.rule
        chosen = self._saved_columns() | dict(options.columns)
        if not options.needs_kinds and not named_columns(self.names, options.name_of("event")):
            chosen.pop("event", None)
        self |= {role: self._chosen(role, c) for role, c in chosen.items() if c is not False}
        if len(set(self.values())) < len(self):
            raise self._refusal("One column was chosen for two roles.", "Choose another.")
        valued = "rating" if rule.event_values is None else "event"
        self.open = [
            role for role in ("user", "item", "time", "basket", valued) if role not in chosen
        ]
        if self.names:
            self._by_name()
        else:
            self._by_position()
        wants_kinds = valued == "event" or options.target_event
        if wants_kinds and options.needs_kinds and "event" not in self:
            name = argument("event_values" if valued == "event" else "target_event")
            raise self._refusal(
                f"No column holds the kinds of event that {name} is for.",
                f"Choose it with {argument('event_column')}.",
            )
        if options.skip_returns and "quantity" not in self and "rating" in self:
            self["quantity"] = self["rating"]

    def features(self) -> list[int]:
        """The columns that were chosen to describe the items."""
        chosen = self.options.feature_columns
        names = [chosen] if isinstance(chosen, str) else chosen
        for name in (name for name in names if not named_columns(self.names, str(name))):
            remedy = f"Choose {argument('feature_columns')} among them."
            raise self._refusal(f"The log has no column {name!r}.", remedy)
        return [named_columns(self.names, str(name))[0] for name in names]

    def _saved_columns(self) -> dict[str, Any]:
        """Those that this table has, and that were not chosen for another role."""
        saved, names, width = self.options.saved, self.names, len(self.sample)
        choices = {r: saved.get(f"{r}_column") for r in SAVED_ROLES}
        last = max((n for n in choices.values() if isinstance(n, int)), default=0)

        def suits(role: str, choice: Any) -> bool:
            if isinstance(choice, str):
                is_taken = choice in self.options.columns.values()
                return len(named_columns(names, choice)) == 1 and not is_taken
            is_unnamed = not names or (role in ("user", "item") and not usual_columns(names, role))
            return choice is False or (is_unnamed and last < width == saved.get("n_columns", width))

        return {role: c for role, c in choices.items() if c is not None and suits(role, c)}

    def _chosen(self, role: str, choice: str | int) -> int:
        found = named_columns(self.names, choice) if isinstance(choice, str) else [int(choice)]
        if len(found) != 1 or not 0 <= found[0] < len(self.sample):
            problem = f"{argument(role + '_column', choice)} does not name exactly one column."
            raise self._refusal(problem, f"Choose one of them.{self._reshaping()}")
        return found[0]

    @property
    def _free(self) -> list[str]:
        return ["" if n in self.values() else name for n, name in enumerate(self.names)]

    def _by_name(self) -> None:
        for role in (role for role in ("user", "item") if role in self.open):
            found = usual_columns(free := self._free, role)
            if role == "item" and found and matching([free[found[0]]], f"({_SETTINGS}).*"):
                found += matching(free, f".*({_GOODS}|{_CODES})({_ID}|name|title)?")
                found += [] if is_key(free[found[0]]) else matching(free, "title")
            self._take(role, found)
        for column in matching(self.names, f"({_GOODS}|sku)(s|ids|list)"):
            has_several = any(re.fullmatch(r"[^{]+[,;|][^{]+", x) for x in self.sample[column])
            if has_several and self.get("item", column) == column:
                raise self._refusal(
                    f"The cells of {self.names[column]!r} hold several items.",
                    "Give each a row with Series.str.split and DataFrame.explode, in a column "
                    "named item.",
                )
        if missing := [role for role in ("user", "item") if role not in self]:
            raise self._refusal(
                f"No column has a usual name for the {' or the '.join(missing)}.",
                f"Choose with {' and '.join(argument(role + '_column') for role in missing)}, "
                f"or pass {argument('header', False)} if the first row is data.{self._reshaping()}",
            )
        self._find_times()
        if "event" in self.open:
            self._take("event", usual_columns(self._free, "event"))
        elif "event" not in self and self.options.kind == "log":
            # Unless a kind is named like a purchase, this column will not be used.
            self._take("event", usual_columns(self._free, "event")[:1])
        if self.options.kind == "log":
            self._find_values()
            if "basket" in self.open:
                self._take("basket", usual_columns(self._free, "basket")[:1])

    def _find_times(self) -> None:
        """The time has a usual name, or else is the one column of times. A clock adds to a date."""
        free, sample, by_name = self._free, self.sample, self.options.saved.get("times_by_name")
        clocks = [n for n, cells in enumerate(sample) if all(map(_CLOCK.fullmatch, cells))]
        clocks = [n for n in clocks if any(sample[n])]
        if self.get("time") in clocks:
            self["clock"] = self.pop("time")
        if "time" in self.open or "clock" in self:
            named = usual_columns(["" if n in clocks else x for n, x in enumerate(free)], "time")
            if named and not by_name and matching([free[named[0]]], "created.*"):
                # Beside the time of a sale, this may be when the account was created.
                named += [n for n in self._holding_times() if matching([free[n]], _SALES)]
            self._take("time", named or ([] if by_name else self._holding_times()))
        if "time" not in self:
            if "clock" in self:
                raise self._refusal(
                    "The chosen times are times of day, and the table has no dates.",
                    f"Add the dates, or pass {argument('time_column', False)}.",
                )
        elif not by_name and "clock" not in self:
            dates = sample[self["time"]]
            if surely_times(dates) and not re.search(r"[1-9]\d?:|:\d?[1-9]|\d{9}", " ".join(dates)):
                self._take("clock", [n for n in usual_columns(free, "clock") if n in clocks][:1])

    def _holding_times(self) -> list[int]:
        def holds_times(name: str, cells: Sample) -> bool:
            filled = [cell for cell in cells if cell]
            # A column such as cancelled_at is empty in most rows.
            if 2 * len(filled) < sum(map(bool, self.sample[self["user"]])):
                return False
            if matching([name], _OTHER_DATES) or not surely_times(filled[:50]):
                return False
            if is_number(filled[0]):
                return not matching([name], f"{_NO_RATINGS}|{_ORDERS}") and not is_measure(name)
            return not filled[0].startswith(("9999", "0001")) and not is_key(name)

        columns = enumerate(zip(self._free, self.sample, strict=True))
        return [n for n, (name, cells) in columns if name and holds_times(name, cells)]

    def _find_values(self) -> None:
        """A quantity is a rating only where it was chosen, or where the rule needs its numbers."""
        options, rule, free = self.options, self.options.rule, self._free
        quantities = usual_columns(self.names, "quantity")
        if "rating" in self.open:
            *tiers, vague = NAMES["rating"]
            if options.saved.get("quantities_as_ratings"):
                tiers.append(f"{vague}|(lineitem)?quantity|qty")
            elif not quantities:  # Beside a quantity, a weight or a count is a detail of the sale.
                tiers.append(vague)
            elif rule.threshold is not None or rule.duplicates in ("sum", "mean", "max"):
                tiers += NAMES["quantity"]
            self._take("rating", next(filter(None, (matching(free, each) for each in tiers)), []))
        if not quantities and options.skip_returns:
            quantities = matching(self.names, _ANY_QUANTITY)
        if quantities:
            self["quantity"] = self["rating"] if self.get("rating") in quantities else quantities[0]
        is_of_shop = quantities or matching(self.names, "|".join([_ORDERS, *NAMES["event"][:2]]))
        if "rating" in self.open and "rating" not in self and rule.needs_ratings and not is_of_shop:
            for column, name in enumerate(self._free):
                if not matching([name], _NO_RATINGS) and kind_of(self.sample[column]) == "number":
                    raise InvalidData(
                        f"No column has a usual name for the rating, but {name[:40]!r} holds "
                        f"numbers. Pass {self._choice('rating', column)} to use them, or "
                        f"{argument('rating_column', False)}."
                    )

    def _take(self, role: str, found: list[int]) -> None:
        if len(found := list(dict.fromkeys(found))) > 1:
            choices = " or ".join(self._choice(role, column) for column in found[:4])
            raise self._refusal(f"Several columns could be the {role}.", f"Pass {choices}.")
        if found:
            self[role] = found[0]

    def _by_position(self) -> None:
        """The user, then the item, then a rating and a time in either order."""
        free = [column for column in range(len(self.sample)) if column not in self.values()]
        for role in (role for role in ("user", "item") if role in self.open):
            if not free:
                raise self._refusal(f"There is no column for the {role}.", "Add one.")
            self[role] = free.pop(0)
            self._refuse_times_as_ids(role)
        kinds = {column: kind_of(self.sample[column]) for column in free}
        numbers, times, texts = (
            [n for n in free if kinds[n] == kind] for kind in ("number", "time", "text")
        )
        if "time" in self.open and not (times[1:] and self.options.saved.get("times_by_name")):
            self._take("time", times)
        if "event" in self.open and len(texts or numbers) == 1:
            self._take("event", texts or numbers)
        elif "event" not in self and len(texts) == 1 and not numbers:
            kinds_seen = [kind_name(cell) for cell in self.sample[texts[0]]]
            if self.options.target_event or purchases_among(kinds_seen):
                self._take("event", [texts.pop()])
        if "rating" not in self.open or not (numbers or texts):
            return
        values = whole_parts(self.sample[numbers[0]]) if numbers else []
        if len(numbers) == 1 and not texts and not (len(values) > 1 and may_be_days(values)):
            self["rating"] = numbers[0]
        elif self.options.rule.needs_ratings or not self.options.names_columns:
            raise self._refusal(
                "It is unclear which column is the rating.",
                f"Choose with {argument('rating_column')} and {argument('time_column')}, or pass "
                f"{argument('rating_column', False)}.{hint_of_lists(self.sample[1:])}",
            )

    def _refuse_times_as_ids(self, role: str) -> None:
        column, sample = self[role], self.sample
        cells, others = sample[column], [*sample[:column], *sample[column + 1 :]]
        if not surely_times(cells):
            return
        if is_number(next(filter(None, cells))):
            # Long numeric ids resemble Unix times. They are ids where the file has another column
            # of times or no third column, or where they repeat and have ratings beside them.
            repeats = len(set(cells)) < 0.9 * len(cells)
            is_rated = len(sample) == 3 and max(whole_parts(sample[2]) or [99]) <= _TOP_RATING
            if len(sample) < 3 or any(map(surely_times, others)) or (repeats and is_rated):
                return
        raise self._refusal(
            f"Column {column} would be the {role}, but it holds times.",
            f"Pass {argument('time_column', column)}, or {argument(role + '_column', column)} if "
            "they are ids.",
        )

    def _reshaping(self) -> str:
        """The remedy for a table that may have no column to choose."""
        if any(cell.startswith("{") for cells in self.sample for cell in cells[:20]):
            return (
                " If the ids are nested in objects, flatten them with pandas.json_normalize, whose "
                "record_path gives each member of a list its own row."
            )
        marks = {cell.lower() for cells in self.sample[1:] for cell in cells}
        is_wide = all(re.fullmatch(r"\d?\d?(\.\d)?|true|false|[tfx?]|na", mark) for mark in marks)
        return (len(self.sample) > 2 and is_wide) * (
            " If it has a column for each product, give each pair a row with DataFrame.melt and "
            "drop the empty ones, or pass Interactions(matrix, user_ids, item_ids)."
        )

    def _choice(self, role: str, column: int) -> str:
        name = self.names[column] if self.names else ""
        return argument(f"{role}_column", name if self.names.count(name) == 1 else column)

    def _refusal(self, problem: str, remedy: str) -> InvalidData:
        labels = self.names or [cells[0] if cells else "" for cells in self.sample]
        shown = ", ".join(f"{n}: {label[:40]!r}" for n, label in enumerate(labels[:_COLUMNS_SHOWN]))
        more = f" and {len(labels) - _COLUMNS_SHOWN:,} more" * (len(labels) > _COLUMNS_SHOWN)
        verb = "are" if self.names else "have no names, and start"
        return InvalidData(f"{problem} The columns {verb} {shown}{more}. {remedy}")
