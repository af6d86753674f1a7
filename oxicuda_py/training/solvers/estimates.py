"""What the solvers estimate their work from.

Items are treated as independent, so that an entry of G is a Poisson count whose mean follows from
the two items' reach. That misses clusters of taste, and is typically right to a factor of two.
Items are taken in bands of similar popularity, so the estimates cost next to nothing. A linear
term lists the candidates itself, so they are counted in a sample of it.
"""

from dataclasses import dataclass, field

import numpy as np
from scipy.special import gammainc

from oxicuda_py.parameters import SlimParameters
from oxicuda_py.sparse.rows import Doubles, Rows, offsets_of
from oxicuda_py.training.arrangement import Arrangement

VALUES_SAMPLED = 4096
TERM_ENTRIES_SAMPLED = 2**15
OVERHEAD_SECONDS = 0.001


@dataclass(frozen=True)
class Estimate:
    """A solver, sized for one problem. Neither threads nor memory may change it."""

    seconds: float  # on one thread or device, and only good enough to choose and to size batches
    options: dict[str, int] = field(default_factory=dict)  # for `Backend.prepare` and `footprint`
    sizes: dict[str, int] = field(default_factory=dict)  # for `footprint` alone
    detail: str = ""  # for the plan's description
    holds_gram: bool = False
    tile_stages: tuple[int, ...] = ()  # if columns that share candidates should be put in tiles


def seconds_for(counts: tuple[float, ...], nanoseconds: tuple[float, ...]) -> float:
    return OVERHEAD_SECONDS + 1e-9 * float(np.dot(counts, nanoseconds))


class Bands:
    """Runs of items that start at powers of √2. In a matrix of bands, a row is a column of W."""

    def __init__(self, arrangement: Arrangement, parameters: SlimParameters) -> None:
        problem, algebra = arrangement.problem, arrangement.algebra
        n_items, lengths = problem.n_items, problem.item_lengths
        starts = np.unique([0, *(2 ** (np.arange(64) / 2)).astype(np.int64)])
        self.starts = starts = starts[starts < n_items]
        self.sizes = sizes = np.diff(starts, append=n_items).astype(np.float64)
        self.problem, self.algebra = problem, algebra
        self.users = np.add.reduceat(lengths, starts, dtype=np.int64) / sizes
        reach = np.add.reduceat(problem.reach - lengths, starts) / sizes
        common_users = np.outer(reach, reach) / max(float(reach @ sizes), 1)
        self.meet = -np.expm1(-common_users)

        with algebra.active():
            sample = problem.by_item.values[:: 1 + problem.n_entries // VALUES_SAMPLED]
            values = algebra.to_host(sample).astype(np.float64)
        product = max(float(np.mean(values**2)), 1e-300) if len(values) else 1.0
        users_needed = 1 + int(min(parameters.lambda_l1 / product, problem.n_users))
        chances = gammainc(users_needed, common_users)  # that a Poisson count is at least that
        if not problem.nonnegative:
            chances[:] = 1
        if problem.linear_term is not None:
            chances = self._shares_listed(problem.linear_term, parameters.lambda_l1)
        most = min(parameters.max_neighbors or n_items, n_items)
        self.chances = chances * (most / np.maximum(chances @ sizes, most))[:, np.newaxis]
        typical_users = float(self.users**2 @ sizes) / max(problem.n_entries, 1)
        self.sparsity = parameters.lambda_l1 / product
        self.shrinkage = parameters.lambda_l2 / product / max(typical_users, 1)

    def _shares_listed(self, term: Rows, lambda_l1: float) -> Doubles:
        """For each pair of bands, the share of its pairs of items that are above λ₁ in the term."""
        step, n_bands = 1 + len(term.indices) // TERM_ENTRIES_SAMPLED, len(self.starts)
        with self.algebra.active():
            items, values = (self.algebra.to_host(array[::step]) for array in term[1:])
        band_ends = offsets_of(np.add.reduceat(self.problem.candidate_bounds, self.starts))[1:]
        of_column = np.searchsorted(band_ends, step * np.arange(len(items)), side="right")
        of_item = np.searchsorted(self.starts, items, side="right") - 1
        counts = np.bincount(n_bands * of_column + of_item, values > lambda_l1, n_bands**2)
        return np.minimum(step * counts.reshape(n_bands, -1) / np.outer(self.sizes, self.sizes), 1)
