"""From a path, a folder, a pattern or a stream to its files, and from a file to its text."""

import bz2
import codecs
import glob
import gzip
import io
import lzma
import os
import re
import zipfile
import zlib
from collections.abc import Generator, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any
from urllib.parse import unquote

import pyarrow as pa

from oxicuda_py.errors import InvalidData, RecsysError, argument
from oxicuda_py.host.files import refuse_url
from oxicuda_py.host.lazy import cached_property
from oxicuda_py.host.memory import host_budget, require_memory
from oxicuda_py.io.options import Options

BLOCK_CHARACTERS = 1 << 22
MAX_LINE_CHARACTERS = 1 << 26
# The cells, their offsets and the arrays made from them take about this much per byte of text.
MEMORY_PER_BYTE = 3
DAMAGE = (OSError, EOFError, lzma.LZMAError, zlib.error, zipfile.BadZipFile)

# What exports and people leave beside the parts of a log.
_COMPANION = re.compile(
    r"(?i)(.*[._-])?(readme|licen[cs]e|schema|manifest|metadata)(\..*)?|"
    r".*\.(md|crc|md5|sha\d*|ya?ml|xml|sql|avsc|npz|png|svg|pdf|html|ini|db|lock|py|sh|ipynb)"
)
_HIDDEN = ("_", ".", "~$")


@dataclass
class Source:
    """A file that can be read more than once. A pipe is held in memory for that."""

    name: str
    content: Path | bytes
    options: Options
    is_decoded: bool = False  # It came as text, and is held as UTF-8.
    is_found: bool = False  # A folder or a pattern has it, and nobody named it.
    keys: dict[str, Any] = field(default_factory=dict)  # the columns that its folders give it
    budget: int | None = None  # of memory, which takes too long to look up for each of many files
    ends_its_line: bool = True  # This is known once the text has been read to its end.

    @property
    def suffixes(self) -> list[str]:
        return Path(self.name.lower()).suffixes[-2:]

    def open(self) -> IO[bytes]:
        content = self.content
        return content.open("rb") if isinstance(content, Path) else io.BytesIO(content)

    @cached_property
    def encoding(self) -> str:
        """A saved encoding holds where the file cannot be read without it."""
        given, saved = self.options.encoding, self.options.saved.get("encoding")
        if saved and not given:
            with suppress(InvalidData):
                all(self.blocks("utf-8"))
                return "utf-8"
        return given or saved or "utf-8"

    def blocks(self, encoding: str | None = None, size: int = 0) -> Generator[str, None, None]:
        """The text in blocks of whole lines, each of which ends with a line feed."""
        encoding = "utf-8" if self.is_decoded else encoding or self.encoding
        n_read = 0
        with self._open_text(encoding) as text:
            while block := text.read(size or BLOCK_CHARACTERS):
                rest = text.readline(MAX_LINE_CHARACTERS + 1)
                begun = len(block) - 1 - block.rfind("\n")  # of the line that `rest` ends
                if begun + len(rest.removesuffix("\n")) > MAX_LINE_CHARACTERS:
                    raise InvalidData(
                        f"A line is longer than the limit of {MAX_LINE_CHARACTERS:,} characters. "
                        "Write one interaction on each line."
                    )
                block += rest
                if "\0" in block:
                    raise UnicodeError
                n_read += len(block)
                require_room(n_read, self.budget)
                self.ends_its_line = block.endswith("\n")
                yield block if self.ends_its_line else block + "\n"

    @contextmanager
    def _open_text(self, encoding: str) -> Iterator[IO[str]]:
        with ExitStack() as stack:
            file = stack.enter_context(self.open())
            codec = "utf-8-sig" if codecs.lookup(encoding).name == "utf-8" else encoding
            try:
                unpack = None if self.is_decoded else _UNPACKERS.get("".join(self.suffixes[-1:]))
                yield stack.enter_context(io.TextIOWrapper(unpack(file) if unpack else file, codec))
            except UnicodeError:
                remedy = (
                    f"Name its encoding: files from Windows usually need "
                    f"{argument('encoding', 'cp1252')} or {argument('encoding', 'utf-16')}."
                    if self.options.kind == "log"
                    else "Save it as UTF-8."  # The option would change how the log is read, too.
                )
                raise InvalidData(
                    f"It is not {encoding} text, or has a NUL byte. {remedy}"
                ) from None
            except DAMAGE as error:
                raise InvalidData(
                    f"It is cut short, damaged or not what its name says ({error}). "
                    "Fetch or export it again."
                ) from None


