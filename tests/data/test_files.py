"""Compressed files, pipes, files of other kinds, and the limits of size."""

import bz2
import gzip
import io
import lzma
import os
import zipfile

import pyarrow as pa
import pytest

import oxicuda_py as ox
from oxicuda_py.io import files
from tests.data.samples import BODY, CLEAN, EXPECTED
from tests.data.views import entries


def zipped(**members):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("suffix", "compress"),
    [
        ("gz", gzip.compress),
        ("GZ", gzip.compress),
        ("bz2", bz2.compress),
        ("xz", lzma.compress),
        ("zst", lambda content: pa.compress(content, "zstd", asbytes=True)),
        ("lz4", lambda content: pa.compress(content, "lz4", asbytes=True)),
        ("zip", lambda content: zipped(**{"r.csv": content, "__MACOSX/._r.csv": "x"})),
    ],
)
def test_compressed_files_are_read_whole_or_not_at_all(read, suffix, compress):
    content = compress(CLEAN.encode())
    assert entries(read(content, f"r.csv.{suffix}")) == EXPECTED
    with pytest.raises(ox.InvalidData, match="cut short"):
        read(content[:-9], f"r.csv.{suffix}")


@pytest.mark.parametrize(
    ("name", "content", "remedy"),
    [
        ("r.zip", zipped(ratings=CLEAN, movies=CLEAN), "ratings, movies.*Unpack"),
        ("r.xlsx", zipped(sheet=""), "Save the sheet as CSV"),
        ("r.tar.gz", b"", "Unpack"),
        ("r.npz", zipped(weights="x"), "save_npz"),
        ("r.npz", b"PK", "save_npz"),
        ("r.parquet", b"PAR1", "not a whole Parquet file"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_other_kinds_of_file_get_a_remedy(read, name, content, remedy):
    with pytest.raises(ox.InvalidData, match=remedy):
        read(content, name)


@pytest.mark.skipif(not os.path.isdir("/dev/fd"), reason="pipes have no paths here")  # noqa: PTH112
def test_a_pipe_is_read_once():
    reader, writer = os.pipe()
    os.write(writer, CLEAN.encode())
    os.close(writer)
    assert entries(ox.read_interactions(f"/dev/fd/{reader}")) == EXPECTED
    os.close(reader)


@pytest.mark.parametrize("text", ["", "\n\n", "user,item\n", "user,item\n,\n"])
def test_a_file_without_rows_has_no_users(read, text):
    with pytest.raises(ox.InvalidNumUsers):
        read(text)


def test_limits_stop_the_reading(read, monkeypatch):
    monkeypatch.setattr(files, "BLOCK_CHARACTERS", 100)
    monkeypatch.setattr(files, "MAX_LINE_CHARACTERS", 100)
    with pytest.raises(ox.InvalidData, match="limit of 100 characters"):
        read("u," + "x" * 300)
    monkeypatch.setattr(files, "host_budget", lambda: 3000)
    with pytest.raises(ox.InsufficientMemory, match="as it unpacks needs"):
        read(gzip.compress(BODY.encode() * 1000), "r.gz")
