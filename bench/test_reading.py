"""Reading 20 million rows with text ids, beside the usual few lines of pandas."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pytest
import scipy.sparse as sp

from bench.measure import peak_memory, timed
from oxicuda_py import read_interactions

N_ROWS, N_USERS, N_ITEMS = 20_000_000, 1_000_000, 100_000
MEMORY_LIMIT = 3e9


@pytest.fixture(scope="module")
def ratings_file(tmp_path_factory):
    """Distinct pairs in random order, which is the slow case for hashing and for sorting."""
    rng = np.random.default_rng(0)
    n_drawn = int(1.02 * N_ROWS)
    items = (N_ITEMS * rng.random(n_drawn) ** 2).astype(np.int64)
    pairs = np.sort(rng.integers(N_USERS, size=n_drawn) * N_ITEMS + items)
    pairs = rng.permutation(pairs[np.diff(pairs, prepend=-1) > 0])[:N_ROWS]

    def ids(prefix, numbers):
        return pc.binary_join_element_wise(prefix, pa.array(numbers).cast(pa.string()), "")

    table = {
        "user_id": ids("u", pairs // N_ITEMS),
        "item_id": ids("B00", pairs % N_ITEMS),
        "rating": rng.integers(1, 11, N_ROWS) / 2,
        "timestamp": rng.integers(1_400_000_000, 1_700_000_000, N_ROWS),
    }
    path = tmp_path_factory.mktemp("reading") / "ratings.csv"
    pa.csv.write_csv(pa.table(table), path, pa.csv.WriteOptions(quoting_style="none"))
    del table, pairs, items
    yield path
    path.unlink()


def with_oxicuda(path):
    data = read_interactions(path)
    return data.matrix, data.user_ids, data.item_ids


def with_pandas(path):
    """It skips the times, which `read_interactions` parses and keeps."""
    types = {"user_id": str, "item_id": str, "rating": np.float32}
    frame = pd.read_csv(path, usecols=list(types), dtype=types)
    users, user_ids = pd.factorize(frame["user_id"])
    items, item_ids = pd.factorize(frame["item_id"])
    return sp.csr_array((frame["rating"].to_numpy(), (users, items))), user_ids, item_ids


def measure(reader, path, n_threads):
    """The seconds taken, and a checksum that ties each rating to the ids of its pair."""
    pa.set_cpu_count(n_threads)
    (matrix, *ids), seconds = timed(reader, path)
    user_keys, item_keys = (pd.util.hash_array(np.asarray(each, object)) % 1000.0 for each in ids)
    return seconds, (matrix.shape, matrix.nnz, user_keys @ (matrix @ item_keys))


def test_twenty_million_rows(ratings_file, n_threads, record):
    (seconds, answer), memory = peak_memory(measure, with_oxicuda, ratings_file, n_threads)
    (peer_seconds, expected), peer_memory = peak_memory(
        measure, with_pandas, ratings_file, n_threads
    )
    record(
        "reading",
        {
            "rows": N_ROWS,
            "file_gb": round(ratings_file.stat().st_size / 1e9, 2),
            "seconds": round(seconds, 1),
            "peak_gb": round(memory / 1e9, 2),
            "pandas_seconds": round(peer_seconds, 1),
            "pandas_peak_gb": round(peer_memory / 1e9, 2),
            "speedup": round(peer_seconds / seconds, 2),
        },
    )
    assert answer == expected
    assert answer[1] == N_ROWS
    assert seconds < peer_seconds
    assert memory < MEMORY_LIMIT
