"""Telling a URL from a path, and showing it without its password."""

import os
import re
from typing import Any

from oxicuda_py.errors import InvalidConfig

# A mistyped URL holds a password too, so anything with a scheme or a password counts.
_URL = re.compile(
    r"(?is)\s*[\w+.:-]{2,}:/|(?![a-z]:[\\/])(post\w*/|[^/]*//+)?[^/]*:.*@|.*password\s*="
)
_SCHEME = re.compile(r"\s*(jdbc:)?[\w+.-]*(:/+|//+)|")
_OPTION = re.compile(r"(?i)[?&;\s]\w+\s*=|password\s*=")


def is_url(source: Any) -> bool:
    text = str(source) if isinstance(source, str | os.PathLike) else ""
    return bool(_URL.match(text)) and not os.path.lexists(text)


def without_password(url: Any) -> str:
    """The options go too, since one of them may be a password under a mistyped name."""
    rest = _SCHEME.sub("", text := str(url), count=1)
    address, *options = _OPTION.split(rest, maxsplit=1)
    if "@" in "".join(options):  # What looks like an option may then be part of a password.
        address = address.partition(":")[0]
    return text.removesuffix(rest) + re.sub(r"(?s):.*@", ":***@", address)


def refuse_url(path: Any) -> None:
    if is_url(path):
        raise InvalidConfig(
            f"{without_password(path)} is a URL, and a file is needed here. Give a file's name. A "
            "URL can stand only for a whole log, a catalogue or a table of results."
        )
