"""Files and URLs: writes that a crash leaves whole, and names that are safe to show."""

import os
import re
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

from oxicuda_py.errors import InvalidConfig

PARTIAL_SUFFIX = ".partial"

_STANDARD_STREAMS = {"/dev/stdout": "/dev/fd/1", "/dev/stderr": "/dev/fd/2"}
_DESCRIPTOR = re.compile(r"/(?:dev|proc/self)/fd/(\d+)")
# A mistyped URL holds a password too, so anything with a scheme or a password counts.
_URL = re.compile(
    r"(?is)\s*[\w+.:-]{2,}:/|(?![a-z]:[\\/])(post\w*/|[^/]*//+)?[^/]*:.*@|.*password\s*="
)
_SCHEME = re.compile(r"\s*(jdbc:)?[\w+.-]*(:/+|//+)|")
_OPTION = re.compile(r"(?i)[?&;\s]\w+\s*=|password\s*=")


def descriptor_named_by(path: str | os.PathLike[str]) -> int | None:
    """The number of the open file that a path such as /dev/stdout stands for."""
    name = os.path.abspath(path)  # noqa: PTH100, since resolving would follow it to the file
    match = _DESCRIPTOR.fullmatch(_STANDARD_STREAMS.get(name, name))
    return int(match[1]) if match else None


def is_stream(path: str | os.PathLike[str]) -> bool:
    """Whether it is a pipe, a device or the like, which is written to and never replaced."""
    is_special = Path(path).exists() and not (Path(path).is_file() or Path(path).is_dir())
    return is_special or descriptor_named_by(path) is not None


def check_writable(path: str | os.PathLike[str]) -> None:
    refuse_url(path)
    if Path(path).is_dir():
        raise InvalidConfig(f"{path} is a folder. Give a file's name.")
    if Path(path).exists() and not os.access(path, os.W_OK):
        raise InvalidConfig(f"{path} is read-only. Choose another name.")


def first_bytes(path: str | os.PathLike[str]) -> bytes:
    """Of the file that writing to this path would replace. None are there if it would not."""
    if is_stream(path) or not Path(path).exists():
        return b""
    with Path(path).open("rb") as file:
        return file.read(512)


def stamp_of(path: str | os.PathLike[str]) -> tuple[int, ...] | None:
    """It changes whenever the file does."""
    with suppress(FileNotFoundError):
        status = Path(path).stat()
        return status.st_ino, status.st_mtime_ns, status.st_size
    return None


@contextmanager
def taking_turns(path: str | os.PathLike[str]) -> Iterator[None]:
    """Hold a lock on the file's folder, where the system has such locks."""
    with ExitStack() as stack:
        with suppress(ImportError, OSError):
            import fcntl

            stack.callback(os.close, folder := os.open(Path(path).resolve().parent, os.O_RDONLY))
            fcntl.flock(folder, fcntl.LOCK_EX)
        yield


@contextmanager
def atomic_write(path: str | os.PathLike[str], *, only_if_new: bool = False) -> Iterator[BinaryIO]:
    """Yield a file that takes the place and the mode of `path` only once it is whole and on disk.

    With `only_if_new`, raise FileExistsError if anyone has made `path` by then.
    """
    # Opening it by name would empty the file that the shell appends to.
    if (descriptor := descriptor_named_by(path)) is not None:
        with open(descriptor, "wb", closefd=False) as stream:
            yield stream
        return
    if Path(path).exists() and not Path(path).is_file():
        with Path(path).open("wb") as stream:  # a pipe or a device must not be replaced
            yield stream
        return
    target = Path(path).resolve()
    partial = target.with_name(f".{target.name}.{os.urandom(4).hex()}{PARTIAL_SUFFIX}")
    try:
        file = partial.open("xb")
    except OSError as error:
        raise type(error)(error.errno, error.strerror, os.fspath(path)) from None
    try:
        with file:
            _inherit_access(target, partial)
            yield file
            file.flush()
            os.fsync(file.fileno())
        (_place_if_new if only_if_new else Path.replace)(partial, target)
    finally:
        partial.unlink(missing_ok=True)


def _inherit_access(old: Path, new: Path) -> None:
    # There may be no old file, and only some users and file systems may set each of these.
    with suppress(OSError, AttributeError):
        os.chown(new, -1, old.stat().st_gid)
    with suppress(OSError):
        shutil.copymode(old, new)


def _place_if_new(partial: Path, target: Path) -> None:
    try:
        target.hardlink_to(partial)
    except FileExistsError:
        raise
    except OSError:  # the file system has no hard links
        target.touch(exist_ok=False)
        partial.replace(target)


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