def require_room(n_bytes: int, budget: int | None = None) -> None:
    remedy = "Drop the columns that are not needed, or read a sample of the users."
    require_memory(MEMORY_PER_BYTE * n_bytes, "Reading the data as it unpacks", remedy, budget)


def _only_member(file: IO[bytes]) -> IO[bytes]:
    archive = zipfile.ZipFile(file)
    names = [name for name in archive.namelist() if name.split("/")[-1][:1] not in ("", ".")]
    if len(names) != 1:
        raise InvalidData(
            f"The archive holds {len(names)} files ({', '.join(names[:8])}), not one. "
            "Unpack it, and read the file of interactions."
        )
    try:
        return archive.open(names[0])
    except RuntimeError as error:  # a password, or a method that Python lacks
        raise InvalidData(f"{error}. Unpack the archive first.") from None


_UNPACKERS: dict[str, Any] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": lambda file: pa.CompressedInputStream(file, "zstd"),
    ".lz4": lambda file: pa.CompressedInputStream(file, "lz4"),
    ".zip": _only_member,
}


@contextmanager
def naming(*names: str) -> Iterator[None]:
    """An error that names none of these files yet is about them all."""
    try:
        yield
    except RecsysError as error:
        if not any(names) or error.template.startswith(tuple(f"{name}: " for name in names)):
            raise
        more = f" and {len(names) - 1:,} more" if len(names) > 1 else ""
        raise type(error)(f"{names[0]}{more}: {error.template}") from None


def are_files(source: Any) -> bool:
    """Whether this is an open file, a path, or a list of paths."""
    paths = source if isinstance(source, list | tuple) and source else [source]
    is_stream = callable(getattr(source, "read", None))
    return is_stream or all(isinstance(path, str | os.PathLike) for path in paths)


def sources_of(given: Any, options: Options) -> list[Source]:
    """Each file once, in order."""
    if hasattr(given, "read"):
        name, content = getattr(given, "name", None), given.read()
        name, is_text = name if isinstance(name, str) else "the stream", isinstance(content, str)
        return [Source(name, content.encode() if is_text else content, options, is_text)]
    sources: dict[str, Source] = {}
    budget = host_budget()
    for each in given if isinstance(given, list | tuple) else [given]:
        refuse_url(each)
        path = Path(each).expanduser()
        # Above a file that was named, a folder such as day=3 is no part of the log.
        fixed = next(part for part in (path, *path.parents) if part.exists() or not part.name)
        for file in _files_at(path):
            if file != path and not file.exists():
                raise InvalidData(f"{file}: It is a link to nothing. Mend or remove the link.")
            keys = _keys(file.parent.parts[len(fixed.parts) :])
            content = file if file.is_file() else file.read_bytes()
            source = Source(str(file), content, options, False, file != path, keys, budget)
            sources.setdefault(os.path.realpath(file), source)
    return list(sources.values())


def _files_at(path: Path) -> list[Path]:
    if path.is_dir():
        files, problem = list(_in_folder(path, set())), "The folder has no tables. Name a file."
    elif not path.exists() and glob.has_magic(str(path)):
        found = map(Path, glob.glob(str(path), recursive=True))  # noqa: PTH207
        shown = (each for each in found if not each.name.startswith(_HIDDEN))
        files = [f for each in shown for f in (_files_at(each) if each.is_dir() else [each])]
        problem = "No file matches this pattern."
    else:
        return [path]
    if not files:
        raise InvalidData(f"{path}: {problem}")
    # Numbers sort by value, so that day9 comes before day10.
    return sorted(files, key=lambda file: re.sub(r"\d+", lambda n: n[0].zfill(20), str(file)))


def _in_folder(folder: Path, visited: set[Path]) -> Iterator[Path]:
    """Links are followed, and a folder that cannot be listed is an OSError."""
    visited.add(folder.resolve())
    for path in (path for path in folder.iterdir() if not path.name.startswith(_HIDDEN)):
        if path.is_dir():
            yield from () if path.resolve() in visited else _in_folder(path, visited)
        elif not _COMPANION.fullmatch(path.name) and (path.is_file() or not path.exists()):
            yield path


def _keys(folders: Iterable[str]) -> dict[str, Any]:
    keys: dict[str, Any] = {}
    for name, text in (map(unquote, folder.split("=", 1)) for folder in folders if "=" in folder):
        key = int(text) if re.fullmatch(r"0|-?[1-9][0-9]{0,17}", text) else text
        keys[name] = None if key == "__HIVE_DEFAULT_PARTITION__" else key
    return keys
