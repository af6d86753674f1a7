"""SLIM: sparse, non-negative item-to-item weights."""

import os
from collections.abc import Callable
from typing import Any, Self

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from oxicuda_py.backends.problem import user_weights
from oxicuda_py.data.interactions import Interactions
from oxicuda_py.errors import ConvergenceWarning, InvalidConfig, InvalidData, argument, warn
from oxicuda_py.host.lazy import cached_property
from oxicuda_py.models.fitter import Fitter, Solved, on_host
from oxicuda_py.models.recommender import Recommender
from oxicuda_py.models.training_data import training_data
from oxicuda_py.native.pruning import keep_largest
from oxicuda_py.parameters import SlimParameters, checked
from oxicuda_py.serving.weights import DeviceWeights
from oxicuda_py.sparse.rows import Floats, Indices, Offsets, Rows
from oxicuda_py.training.batching import reindexed
from oxicuda_py.training.device_data import DeviceData
from oxicuda_py.training.order import (
    Sequences,
    lag_weights,
    order_claim,
    second_hop,
    second_hop_claim,
)
from oxicuda_py.training.plan import Claim, Plan
from oxicuda_py.training.trainer import Trainer


class SLIM(SlimParameters, Recommender):
    """Sparse linear methods for top-N recommendation (Ning and Karypis, 2011).

    Finds the W ≥ 0 with a zero diagonal that minimises ½‖X − XW‖² + λ₁‖W‖₁ + ½λ₂‖W‖², where X is
    users × items. The penalties are not divided by the number of users. Those that are not
    given come from the data, and `tune` finds better ones.

    Parameters
    ----------
    lambda_l1 : float, optional
        λ₁, at least 0. A larger one gives fewer weights and a faster fit. By default it is 0.01 of
        a typical product of two values.
    lambda_l2 : float, optional
        λ₂, above 0. By default it is twice the diagonal of XᵀX for a typical entry's item.
    max_iter : int, default 100
        A column may make max_iter × n_items coordinate updates.
    tol : float, default 1e-4
        A column has converged when no coordinate would move by tol × max(1, its largest weight).
    user_normalization : float, default 0
        β, from 0 to 2. A user with d entries counts in proportion to d^−β.
    item_normalization : float, default 0
        γ, from 0 to 2. The λ₂ of an item with d entries is in proportion to d^γ.
    rarity_shift : float, default 0
        α, from −1 to 1. W[i, j] is multiplied by (dᵢ / dⱼ)^α, with no new fit.
    half_life : float, str or timedelta, optional
        Days after which an event counts half. Items that are trending are lifted. See `update`.
    popularity_blend : float, default 0
        Adds this times an item's share of the events, the recent ones given a `half_life`, for a
        history of the typical size. It grows with the square root of a history's size.
    fade : float, optional
        An event n steps before its user's latest counts (1 + n)^−fade, and an item's repeats add
        up. By default a history is read as a row of X is. It needs no new fit.
    repeats : bool, default False
        Whether a user's own items may be recommended, unless a call says otherwise.
    repeat_weight : float, default 0
        What an item in a history adds to its own score: more for one that is often repeated.
    order_window : int, optional
        Fit each item to those that came up to this many steps before it, the nearest most.
    reverse_weight : float, default 0.3
        With a window, what an item that came after it counts, beside one that came before.
    two_hops : float, default 0
        Add this times W², from each item's strongest weights, after the fit.
    kind_weights, own_weights : dict, optional
        With a target among kinds of event, what each kind counts towards other items, by default 1,
        and what it adds to its own item's score, by default 10 times its rate of conversion.
    together : bool, default False
        Fit on baskets, guests' included, and not on users, to predict what is bought together.
    feature_weight : float, default 0.3
        With a table of items, what their features count beside the events.
    fill_popular : bool, default True
        Rank the items that score 0 by popularity, and not by index.
    row_top_k : int, optional
        Keep only each history item's strongest weights. It loses less than `top_k`.
    top_k : int, optional
        Keep only each column's largest weights, after solving it.
    row_neighbors : int, optional
        Give each history item a weight for only the items that it occurs with most, and solve
        exactly for those. Sparse data fits several times as fast. X must have no negative value.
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
    backend_, solver_, lambda_l1_, lambda_l2_
        What the fit used.
    """

    converged_: NDArray[np.bool_]
    n_updates_: Offsets
    max_step_: Floats
    solver_: str
    lambda_l1_: float

    def fit(
        self,
        X: Any,
        y: None = None,
        *,
        item_features: Any = None,
        init: "SLIM | None" = None,
        checkpoint: str | os.PathLike[str] | None = None,
        client: Any = None,
        progress: Callable[[float], None] | None = None,
    ) -> Self:
        """Learn the weights.

        Parameters
        ----------
        X : Interactions, path, DataFrame, or a sparse or dense matrix of users × items
            Binary values, ratings, counts or signed values.
        y : ignored
        item_features : DataFrame or path, optional
            A table of items: their ids, then names, categories or tags, in any number of rows.
            Those that X lacks join the catalogue.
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
        # A checkpoint takes a digest of X, and Dask sends it away: both from the host.
        may_stay = checkpoint is None and client is None and item_features is None
        data = _read(X, checked(self), may_stay, item_features)
        options = {"start": _start(init, data), "checkpoint": checkpoint, "progress": progress}
        self._fit_with(SlimFitter(self, data, client), **options)
        self._warn_of_a_poor_fit()
        return self

    def plan(self, X: Any, *, item_features: Any = None) -> Plan:
        """How `fit` would run on this machine, or the error that it would raise.

        Returns
        -------
        Plan
            With `backend`, `solver`, and `memory_needed` and `memory_available` in bytes. Print it
            for a description.
        """
        return SlimFitter(
            self, _read(X, checked(self), item_features is None, item_features)
        ).plan()

    def _warn_of_a_poor_fit(self) -> None:
        if n_unconverged := np.count_nonzero(~self.converged_):
            warn(
                f"{n_unconverged:,} of {len(self.converged_):,} columns did not converge. Raise "
                f"{argument('max_iter')}, {argument('tol')} or {argument('lambda_l2')}; converged_ "
                "says which they are. If the values differ greatly in size, take their logarithm "
                "or read them as binary.",
                ConvergenceWarning,
            )
        if not self.item_model_.n_weights:
            warn(
                "Every weight is zero, so every score will be: no two items occur together by "
                f"more than {argument('lambda_l1')} = {self.lambda_l1_:g}. Lower it, or check the "
                "data."
            )


class SlimFitter(Fitter):
    """Its fits share X as the solver holds it, and G if there is one."""

    kind, parameter_class = "SLIM", SlimParameters
    reported = Fitter.reported | {"converged_", "n_updates_", "max_step_", "solver_", "lambda_l1_"}

    def __init__(self, model: SLIM, data: Interactions | DeviceData, client: Any = None) -> None:
        super().__init__(model, data)
        self._trainer = Trainer(self.matrix, self.parameters(), client)
        self._client = client
        # Each is the last key with its result, since a search asks for the same one many times.
        self._order_term: tuple[Any, Rows | None] = None, None
        self._second_hop: tuple[Any, Any] = None, None

    def sample(self, share: float) -> Indices:
        return self._trainer.sample(share)

    def plan(self) -> Plan:
        term = self._linear_term(parameters := self._trainer.with_penalties(self.parameters()))
        return self._trainer.plan(parameters, term, self.claims(parameters))

    def claims(self, parameters: SlimParameters) -> tuple[Claim, ...]:
        claims, workspace, n_items = [], self._workspace, len(self._items)
        if parameters.order_window is not None:
            n_pairs = 0 if (term := self._order_term[1]) is None else len(term.indices)
            n_events = len(self.ordered_events("order_window"))
            claims.append(order_claim(n_events, n_items, n_pairs, workspace))
        if parameters.two_hops:
            n_used = int(np.count_nonzero(self._trainer.popularity))
            claims.append(second_hop_claim(n_items, n_used, workspace))
        return *map(workspace.require, claims), *super().claims(parameters)

    def solve(self, parameters: SlimParameters, **options: Any) -> Solved:
        parameters = self._trainer.with_penalties(parameters)
        # A checkpoint knows its fit by a digest of the whole term.
        term = self._linear_term(parameters, whole=options.get("checkpoint") is not None)
        claims = self.claims(parameters)
        fit = self._trainer.fit(parameters, linear_term=term, claims=claims, **options)
        report = {
            "backend_": fit.plan.backend,
            "solver_": fit.plan.solver,
            "lambda_l1_": parameters.lambda_l1,
            "lambda_l2_": parameters.lambda_l2,
            "converged_": fit.converged,
            "n_updates_": fit.n_updates,
            "max_step_": fit.max_step,
        }
        stays = isinstance(fit.weights, Rows)
        weights = DeviceWeights(fit.start.algebra, fit.weights) if stays else fit.weights
        return Solved(weights, self._trainer.popularity, report, fit.start)

    def finished(self, solved: Solved, parameters: SlimParameters) -> Any:
        if not parameters.two_hops:
            return solved.weights
        weights = on_host(solved.weights)
        if self._second_hop[0] is not solved.weights:
            self._second_hop = (
                solved.weights,
                second_hop(weights, self._workspace, self.rows_in_use),
            )
        summed = Rows.of(weights + np.float32(parameters.two_hops) * self._second_hop[1])
        return keep_largest(summed, parameters.row_top_k or summed.n_rows).to_csr(summed.n_rows)

    def _linear_term(self, parameters: SlimParameters, whole: bool = False) -> Rows | None:
        if parameters.order_window is None:
            return None
        kernel = tuple(lag_weights(parameters.order_window, parameters.reverse_weight))
        strongest = None if whole else parameters.row_neighbors
        key = kernel, parameters.user_normalization, strongest
        if self._order_term[0] != key:
            self._order_term = None, None
            self.claims(parameters)  # What cannot fit is refused before the pairs are counted.
            sequences, (n_threads, budget) = self._sequences, self._workspace
            weights = user_weights(sequences.user_lengths, parameters.user_normalization)
            self._order_term = (
                key,
                sequences.pairs(kernel, weights, n_threads, False, budget, strongest),
            )
        return self._order_term[1]

    @cached_property
    def _sequences(self) -> Sequences:
        return Sequences(self.ordered_events("order_window"), self.data.rule)


def _read(
    X: Any, parameters: SlimParameters, may_stay: bool = True, item_features: Any = None
) -> Interactions | DeviceData:
    may_stay &= parameters.max_neighbors is None  # Their search reads X on the host.
    on_device = DeviceData.of(X, parameters) if may_stay else None
    return on_device or training_data(X, item_features, parameters.together)


def _start(init: SLIM | None, data: Interactions | DeviceData) -> sp.csr_array | None:
    """The weights of `init` among the items of `data`."""
    if init is None:
        return None
    if not isinstance(init, SLIM) or not init.__sklearn_is_fitted__():
        raise InvalidConfig(f"init must be a fitted SLIM model, not {init!r:.60}.")
    old = init.item_model_.contents
    n_before = old.popularity.sum()
    if isinstance(data, Interactions) and 2 * data.matrix.nnz < n_before:
        raise InvalidData(
            f"The data has {data.matrix.nnz:,} entries, and that of {argument('init')} had "
            f"{n_before:,}. A warm start only saves time: it needs the whole log, not just the new "
            f"rows. Give all of it, or leave out {argument('init')}."
        )
    weights = sp.csr_array(old.weights.matrix)
    if np.array_equal(old.items.ids, data.item_ids):
        return weights
    return reindexed(weights, old.items.find(data.item_ids))
