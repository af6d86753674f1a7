"""What the command says on standard error: notes, warnings, errors and a progress bar."""

import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import fields

from oxicuda_py.cli.options import FileLayout, Machine, ModelOptions, Tunables, Values, flag_of

_GROUPS = (Values, FileLayout, ModelOptions, Tunables, Machine)
_NAMES = [field.name for group in _GROUPS for field in fields(group)]
_NAMES += ["raw_ids", "min_score", "no_signal", "test_fraction", "n_test", "allow_seen"]
_NAMES += [
    "include_validation",
    "validation_fraction",
    "unknown_users",
    "titles_encoding",
    "history_fraction",
]
_FLAGS = {name: flag_of(name) for name in _NAMES} | {
    "method": "--split",
    "keep_repeats": "--allow-seen",
    "validation": "--split",
}
_QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
# Quoted text is matched first, so that the user's own words are passed over.
_ARGUMENT = re.compile(
    rf"(?<![\w./-])(?:{_QUOTED}|(?P<name>{'|'.join(_FLAGS)})"
    rf"(?:=(?P<value>{_QUOTED}|[-+.\w]*\w)|(?=[ ,;]|\.?$|\. )))"
)
# Controls, and the marks that reverse the direction of text.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


def printable(text: object) -> str:
    """One line, which cannot move the cursor or change colours."""
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], str(text))


def with_flags(message: str) -> str:
    """The library's message, with its arguments spelled as options: `--encoding 'cp1252'`."""

    def respell(match: re.Match[str]) -> str:
        name, value = match["name"], match["value"]
        if name is None or (value is None and "_" not in name):
            return match[0]
        flag = _FLAGS[name]
        if value == "False":
            return f"{flag} none" if name.endswith("_column") else f"--no-{flag[2:]}"
        return flag if value in (None, "True") else f"{flag} {value}"

    return _ARGUMENT.sub(respell, message)


def note(text: str) -> None:
    print(printable(text), file=sys.stderr, flush=True)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


@contextmanager
def progress_bar(task: str, *, wanted: bool = True) -> Iterator[Callable[[float], None] | None]:
    """A `progress` argument for the library. It is None unless standard error is a terminal."""
    if not (wanted and sys.stderr.isatty()):
        yield None
        return
    from rich.console import Console
    from rich.progress import Progress, TimeElapsedColumn

    console = Console(file=sys.stderr)
    columns = (*Progress.get_default_columns()[:3], TimeElapsedColumn())
    with Progress(*columns, console=console, transient=True, redirect_stdout=False) as bar:
        console.show_cursor(True)  # Ctrl-C leaves no chance to bring it back
        identity = bar.add_task(task, total=None)
        yield lambda done: bar.update(identity, total=1, completed=done)
