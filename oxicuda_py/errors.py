"""The errors and warnings of the library. Each message names the cause and the remedy."""

import sys
import warnings
from collections.abc import Callable

# No path holds this character, and `repr` escapes it, so users' text cannot pose as an argument.
_MARK = "\0"


def argument(name: str, value: object = ...) -> str:
    """An argument, with or without a value, for the message of an error or a warning.

    Python's users read it as ``allow_seen=True``, and the command's as ``--allow-seen``.
    """
    return f"{_MARK}{name}{'' if value is ... else f'={value!r}'}{_MARK}"


class _Message(Exception):
    """It knows which parts of its text are arguments. To quote it in another, use `template`."""

    def __init__(self, template: str = "") -> None:
        super().__init__(template.replace(_MARK, ""))
        self.template = template

    @property
    def arguments(self) -> tuple[str, ...]:
        """The names of the arguments that the message speaks of."""
        return tuple(part.partition("=")[0] for part in self.template.split(_MARK)[1::2])


def spelled(message: _Message, spell: Callable[[str, str], str]) -> str:
    """Its text, in which `spell` writes each argument from its name and its value's `repr`."""
    parts = message.template.split(_MARK)
    parts[1::2] = [spell(*part.partition("=")[::2]) for part in parts[1::2]]
    return "".join(parts)


class RecsysError(_Message, ValueError):
    """The base of every error that the library raises on purpose."""


class InvalidNumUsers(RecsysError):
    """The data has no users, or too many."""


class InvalidNumItems(RecsysError):
    """The data has no items, or too many."""


class InvalidLambda(RecsysError):
    """A penalty is out of range."""


class InvalidConfig(RecsysError):
    """A setting is out of range, or conflicts with another."""


class DimensionMismatch(RecsysError):
    """An array has the wrong shape."""


class InvalidData(RecsysError):
    """A file, frame or matrix is malformed or ambiguous."""


class UnknownId(RecsysError):
    """An argument names a user or an item that does not exist."""


class InvalidModelFile(RecsysError):
    """A saved model or checkpoint is damaged, foreign or of a newer format."""


class BackendUnavailable(RecsysError):
    """The backend that was asked for cannot run on this machine."""


class InsufficientMemory(RecsysError):
    """The job does not fit the memory that is free, or the limit that was set."""


class RecsysWarning(_Message, UserWarning):
    """The base of every warning that the library gives."""


class ConvergenceWarning(RecsysWarning):
    """Some columns stopped before they converged."""


def warn(message: str, category: type[Warning] = RecsysWarning) -> None:
    """Warn, at the nearest line outside this package."""
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_globals.get("__name__", "").startswith(f"{__package__}."):
        frame, level = frame.f_back, level + 1
    # Filters match the text, which must therefore be without the marks of its arguments.
    warnings.warn(category(message), stacklevel=level)
