"""The command as a process: what it prints, its exit statuses, signals and closed pipes."""

import io
import json
import os
import re
import signal
import sys
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import wraps
from typing import Any

from oxicuda_py.choices import Choices
from oxicuda_py.cli.options import flag_of
from oxicuda_py.errors import RecsysError, RecsysWarning, spelled
from oxicuda_py.host.files import is_url, without_password

FAILED = 1
CLOSED_PIPE = 141  # as a shell reports SIGPIPE
DEBUG_VARIABLE = "OXICUDA_TRACEBACK"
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
    flag = flag_of("repeats" if name == "keep_repeats" else name)
    if value == "False":
        return f"{flag} none" if name.endswith(("_column", "_event")) else f"--no-{flag[2:]}"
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


def show_choices(choices: Choices, shown: Sequence[object] = ()) -> None:
    """Those that are not shown yet, each with the flag that overrules it."""
    for line in Choices(each for each in choices if each not in shown).lines(flag_of):
        note(f"  {line}")


def print_json(content: Any) -> None:
    print(json.dumps(content, indent=2, allow_nan=False))


def print_table(rows: Sequence[Sequence[object]]) -> None:
    """Plain aligned columns, which no id can turn into markup."""
    from rich.cells import cell_len

    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        padded = (cell + " " * (n - cell_len(cell)) for cell, n in zip(row, widths, strict=True))
        print("  ".join(padded).rstrip(), flush=True)


class _Signalled(BaseException):
    """Unwinds a write, so that its unfinished file is removed."""


def run(command: Callable[[], int | None]) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    # Python's own handler waits for compiled code to return. The system's stops at once.
    with _handling(signal.SIG_DFL, signal.SIGINT), warnings.catch_warnings():
        warnings.simplefilter("default", RecsysWarning)
        warnings.showwarning = _show_warning
        try:
            return command() or 0
        except Exception as error:
            if os.environ.get(DEBUG_VARIABLE):
                raise
            note(f"error: {_describe(error)}")
            _drop_unwritable_output()
            return getattr(error, "exit_code", FAILED)


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    note(f"warning: {with_flags(message)}")


def _describe(error: Exception) -> str:
    if isinstance(error, RecsysError):
        return with_flags(error)
    if hasattr(error, "format_message"):  # a usage error, whose class differs between Typers
        context = getattr(error, "ctx", None)
        message = " ".join(error.format_message().split())
        # It may quote any word of the command, and nothing says where a password ends.
        starts = (m.start() for m in re.finditer(r"(?<![^\s'\"(=])\w", message))
        if urls := [at for at in starts if is_url(message[at:].split()[0])]:
            message = message[: urls[0]] + without_password(message[urls[0] :])
        stop = "" if message.endswith((".", "?", ")")) else "."
        return f"{message}{stop} See {context.command_path if context else 'oxicuda'} --help."
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}." if error.filename else f"{error.strerror}."
    if isinstance(error, MemoryError):
        return "Out of memory. Use --row-top-k, --min-item-count or a lower --memory-limit."
    return (
        f"Unexpected {type(error).__name__}: {error}. "
        f"Set {DEBUG_VARIABLE}=1 for a traceback to report."
    )


def quiet_on_closed_pipe(command: Callable[..., int | None]) -> Callable[..., int | None]:
    @wraps(command)
    def guarded(**options: Any) -> int | None:
        try:
            status = command(**options)
            sys.stdout.flush()
        except BrokenPipeError:
            _drop_unwritable_output()
            return CLOSED_PIPE
        return status

    return guarded


def _drop_unwritable_output() -> None:
    """Python flushes once more as it exits, and would print that failure too."""
    try:
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


@contextmanager
def tidy_on_signal() -> Iterator[None]:
    """While a file is being written, Ctrl-C or SIGTERM first unwinds, and then ends the process."""

    def unwind(number: int, _frame: Any) -> None:
        signal.signal(number, signal.SIG_DFL)  # a second one does not wait
        raise _Signalled(number)

    try:
        with _handling(unwind, signal.SIGINT), _handling(unwind, signal.SIGTERM):
            yield
    except _Signalled as stop:
        signal.raise_signal(stop.args[0])
        raise


@contextmanager
def _handling(handler: Any, number: int) -> Iterator[None]:
    previous = signal.getsignal(number)
    if previous in (signal.SIG_IGN, None) or threading.current_thread() != threading.main_thread():
        yield
        return
    signal.signal(number, handler)
    try:
        yield
    finally:
        signal.signal(number, previous)
