"""Numbers as shops write them, such as 4,50 or £1,299.00. This needs no pandas and no Arrow."""

import re
from collections.abc import Iterable

_SYMBOL = r"[$¢-¥\u20a0-\u20c0฿円元%]"
_CURRENCY = rf"(?:[A-Z]{{0,3}} ?{_SYMBOL}|[A-Z]{{3}}|(?i:eur|usd|gbp|kr|zł|kč|ft|fr|lei|rs?)\.?)?"
_AMOUNT = re.compile(rf"(-?){_CURRENCY} ?(-?)([\d.,' ]*\d)(?:[.,][-–])? ?{_CURRENCY}")
_POWER = re.compile(r"-?\d+(\.\d+)?[eE][-+]\d+")


def amounts(texts: Iterable[str]) -> dict[str, float]:
    """Those that are numbers. The others show whether 1,299 has a decimal mark."""
    plain = {
        text: " ".join(text.replace("−", "-").replace("\u2019", "'").split()) for text in texts
    }
    readings = {text: found for text, each in plain.items() if (found := _readings(each))}
    sure = {mark for found in readings.values() if len(found) == 1 for mark in found}
    preferred = sure.pop() if len(sure) == 1 else ""
    return {
        text: found.get(preferred, next(iter(found.values()))) for text, found in readings.items()
    }


def _readings(text: str) -> dict[str, float]:
    """The value under each decimal mark that suits the text, the likelier first."""
    if not (match := _AMOUNT.fullmatch(text)):
        return {".": float(text)} if _POWER.fullmatch(text) else {}
    digits, sign, found = match[3], -1 if match[1] or match[2] else 1, {}
    # A price seldom has three decimals, but a bare 1.299 is how programs write a fraction.
    is_grouped = "." in digits and digits != text.lstrip("-")
    for mark, other in (",.", ".,") if is_grouped else (".,", ",."):
        whole = rf"\d*|[1-9]\d{{0,2}}([{other}' ]\d\d\d?)*[{other}' ]\d{{3}}"
        if re.fullmatch(rf"({whole})([{mark}]\d+)?", digits):
            found[mark] = sign * float(re.sub(f"[{other}' ]", "", digits).replace(mark, "."))
    return found
