"""The matrices that the benchmarks fit: real ones from OXICUDA_DATA, else generated stand-ins."""

import os
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

import oxicuda_py as ox
from oxicuda_py.sparse.keys import distinct


class Source(NamedTuple):
    title: str
    files: tuple[str, ...]
    origin: str
    users: int
    items: int
    entries: int
    binary: bool = True


SOURCES = {
    "ml-100k": Source(
        "ML-100K",
        ("ml-100k/ml-100k.inter",),
        "dataset/ml-100k/ in github.com/RUCAIBox/RecBole",
        *(943, 1_682, 100_000),
    ),
    "ml-1m": Source(
        "ML-1M",
        ("ml-1m/train.txt", "ml-1m/test.txt"),
        "dataowner/ml-1m/ in github.com/Kang-Min-Ku/fedsageRec",
        *(6_040, 3_706, 1_000_209),
    ),
    "gowalla": Source(
        "Gowalla",
        ("gowalla/train.txt",),
        "the LightGCN split of the check-ins of Cho, Myers and Leskovec",
        *(29_858, 40_981, 810_128),
    ),
    "citeulike-a": Source(
        "CiteULike-a",
        ("citeulike-a/train.npz",),
        "the split in github.com/MaurizioFD/RecSys2019_DeepLearning_Evaluation",
        *(5_551, 16_980, 199_435),
    ),
    "automotive": Source(
        "Automotive",
        ("automotive/train.ijv",),
        "test/ in github.com/KarypisLab/SLIM",
        *(2_928, 1_835, 17_545),
        binary=False,
    ),
    "movietweetings": Source(
        "MovieTweetings",
        ("movietweetings/ratings.dat",),
        "the 100K snapshot of Simon Dooms's MovieTweetings",
        *(16_554, 10_506, 100_000),
        binary=False,
    ),
}


def paths(name: str) -> list[Path]:
    """The data set's files, or none when one is missing."""
    folder = os.environ.get("OXICUDA_DATA")
    wanted = [Path(folder, file) for file in SOURCES[name].files] if folder else []
    return wanted if all(path.exists() for path in wanted) else []


def title(name: str) -> str:
    return SOURCES[name].title if paths(name) else f"Generated, shaped like {SOURCES[name].title}"


@cache
def load(name: str) -> sp.csr_array:
    """Users × items, float32."""
    source = SOURCES[name]
    if not paths(name):
        print(f"Generating a stand-in. For {source.title}, put {source.origin} under", end=" ")
        print(f"$OXICUDA_DATA as {' and '.join(source.files)}.")
        return shaped_like(source.users, source.items, source.entries)
    parts = [ox.read_interactions(path, binary=source.binary) for path in paths(name)]
    if len(parts) == 1:
        return parts[0].matrix
    users = np.concatenate([part.user_ids[part.matrix.tocoo().row] for part in parts])
    items = np.concatenate([part.item_ids[part.matrix.indices] for part in parts])
    return _binary(*(np.unique(ids, return_inverse=True)[1] for ids in (users, items)))


def shaped_like(n_users: int, n_items: int, n_entries: int, seed: int = 0) -> sp.csr_array:
    """A binary matrix of about this size, with uneven users, popular items and taste clusters."""
    rng = np.random.default_rng(seed)
    n_draws = int(1.5 * n_entries)
    activity = rng.lognormal(0, 1, n_users)
    users = np.repeat(np.arange(n_users), rng.multinomial(n_draws, activity / activity.sum()))
    # Log-uniform ranks, flattened at the top: popularity ∝ 1 / (rank + flat_top).
    flat_top = n_items / 200
    items = (flat_top * ((1 + n_items / flat_top) ** rng.random(n_draws) - 1)).astype(np.int64)
    n_clusters = max(2, n_items // 400)
    at_home = items - items % n_clusters + rng.integers(n_clusters, size=n_users)[users]
    items = np.where(rng.random(n_draws) < 0.4, at_home, items).clip(max=n_items - 1)
    pairs = rng.permutation(distinct(users * n_items + items))[:n_entries]
    return _binary(*np.divmod(pairs, n_items), shape=(n_users, n_items))


def _binary(users: np.ndarray, items: np.ndarray, shape: tuple[int, int] | None = None):
    coordinates = users.astype(np.int32), items.astype(np.int32)
    return sp.csr_array((np.ones(len(users), np.bool_), coordinates), shape).astype(np.float32)
