"""What the command says on standard error: notes, warnings, errors and a progress bar."""

import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from oxicuda_py.cli.options import flag_of
from oxicuda_py.errors import RecsysError, RecsysWarning, spelled

# These arguments of the library have options of other names.
_FLAGS = {"method": "--split", "validation": "--split", "keep_repeats": "--allow-seen"}
_FLAGS |= {"item_features": "--items", "feature_columns": "--feature-column"}
# Controls, and the marks that reverse the direction of text.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


def printable(text: object) -> str:
    """One line, which cannot move the cursor or change colours."""
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], str(text))


def with_flags(message: object) -> str:
    """The library's message on one line, with its arguments as options: `--encoding 'cp1252'`."""
    if isinstance(message, RecsysError | RecsysWarning):
        message = spelled(message, _as_option)
    return " ".join(str(message).splitlines())


def _as_option(name: str, value: str) -> str:
    flag = _FLAGS.get(name) or flag_of(name)
    if value == "False":
        return f"{flag} none" if name.endswith("_column") else f"--no-{flag[2:]}"
    return flag if value in ("", "True") else f"{flag} {value}"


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
