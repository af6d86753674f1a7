"""The command as a process: exit statuses, signals, closed pipes and one-line messages."""

import io
import os
import signal
import sys
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from typing import Any

from oxicuda_py.cli.messages import note, with_flags
from oxicuda_py.errors import RecsysError, RecsysWarning

FAILED = 1
CLOSED_PIPE = 141  # as a shell reports SIGPIPE
DEBUG_VARIABLE = "OXICUDA_TRACEBACK"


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
