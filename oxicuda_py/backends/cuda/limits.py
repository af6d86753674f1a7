"""The sizes at which the backend changes its way of working. Tests shrink them to force each."""

from dataclasses import dataclass

from oxicuda_py.backends.protocol import MAX_SWEEPS

WARP = 32


@dataclass(frozen=True)
class Limits:
    """Some affect a result's bits, so none depends on the card. Blocks are whole warps."""

    gram_threads: int = 256
    # Shared memory for one tile of a row of G.
    gram_tile_bytes: int = 32 << 10
    # A dense chunk of users for SYRK.
    chunk_bytes: int = 256 << 20
    # Operations of SYRK that take as long as one product of the sparse kernel.
    sparse_product_cost: float = 400

    # For binary data with no larger count, the solver reads G in 16 bits: half the traffic.
    largest_narrow_count: int = 2**16 - 1
    greedy_threads: int = 256
    # The most coordinates in a working set. A small block holds fewer.
    working_set: int = 2048
    # Coordinates that a working set takes beyond twice the support.
    newcomers: int = 512

    # Pairs of a bound and a block's threads. A task takes the first bound above its candidates.
    widths: tuple[tuple[int | None, int], ...] = ((1024, 32), (4096, 128), (None, 512))
    max_sweeps: int = MAX_SWEEPS
    # A sweep moves one coordinate at a time for every so many candidates, up to one a warp.
    candidates_per_warp: int = 32
    # A column that may touch this share of the users or items has a sum for each, and no hashing.
    direct_share: float = 1 / 4
    # The most scratch for each resident warp. That of 16 holds the largest working set's rows.
    scratch_per_warp: int = 3 << 19

    top_k_threads: int = 256
    # The largest k of the fast selection, and the keys that it can shortlist.
    small_k: int = 128
    shortlist: int = 1024


DEFAULT = Limits()
