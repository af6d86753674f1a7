"""SLIM: sparse, non-negative item-to-item weights."""

import os
from collections.abc import Callable, Mapping
from typing import Any, Self

import numpy as np
import scipy.sparse as sp
from sklearn.base import clone

from oxicuda_py.data.convert import as_interactions
from oxicuda_py.data.interactions import Interactions
from oxicuda_py.errors import ConvergenceWarning, InvalidConfig, warn
from oxicuda_py.host.threads import default_thread_count
from oxicuda_py.models.recommender import Recommender
from oxicuda_py.parameters import SlimParameters, checked, copy_as
from oxicuda_py.sparse.rearrange import transpose
from oxicuda_py.sparse.rows import Rows
from oxicuda_py.training.checkpoint import Checkpoint
from oxicuda_py.training.plan import Plan
from oxicuda_py.training.starts import reindexed
from oxicuda_py.training.trainer import Fit, Trainer

_MANY_ITEMS = 0.25  # as a share of a catalogue


class SLIM(SlimParameters, Recommender):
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
        By default, or with -1, every core that the process may use.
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
        parameters = self._checked()
        data = as_interactions(X)
        start = self._start(init, data)
        folder = None
        if checkpoint is not None:
            folder = Checkpoint(checkpoint, data.matrix, parameters, start)
            parameters = folder.resumed(parameters)
        trainer = Trainer(data.matrix, parameters, client)
        self._finish(data, trainer.plan, trainer.fit(parameters, start, folder, progress))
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
        return Trainer(as_interactions(X).matrix, self._checked()).plan

    def _fitter(self, data: Interactions) -> Callable[[Mapping[str, float], Self | None], Self]:
        trainer = None

        def fit(penalties: Mapping[str, float], neighbor: Self | None) -> Self:
            nonlocal trainer
            model = clone(self).set_params(**penalties)
            parameters = model._checked()
            trainer = trainer or Trainer(data.matrix, parameters)
            model._finish(data, trainer.plan, trainer.fit(parameters, model._start(neighbor, data)))
            return model

        return fit

    def _checked(self) -> SlimParameters:
        return checked(copy_as(SlimParameters, self))

    def _start(self, init: "SLIM | None", data: Interactions) -> Rows | None:
        """The weights of `init` among the items of `data`, with a row for each column."""
        if init is None:
            return None
        if not isinstance(init, SLIM) or not init.__sklearn_is_fitted__():
            raise InvalidConfig(f"init must be a fitted SLIM model, not {init!r:.60}.")
        weights = sp.csr_array(init._weights.matrix)
        if not np.array_equal(init.item_ids_, data.item_ids):
            old_positions = init._items.find(data.item_ids)
            weights = reindexed(weights, old_positions)
            n_old = len(init.item_ids_)
            if (n_lost := n_old - int((old_positions >= 0).sum())) > _MANY_ITEMS * n_old:
                warn(
                    f"The data lacks {n_lost:,} of the {n_old:,} items of init, and they will be "
                    "dropped. A warm start only saves time: it needs the whole log, not the new "
                    "rows."
                )
        if weights.data.min(initial=1) <= 0:
            weights = weights.maximum(0)
        n_threads = self._checked().n_threads or default_thread_count()
        return transpose(Rows.of(weights), weights.shape[1], n_threads)

    def _finish(self, data: Interactions, plan: Plan, fit: Fit) -> None:
        weights, self.converged_, self.n_updates_, self.max_step_ = fit
        self.solver_: str = plan.solver
        self._set_fitted(data, weights, plan.backend)

    def _warn_of_a_poor_fit(self) -> None:
        if n_unconverged := np.count_nonzero(~self.converged_):
            warn(
                f"{n_unconverged:,} of {len(self.converged_):,} columns did not converge. Raise "
                "max_iter, tol or lambda_l2; converged_ says which they are.",
                ConvergenceWarning,
            )
        if not self._weights.matrix.nnz:
            warn(
                "Every weight is zero, so every score will be: no two items occur together by "
                f"more than lambda_l1 = {self.lambda_l1:g}. Lower it, or check the data."
            )
