"""The scikit-learn estimator, and the checks of its alphas, data and folds."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Self

import numpy as np
import scipy.sparse as sp
from joblib import effective_n_jobs
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, MultiOutputMixin, RegressorMixin
from sklearn.metrics import check_scoring
from sklearn.model_selection import KFold, check_cv
from sklearn.utils.parallel import Parallel, delayed
from sklearn.utils.validation import check_array, check_is_fitted, validate_data

from oxicuda_py import checks
from oxicuda_py.backends.selection import select_backend
from oxicuda_py.data.matrices import on_host
from oxicuda_py.errors import (
    DimensionMismatch,
    InvalidConfig,
    InvalidData,
    InvalidLambda,
    RecsysError,
    warn,
)
from oxicuda_py.host.memory import require_memory
from oxicuda_py.ridge.samples import Samples
from oxicuda_py.ridge.search import (
    Folds,
    Judge,
    Model,
    cross_validate,
    host_model,
    top_singular_value,
)
from oxicuda_py.ridge.spectrum import EPSILON, Penalty, refit, spanning_alphas
from oxicuda_py.sparse.rows import Doubles

_ROUNDING_MARGIN, _NEGLIGIBLE, _DWARFED = 10, 0.03, 1e6


class _LinearModel(RegressorMixin, MultiOutputMixin, BaseEstimator):
    """Fitted weights. A custom scorer is given one of these for each alpha and fold."""

    def _adopt(self, model: Model, y_ndim: int) -> Self:
        self.coef_ = model.weights[:, 0] if y_ndim == 1 else model.weights.T
        self.intercept_ = float(model.intercept[0]) if y_ndim == 1 else model.intercept
        return self

    def predict(self, X: Any) -> Doubles:
        return (X if sp.issparse(X) else np.asarray(X)) @ self.coef_.T + self.intercept_


class Ridge2FoldCV(_LinearModel):
    """Ridge regression that chooses its regulariser by two-fold cross-validation.

    Each fold is factorised once, whatever the number of alphas and targets. It takes the arguments
    of ``skmatter.linear_model.Ridge2FoldCV``, and computes in float64 on every backend.

    Parameters
    ----------
    alphas : array-like of shape (n_alphas,), default=None
        The values to try, each at least 0. The first wins a tie. None is a grid of absolute
        alphas that spans the singular values of X, whatever its units.
    alpha_type : {"absolute", "relative"}, default="absolute"
        Relative alphas lie in [0, 1), and are multiplied by the largest singular value of the
        training folds.
    regularization_method : {"tikhonov", "cutoff"}, default="tikhonov"
        ``"tikhonov"`` minimises ‖y − Xw‖² + α‖w‖². ``"cutoff"`` is least squares on the directions
        of X whose singular value is above α.
    cv : int, splitter or iterable of (train, test), default=None
        None is ``KFold(2, shuffle=shuffle, random_state=random_state)``. A single split is used in
        both directions. Of several, each is scored from train to test, and all count equally.
    scoring : str or callable, default=None
        A scikit-learn scorer or its name. None is the negative mean squared error, and fastest.
    random_state : int or RandomState, default=0
        Seeds the default folds. None draws other folds for each fit.
    shuffle : bool, default=True
        Whether the default folds are shuffled.
    n_jobs : int, default=None
        Threads that call a custom scorer, counted as in joblib.
    fit_intercept : bool, default=True
        Whether to fit an unpenalised intercept, by centring on each training fold.
    backend : {"auto", "cuda", "cpu", "numpy"}, default="auto"
        Where to fit. ``"cpu"`` and ``"numpy"`` are the same here.
    device : int, default=None
        The GPU's number.
    n_threads : int, default=None
        The most CPU threads for the linear algebra. None is every core.

    Attributes
    ----------
    coef_ : ndarray of shape (n_features,) for a 1-D y, else (n_targets, n_features)
    intercept_ : float for a 1-D y, else ndarray of shape (n_targets,)
    alphas_, cv_values_ : ndarray of shape (n_alphas,)
        The alphas that were tried, unscaled, and each one's mean held-out score.
    alpha_ : float
        The best of them.
    best_score_ : float
    n_samples_in_, n_features_in_ : int
    feature_names_in_ : ndarray
        Only if X has column names.
    backend_ : str
        The backend that ran the fit.
    """

    def __init__(
        self,
        alphas: ArrayLike | None = None,
        alpha_type: str = "absolute",
        regularization_method: str = "tikhonov",
        cv: Any = None,
        scoring: str | Callable[..., float] | None = None,
        random_state: Any = 0,
        shuffle: bool = True,
        n_jobs: int | None = None,
        *,
        fit_intercept: bool = True,
        backend: str = "auto",
        device: int | None = None,
        n_threads: int | None = None,
    ) -> None:
        self.alphas = alphas
        self.alpha_type = alpha_type
        self.regularization_method = regularization_method
        self.cv = cv
        self.scoring = scoring
        self.random_state = random_state
        self.shuffle = shuffle
        self.n_jobs = n_jobs
        self.fit_intercept = fit_intercept
        self.backend = backend
        self.device = device
        self.n_threads = n_threads

    def fit(self, X: ArrayLike, y: ArrayLike, *, groups: ArrayLike | None = None) -> Self:
        """Score every alpha on the folds, and refit the best on all the rows.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            On the host or on a GPU. A sparse matrix is made dense.
        y : array-like of shape (n_samples,) or (n_samples, n_targets)
        groups : array-like of shape (n_samples,), default=None
            For a `cv` that splits by group.

        Returns
        -------
        self
        """
        method = checks.one_of(
            "regularization_method", self.regularization_method, ("tikhonov", "cutoff")
        )
        alpha_type = checks.one_of("alpha_type", self.alpha_type, ("absolute", "relative"))
        relative = alpha_type == "relative" and self.alphas is not None
        given = None if self.alphas is None else _checked_alphas(self.alphas, relative)
        centred = checks.flag("fit_intercept", self.fit_intercept)
        shuffle = checks.flag("shuffle", self.shuffle)
        x, y = _checked_data(X, y)
        splits = _checked_splits(self.cv, shuffle, self.random_state, x, y, groups)
        judge = self._judge(x, y)
        backend = select_backend(self.backend, self.device, self.n_threads)
        algebra = backend.algebra
        # The least that any route takes is the folds, a Gram matrix and the coefficients.
        needed = x.nbytes + y.nbytes + 8 * (min(x.shape) ** 2 + x.shape[1] * y.size // len(y))
        _require_room(x, needed, backend.free_memory())

        unfactorised = "X could not be factorised. Standardise it, or use another backend. "
        with algebra.active(), _reported_as(InvalidData, unfactorised, np.linalg.LinAlgError):
            columns = y.reshape(len(y), -1)
            whole = Samples(algebra, algebra.to_device(x), algebra.to_device(columns), centred)
            alphas = spanning_alphas(whole, method) if given is None else given
            penalty = Penalty(
                method, alphas * (top_singular_value(whole, splits) if relative else 1)
            )
            scores = cross_validate(whole, splits, penalty, judge)
            best = _best_index(scores)
            model = host_model(refit(whole, Penalty(method, penalty.alphas[[best]])), whole)
        if not all(np.isfinite(part).all() for part in model):
            raise InvalidData("The coefficients overflow float64. Rescale X or y.")

        validate_data(self, X if hasattr(X, "columns") else x, skip_check_array=True)
        least = 0.0 if given is None else float(penalty.alphas.min())
        self._warn_of_lost_features(x, least if method == "cutoff" else least**0.5, relative)
        self.n_samples_in_ = len(x)
        self.alphas_, self.cv_values_ = alphas, scores
        self.alpha_ = float(alphas[best])
        self.best_score_ = float(scores[best])
        self.backend_ = backend.name
        return self._adopt(model, y.ndim)

    def predict(self, X: ArrayLike) -> Doubles:
        """X @ coef_.T + intercept_, as a NumPy array.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)

        Returns
        -------
        ndarray of shape (n_samples,) or (n_samples, n_targets)
        """
        check_is_fitted(self)
        with _reported_as(InvalidData):
            X = validate_data(self, _off_the_gpu(X), accept_sparse="csr", reset=False)
        return super().predict(X)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _judge(self, x: Doubles, y: Doubles) -> Judge | None:
        """None for the default score, which needs no predictions."""
        if self.scoring is None or self.scoring == "neg_mean_squared_error":
            return None
        if not (isinstance(self.scoring, str) or callable(self.scoring)):
            raise InvalidConfig(f"scoring must be one scorer or its name, not {self.scoring!r}.")
        with _reported_as(InvalidConfig):
            scorer = check_scoring(self, self.scoring)
            n_jobs = effective_n_jobs(self.n_jobs)

        def judge(model: Callable[[int], Model], count: int, rows: np.ndarray) -> Doubles:
            held_out = x[rows], y[rows]
            scores = []
            with Parallel(n_jobs, require="sharedmem") as run:
                # A batch is made on this thread, since no other has the device selected.
                for first in range(0, count, n_jobs):
                    batch = map(model, range(first, min(first + n_jobs, count)))
                    candidates = [_LinearModel()._adopt(each, y.ndim) for each in batch]
                    scores += run(delayed(scorer)(each, *held_out) for each in candidates)
            return np.array(scores, np.float64)

        return judge

    def _warn_of_lost_features(self, x: Doubles, least_cut: float, relative: bool) -> None:
        """Columns far smaller than the largest drown in its rounding, or in relative alphas."""
        highest, lowest = x.max(axis=0), x.min(axis=0)
        sizes = highest / 2 - lowest / 2 if self.fit_intercept else np.maximum(highest, -lowest)
        largest, (n_rows, n_features) = int(sizes.argmax()), x.shape
        rounding = EPSILON * (8 * min(x.shape) ** 0.5 + max(x.shape) * (n_rows < 2 * n_features))
        # One that is below the least alpha is left out on purpose, unless the large one set that.
        shrunk, top = least_cut / n_rows**0.5, sizes[largest]
        is_lost = (sizes > _NEGLIGIBLE * shrunk) & (sizes < _ROUNDING_MARGIN * rounding * top)
        if relative:
            is_lost |= (sizes > 0) & (sizes < shrunk) & (np.median(sizes) < top / _DWARFED)
        if is_lost.any():
            name = getattr(self, "feature_names_in_", range(n_features))[largest]
            warn(
                f"Column {name!r} of X is {top / sizes[is_lost].max():.0e} times the size of "
                f"{is_lost.sum():,} others, which the fit loses beside it. Scale it, as "
                "StandardScaler does."
            )


def _best_index(scores: Doubles) -> int:
    if not (scores > -np.inf).any():
        raise InvalidData(
            "No alpha has a finite score. Either the scorer is undefined on these folds, as R² is "
            "on one sample, or y is so large that its squares overflow and must be scaled down."
        )
    return int(np.nanargmax(scores))


@contextmanager
def _reported_as(
    kind: type[RecsysError], context: str = "", caught: type[Exception] = ValueError
) -> Iterator[None]:
    """Give scikit-learn's complaints, whose wording its users know, a type of this library."""
    try:
        yield
    except RecsysError:
        raise
    except caught as error:
        raise kind(f"{context}{error}") from error


