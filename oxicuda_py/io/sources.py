"""A file's bytes and text: opening, decompressing and decoding."""

import bz2
import codecs
import gzip
import io
import lzma
import zipfile
import zlib
from collections.abc import Generator, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any

import pyarrow as pa

from oxicuda_py.errors import InvalidData, argument
from oxicuda_py.host.memory import host_budget, require_memory
from oxicuda_py.io.paths import Keys, files_of

BLOCK_CHARACTERS = 1 << 24
MAX_LINE_CHARACTERS = 1 << 26
# The cells, their offsets and the arrays made from them take about this much per byte of text.
MEMORY_PER_BYTE = 3

_DECOMPRESSORS: dict[str, Any] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": lambda file: pa.CompressedInputStream(file, "zstd"),
    ".lz4": lambda file: pa.CompressedInputStream(file, "lz4"),
}
_DAMAGE = (OSError, EOFError, lzma.LZMAError, zlib.error, zipfile.BadZipFile)


@dataclass(frozen=True)
class Source:
    """A file that can be read more than once. A pipe is held in memory for that."""

    name: str
    content: Path | bytes
    is_decoded: bool = False  # it came as text, and is held as UTF-8
    keys: Keys = field(default_factory=dict)  # the columns that its folders give it

    @classmethod
    def all_of(cls, given: Any) -> list["Source"]:
        """The files of a stream, a path, a folder, a pattern, or a list of paths."""
        if hasattr(given, "read"):
            name = getattr(given, "name", None)
            name = name if isinstance(name, str) else "the stream"
            content = given.read()
            is_text = isinstance(content, str)
            return [cls(name, content.encode() if is_text else content, is_text)]
        files = files_of(given if isinstance(given, list | tuple) else [given])
        return [
            cls(name, path if (path := Path(name)).is_file() else path.read_bytes(), keys=keys)
            for name, keys in files.items()
        ]

    @property
    def suffixes(self) -> list[str]:
        return Path(self.name.lower()).suffixes

    def open(self) -> IO[bytes]:
        return (
            self.content.open("rb") if isinstance(self.content, Path) else io.BytesIO(self.content)
        )

    def blocks(self, encoding: str) -> Generator[str, None, None]:
        """The text in blocks of whole lines, each of which ends with a line feed."""
        if self.is_decoded or codecs.lookup(encoding).name == "utf-8":
            encoding = "utf-8-sig"
        budget = host_budget()
        n_read = 0
        with self._open_text(encoding) as text:
            while block := text.read(BLOCK_CHARACTERS):
                rest = text.readline(MAX_LINE_CHARACTERS + 1)
                begun = len(block) - 1 - block.rfind("\n")  # of the line that `rest` ends
                if begun + len(rest.removesuffix("\n")) > MAX_LINE_CHARACTERS:
                    raise InvalidData(
                        f"A line is longer than the limit of {MAX_LINE_CHARACTERS:,} characters. "
                        "Write one interaction on each line."
                    )
                block += rest
                if "\0" in block:
                    raise _undecodable(encoding)
                n_read += len(block)
                require_room(n_read, budget)
                yield block if block.endswith("\n") else block + "\n"

    @contextmanager
    def _open_text(self, encoding: str) -> Iterator[IO[str]]:
        with ExitStack() as stack:
            file = stack.enter_context(self.open())
            suffix = "" if self.is_decoded else Path(self.name).suffix.lower()
            try:
                if suffix == ".zip":
                    file = _only_member(stack.enter_context(zipfile.ZipFile(file)))
                elif suffix in _DECOMPRESSORS:
                    file = _DECOMPRESSORS[suffix](file)
                yield stack.enter_context(io.TextIOWrapper(file, encoding))
            except UnicodeError:
                raise _undecodable(encoding) from None
            except _DAMAGE as error:
                raise InvalidData(
                    f"It is cut short, damaged or not what its name says ({error}). "
                    "Fetch or export it again."
                ) from None


def require_room(n_bytes: int, budget: int | None = None) -> None:
    remedy = "Drop the columns that are not needed, or read a sample of the users."
    require_memory(MEMORY_PER_BYTE * n_bytes, "Reading the data as it unpacks", remedy, budget)


def _only_member(archive: zipfile.ZipFile) -> IO[bytes]:
    names = [
        name
        for name in archive.namelist()
        if not name.endswith("/") and not Path(name).name.startswith(".")
    ]
    if len(names) != 1:
        raise InvalidData(
            f"The archive holds {len(names)} files ({', '.join(names[:8])}), not one. "
            "Unpack it, and read the file of interactions."
        )
    try:
        return archive.open(names[0])
    except RuntimeError as error:  # a password, or a method that Python lacks
        raise InvalidData(f"{error}. Unpack the archive first.") from None


def _undecodable(encoding: str) -> InvalidData:
    return InvalidData(
        f"It is not {encoding.removesuffix('-sig')} text, or has a NUL byte. Name its encoding: "
        f"files from Windows usually need {argument('encoding', 'cp1252')} or "
        f"{argument('encoding', 'utf-16')}."
    )
