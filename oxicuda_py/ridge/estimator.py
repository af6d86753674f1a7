"""The scikit-learn estimator."""

from collections.abc import Callable
from typing import Any, Self

import numpy as np
from joblib import effective_n_jobs
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, MultiOutputMixin, RegressorMixin
from sklearn.metrics import check_scoring
from sklearn.utils.parallel import Parallel, delayed
from sklearn.utils.validation import check_array, check_is_fitted, validate_data

from oxicuda_py import checks
from oxicuda_py.backends.selection import select_backend
from oxicuda_py.errors import DimensionMismatch, InvalidConfig, InvalidData
from oxicuda_py.ridge.inputs import (
    checked_alphas,
    checked_factorisations,
    checked_splits,
    dense_on_host,
    reported_as,
    require_room,
    warn_of_lost_features,
)
from oxicuda_py.ridge.refit import refit
from oxicuda_py.ridge.samples import Samples
from oxicuda_py.ridge.search import (
    Judge,
    Model,
    cross_validate,
    host_model,
    top_singular_value,
)
from oxicuda_py.ridge.spectrum import Penalty
from oxicuda_py.sparse.rows import Doubles

_FLOATS = {"dtype": np.float64, "order": "C"}


class _LinearModel(RegressorMixin, MultiOutputMixin, BaseEstimator):
    """Fitted weights. A custom scorer is given one of these for each alpha and fold."""

    def _adopt(self, model: Model, y_ndim: int) -> Self:
        self.coef_ = model.weights[:, 0] if y_ndim == 1 else model.weights.T
        self.intercept_ = float(model.intercept[0]) if y_ndim == 1 else model.intercept
        return self

    def predict(self, X: ArrayLike) -> Doubles:
        return np.asarray(X) @ self.coef_.T + self.intercept_


class Ridge2FoldCV(_LinearModel):
    """Ridge regression that chooses its regulariser by two-fold cross-validation.

    Each fold is factorised once, whatever the number of alphas and targets. It takes the arguments
    of ``skmatter.linear_model.Ridge2FoldCV``, and computes in float64 on every backend.

    Parameters
    ----------
    alphas : array-like of shape (n_alphas,), default=(0.1, 1.0, 10.0)
        The values to try, each at least 0. The first wins a tie.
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
    random_state : int or RandomState, default=None
        Seeds the default folds.
    shuffle : bool, default=True
        Whether the default folds are shuffled.
    n_jobs : int, default=None
        Threads that call a custom scorer, counted as in joblib.
    fit_intercept : bool, default=False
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
        Zero unless `fit_intercept` is set.
    cv_values_ : ndarray of shape (n_alphas,)
        Each alpha's mean held-out score.
    alpha_ : float
        The best of `alphas`, unscaled.
    best_score_ : float
    n_samples_in_, n_features_in_ : int
    feature_names_in_ : ndarray
        Only if X has column names.
    backend_ : str
        The backend that ran the fit.
    """

    def __init__(
        self,
        alphas: ArrayLike = (0.1, 1.0, 10.0),
        alpha_type: str = "absolute",
        regularization_method: str = "tikhonov",
        cv: Any = None,
        scoring: str | Callable[..., float] | None = None,
        random_state: Any = None,
        shuffle: bool = True,
        n_jobs: int | None = None,
        *,
        fit_intercept: bool = False,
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
            Dense, on the host or on a GPU.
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
        alphas = checked_alphas(self.alphas, alpha_type == "relative")
        centred = checks.flag("fit_intercept", self.fit_intercept)
        shuffle = checks.flag("shuffle", self.shuffle)
        x, y = self._checked_data(X, y)
        splits = checked_splits(self.cv, shuffle, self.random_state, x, y, groups)
        judge = self._judge(x, y)
        backend = select_backend(self.backend, self.device, self.n_threads)
        algebra = backend.algebra
        require_room(x, y, backend.free_memory())

        with algebra.active(), checked_factorisations():
            columns = y.reshape(len(y), -1)
            whole = Samples(algebra, algebra.to_device(x), algebra.to_device(columns), centred)
            unit = top_singular_value(whole, splits) if alpha_type == "relative" else 1.0
            scores = cross_validate(whole, splits, Penalty(method, unit * alphas), judge)
            best = _best_index(scores)
            model = host_model(refit(whole, Penalty(method, unit * alphas[[best]])), whole)
        if not all(np.isfinite(part).all() for part in model):
            raise InvalidData("The coefficients overflow float64. Rescale X or y.")

        validate_data(self, X if hasattr(X, "columns") else x, skip_check_array=True)
        names = getattr(self, "feature_names_in_", None)
        penalty = Penalty(method, unit * alphas)
        warn_of_lost_features(x, names, centred, penalty, alpha_type == "relative")
        self.n_samples_in_ = len(x)
        self.cv_values_ = scores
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
        with reported_as(InvalidData):
            return super().predict(validate_data(self, dense_on_host("X", X), reset=False))

    def _checked_data(self, X: Any, y: Any) -> tuple[Doubles, Doubles]:
        if y is None:
            raise InvalidData("Ridge2FoldCV requires y to be passed, but the target y is None.")
        with reported_as(InvalidData):
            x = check_array(dense_on_host("X", X), input_name="X", **_FLOATS)
            any_length = {"ensure_2d": False, "ensure_min_samples": 0}
            y = check_array(dense_on_host("y", y), input_name="y", **any_length, **_FLOATS)
        if y.ndim == 0 or len(x) != len(y):
            raise DimensionMismatch(
                f"X has {len(x)} rows but y has the shape {y.shape}. Give y a row for each of X."
            )
        return x, y

    def _judge(self, x: Doubles, y: Doubles) -> Judge | None:
        """None for the default score, which needs no predictions."""
        if self.scoring is None or self.scoring == "neg_mean_squared_error":
            return None
        if not (isinstance(self.scoring, str) or callable(self.scoring)):
            raise InvalidConfig(f"scoring must be one scorer or its name, not {self.scoring!r}.")
        with reported_as(InvalidConfig):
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


def _best_index(scores: Doubles) -> int:
    if not (scores > -np.inf).any():
        raise InvalidData(
            "No alpha has a finite score. Either the scorer is undefined on these folds, as R² is "
            "on one sample, or y is so large that its squares overflow and must be scaled down."
        )
    return int(np.nanargmax(scores))