def _checked_alphas(alphas: Any, relative: bool) -> Doubles:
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


def _off_the_gpu(array: Any) -> Any:
    """Anything else keeps its type, and so its column names."""
    is_cupy = type(array).__module__.startswith("cupy")
    return on_host(array) if is_cupy or hasattr(array, "__cuda_array_interface__") else array


def _checked_data(X: Any, y: Any) -> tuple[Doubles, Doubles]:
    if y is None:
        raise InvalidData("Ridge2FoldCV requires y to be passed, but the target y is None.")
    x, y = _dense(X, "X"), _dense(y, "y", ensure_2d=False, ensure_min_samples=0)
    if y.ndim == 0 or len(x) != len(y):
        raise DimensionMismatch(
            f"X has {len(x)} rows but y has the shape {y.shape}. Give y a row for each of X."
        )
    return x, y


def _dense(array: Any, name: str, **shape: Any) -> Doubles:
    floats = {"dtype": np.float64, "order": "C", "accept_sparse": "csr"}
    with _reported_as(InvalidData):
        array = check_array(_off_the_gpu(array), input_name=name, **floats, **shape)
    if sp.issparse(array):  # Centring and factorising would fill it anyway.
        _require_room(array, 8 * array.shape[0] * array.shape[-1])
        return array.toarray()
    return array


def _require_room(x: Any, needed: int, free: int | None = None) -> None:
    what = f"Ridge2FoldCV on {x.shape[0]:,} × {x.shape[-1]:,} values"
    require_memory(needed, what, "Free some memory, or fit fewer targets or rows at once.", free)


def _checked_splits(
    cv: Any, shuffle: bool, random_state: Any, x: Doubles, y: Doubles, groups: Any
) -> list[Folds]:
    n_rows = len(x)
    if n_rows < 2:
        raise InvalidData(
            f"Two folds need at least 2 samples, but n_samples={n_rows}. Pass more rows."
        )
    with _reported_as(InvalidConfig, "The folds cannot be made. "):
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
