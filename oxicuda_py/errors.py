"""The errors and warnings of the library. Each message names the cause and the remedy."""

import sys
import warnings


class RecsysError(ValueError):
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


class RecsysWarning(UserWarning):
    """The base of every warning that the library gives."""


class ConvergenceWarning(RecsysWarning):
    """Some columns stopped before they converged."""


def warn(message: str, category: type[Warning] = RecsysWarning) -> None:
    """Warn, at the nearest line outside this package."""
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_globals.get("__name__", "").startswith(f"{__package__}."):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)
