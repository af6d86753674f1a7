"""SLIM: sparse, non-negative item-to-item weights."""

import os
import warnings
from collections.abc import Callable, Mapping
from typing import Any, Self

import numpy as np
import scipy.sparse as sp
from sklearn.base import clone

from oxicuda_py import checks
from oxicuda_py.backends.selection import check_choice
from oxicuda_py.data.convert import as_interactions
from oxicuda_py.data.interactions import Interactions
from oxicuda_py.errors import ConvergenceWarning, InvalidConfig, RecsysWarning
from oxicuda_py.host.memory import parse_memory_limit
from oxicuda_py.host.rows import Rows
from oxicuda_py.host.sparse import transpose
from oxicuda_py.host.threads import default_thread_count
from oxicuda_py.models.recommender import Recommender
from oxicuda_py.training.checkpoint import Checkpoint
from oxicuda_py.training.plan import SOLVERS, Plan
from oxicuda_py.training.request import Resources, Target
from oxicuda_py.training.starts import reindexed
from oxicuda_py.training.trainer import Fit, Trainer


class SLIM(Recommender):
    """Sparse linear methods for top-N recommendation (Ning and Karypis, 2011).

    Finds the W ≥ 0 with a zero diagonal that minimises ½‖X − XW‖² + λ₁‖W‖₁ + ½λ₂‖W‖², where X is
    users × items. The penalties are not divided by the number of users. The defaults overfit most
    real data: `tune` finds better ones.

    Parameters
    ----------
    lambda_l1 : float, default 0.01
        λ₁, at least 0. A larger one gives fewer weights and a faster fit.
    lambda_l2 : float, default 1.0
        λ₂, above 0.
    max_iter : int, default 100
        A column may make max_iter × n_items coordinate updates.
    tol : float, default 1e-4
        A column has converged when no coordinate would move by tol × max(1, its largest weight).
    top_k : int, optional
        Keep only each column's largest weights, after solving it.
    max_neighbors : int, optional
        fsSLIM: give each column only its nearest items by cosine, before solving it.
    solver : {"auto", "gram", "residual"}, default "auto"
        "gram" holds an items × items matrix, and "residual" does not. Both solve the same problem.
    backend : {"auto", "cuda", "cpu", "numpy"}, default "auto"
    device : int, optional
        The GPU's number. By default, CuPy's current one.
    n_threads : int, optional
        By default, every core that the process may use.
    memory_limit : int or str, optional
        A cap on the backend's memory, in bytes or as text such as "6GB". By default, what is free.

    Attributes
    ----------
    weights_ : scipy.sparse.csr_array of float32
        ``weights_[i, j]`` is what item i in a history adds to the score of item j.
    converged_, n_updates_, max_step_ : ndarray
        For each column, before pruning: whether it converged, its coordinate updates, and the
        largest step that remains.
    backend_, solver_ : str
        What the fit used.
    """

    _fitted_extras = ("converged_", "n_updates_", "max_step_", "solver_")

    def __init__(
        self,
        *,
        lambda_l1: float = 0.01,
        lambda_l2: float = 1.0,
        max_iter: int = 100,
        tol: float = 1e-4,
        top_k: int | None = None,
        max_neighbors: int | None = None,
        solver: str = "auto",
        backend: str = "auto",
        device: int | None = None,
        n_threads: int | None = None,
        memory_limit: int | str | None = None,
    ) -> None:
        self.lambda_l1 = lambda_l1
        self.lambda_l2 = lambda_l2
        self.max_iter = max_iter
        self.tol = tol
        self.top_k = top_k
        self.max_neighbors = max_neighbors
        self.solver = solver
        self.backend = backend
        self.device = device
        self.n_threads = n_threads
        self.memory_limit = memory_limit

    def fit(
        self,
        X: Any,
        y: None = None,
        *,
        init: "SLIM | None" = None,
        checkpoint: str | os.PathLike[str] | None = None,
        client: Any = None,
        progress: Callable[[float], None] | None = None,
    ) -> Self:
        """Learn the weights.

        Parameters
        ----------
        X : Interactions, DataFrame, or a sparse or dense matrix of users × items
            Binary values, ratings, counts or signed values.
        y : ignored
        init : SLIM, optional
            A fitted model to start from, matched by item id. It changes the time, not the answer.
        checkpoint : path, optional
            A folder for finished columns. The same call resumes from it after an interruption.
        client : dask.distributed.Client, optional
            Solve the columns on its workers.
        progress : callable, optional
            Called with the fraction done.

        Returns
        -------
        self
        """
        target, resources = self._target(), self._resources()
        data = as_interactions(X)
        start = self._start(init, data)
        folder = None
        if checkpoint is not None:
            folder = Checkpoint(checkpoint, data.matrix, target, start)
            resources = folder.resources(resources)
        trainer = Trainer(data.matrix, target, resources, client)
        self._finish(data, trainer.plan, trainer.fit(target, start, folder, progress))
        self._warn_of_a_poor_fit()
        return self

    def plan(self, X: Any) -> Plan:
        """How `fit(X)` would run on this machine, or the error that it would raise.

        Returns
        -------
        Plan
            With `backend`, `solver`, and `memory_needed` and `memory_available` in bytes. Print it
            for a description.
        """
        return Trainer(as_interactions(X).matrix, self._target(), self._resources()).plan

    def _fitter(self, data: Interactions) -> Callable[[Mapping[str, float], Self | None], Self]:
        trainer = None

        def fit(penalties: Mapping[str, float], neighbor: Self | None) -> Self:
            nonlocal trainer
            model = clone(self).set_params(**penalties)
            target = model._target()
            trainer = trainer or Trainer(data.matrix, target, model._resources())
            model._finish(data, trainer.plan, trainer.fit(target, model._start(neighbor, data)))
            return model

        return fit

    def _target(self) -> Target:
        return Target(
            checks.penalty("lambda_l1", self.lambda_l1, may_be_zero=True),
            checks.penalty("lambda_l2", self.lambda_l2, may_be_zero=False),
            checks.whole_number("max_iter", self.max_iter),
            checks.positive_number("tol", self.tol),
            checks.optional_whole_number("top_k", self.top_k),
            checks.optional_whole_number("max_neighbors", self.max_neighbors),
        )

    def _resources(self) -> Resources:
        return Resources(
            checks.one_of("solver", self.solver, SOLVERS),
            *check_choice(self.backend, self.device, self.n_threads),
            parse_memory_limit(self.memory_limit),
        )

    def _start(self, init: "SLIM | None", data: Interactions) -> Rows | None:
        """The weights of `init` among the items of `data`, with a row for each column."""
        if init is None:
            return None
        if not isinstance(init, SLIM) or not init.__sklearn_is_fitted__():
            raise InvalidConfig(f"init must be a fitted SLIM model, not {init!r:.60}.")
        weights = sp.csr_array(init._weights.matrix)
        if not np.array_equal(init.item_ids_, data.item_ids):
            weights = reindexed(weights, init._items.find(data.item_ids))
        if weights.data.min(initial=1) <= 0:
            weights = weights.maximum(0)
        n_threads = self.n_threads or default_thread_count()
        return transpose(Rows.of(weights), weights.shape[1], n_threads)

    def _finish(self, data: Interactions, plan: Plan, fit: Fit) -> None:
        weights, self.converged_, self.n_updates_, self.max_step_ = fit
        self.solver_: str = plan.solver
        self._set_fitted(data, weights, plan.backend)

    def _warn_of_a_poor_fit(self) -> None:
        if n_unconverged := np.count_nonzero(~self.converged_):
            warnings.warn(
                f"{n_unconverged:,} of {len(self.converged_):,} columns did not converge. Raise "
                "max_iter, tol or lambda_l2; converged_ says which they are.",
                ConvergenceWarning,
                stacklevel=3,
            )
        if not self._weights.matrix.nnz:
            warnings.warn(
                "Every weight is zero, so every score will be: no two items occur together by "
                f"more than lambda_l1 = {self.lambda_l1:g}. Lower it, or check the data.",
                RecsysWarning,
                stacklevel=3,
            )
