"""Checks of Ridge2FoldCV's alphas, data and folds."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn.model_selection import KFold, check_cv

from oxicuda_py.data.matrices import on_host
from oxicuda_py.errors import InvalidConfig, InvalidData, InvalidLambda, RecsysError, warn
from oxicuda_py.host.memory import require_memory
from oxicuda_py.ridge.search import Folds
from oxicuda_py.ridge.spectrum import EPSILON, Penalty
from oxicuda_py.sparse.rows import Doubles

_ROUNDING_MARGIN, _NEGLIGIBLE, _DWARFED = 10, 0.03, 1e6


@contextmanager
def reported_as(kind: type[RecsysError], context: str = "") -> Iterator[None]:
    """Give scikit-learn's complaints, whose wording its users know, a type of this library."""
    try:
        yield
    except RecsysError:
        raise
    except ValueError as error:
        raise kind(f"{context}{error}") from error


@contextmanager
def checked_factorisations() -> Iterator[None]:
    try:
        yield
    except np.linalg.LinAlgError as error:
        raise InvalidData(
            f"X could not be factorised ({error}). Standardise its columns, or use another backend."
        ) from error


def checked_alphas(alphas: Any, relative: bool) -> Doubles:
    wanted = f"alphas must be one number or a flat, non-empty list of numbers, not {alphas!r}."
    try:
        values = np.atleast_1d(alphas)
    except ValueError:
        raise InvalidLambda(wanted) from None
    if values.ndim != 1 or values.size == 0 or values.dtype.kind not in "iuf":
        raise InvalidLambda(wanted)
    limit = 1 if relative else np.inf
    refused = values[~((values >= 0) & (values < limit))]
    if len(refused) and relative:
        raise InvalidLambda(
            f"Relative alphas must lie in [0, 1), not {refused[0]}. They are fractions of the "
            "largest singular value; for other values, pass alpha_type='absolute'."
        )
    if len(refused):
        raise InvalidLambda(f"alphas must be finite and at least 0, not {refused[0]}.")
    return values.astype(np.float64)


def dense_on_host(name: str, array: Any) -> Any:
    """Fetch an array from the GPU. Anything else keeps its type, and so its column names."""
    if type(array).__module__.startswith("cupy") or hasattr(array, "__cuda_array_interface__"):
        array = on_host(array)
    if sp.issparse(array):
        raise InvalidData(f"Ridge2FoldCV takes no sparse data. Pass {name}.toarray().")
    return array


def require_room(x: Doubles, y: Doubles, free: int) -> None:
    """For the least that any route takes: the folds, a Gram matrix and the coefficients."""
    needed = x.nbytes + y.nbytes + 8 * (min(x.shape) ** 2 + x.shape[1] * y.size // len(y))
    what = f"Ridge2FoldCV on {len(x):,} × {x.shape[1]:,} values"
    require_memory(needed, what, "Free some memory, or fit fewer targets or rows at once.", free)


def checked_splits(
    cv: Any, shuffle: bool, random_state: Any, x: Doubles, y: Doubles, groups: Any
) -> list[Folds]:
    n_rows = len(x)
    if n_rows < 2:
        raise InvalidData(
            f"Two folds need at least 2 samples, but n_samples={n_rows}. Pass more rows."
        )
    with reported_as(InvalidConfig, "The folds cannot be made. "):
        if cv is None:
            cv = KFold(2, shuffle=shuffle, random_state=random_state if shuffle else None)
        pairs = [
            (_checked_rows(train, n_rows), _checked_rows(test, n_rows))
            for train, test in check_cv(cv).split(x, y, groups)
        ]
    if not pairs:
        raise InvalidConfig("cv gave no split. A generator is spent after one fit: pass a list.")
    mirrored = len(pairs) == 2 and all(map(np.array_equal, pairs[0], reversed(pairs[1])))
    if len(pairs) == 1 or mirrored:
        return [Folds(*pairs[0], both_ways=True)]
    return [Folds(*pair, both_ways=False) for pair in pairs]


def _checked_rows(rows: Any, n_rows: int) -> np.ndarray:
    """Row numbers, from numbers or a mask. A GPU would wrap a number that is out of range."""
    try:
        checked = np.arange(n_rows)[np.asarray(rows) if np.size(rows) else []]
    except IndexError as error:
        raise InvalidConfig(f"cv must give row numbers below {n_rows}: {error}.") from None
    if checked.ndim != 1 or len(checked) == 0:
        raise InvalidConfig(
            "cv must give pairs (train, test) of flat, non-empty lists of row numbers."
        )
    return checked


def warn_of_lost_features(
    x: Doubles, names: Any, centred: bool, penalty: Penalty, relative: bool
) -> None:
    """Columns far smaller than the largest drown in its rounding, or in alphas relative to it."""
    highest, lowest = x.max(axis=0), x.min(axis=0)
    sizes = highest / 2 - lowest / 2 if centred else np.maximum(highest, -lowest)
    largest = int(sizes.argmax())
    n_rows, n_features = x.shape
    rounding = EPSILON * (8 * min(x.shape) ** 0.5 + max(x.shape) * (n_rows < 2 * n_features))
    # A feature below the least alpha is left out on purpose, unless the large one set that alpha.
    least = float(penalty.alphas.min())
    shrunk = (least if penalty.method == "cutoff" else least**0.5) / n_rows**0.5
    is_lost = (sizes > _NEGLIGIBLE * shrunk) & (
        sizes < _ROUNDING_MARGIN * rounding * sizes[largest]
    )
    if relative:
        is_lost |= (sizes > 0) & (sizes < shrunk) & (np.median(sizes) < sizes[largest] / _DWARFED)
    if is_lost.any():
        name = repr(str(names[largest])) if names is not None else largest
        warn(
            f"Column {name} of X is {sizes[largest] / sizes[is_lost].max():.0e} times the size of "
            f"{is_lost.sum():,} others, which the fit loses beside it. Scale it, as "
            "StandardScaler does."
        )
