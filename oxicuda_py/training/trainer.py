"""A whole fit: X in, W and its convergence report out."""

from collections.abc import Callable
from contextlib import closing
from typing import Any

from oxicuda_py.backends.protocol import Backend
from oxicuda_py.host.lazy import cached_property
from oxicuda_py.host.threads import default_thread_count
from oxicuda_py.parameters import SlimParameters
from oxicuda_py.sparse.rows import Indices, Rows
from oxicuda_py.training.arrangement import Arrangement
from oxicuda_py.training.batching import column_shares, cut_batches
from oxicuda_py.training.checkpoint import Checkpoint
from oxicuda_py.training.columns import ColumnStore, Fit
from oxicuda_py.training.distributed import Cluster
from oxicuda_py.training.engine import Engine

# A batch should be long beside its overhead, and short enough for progress and Ctrl-C.
HOST_BATCH_SECONDS = 0.03
REMOTE_BATCH_SECONDS = 0.5  # on a device or a Dask worker
# With fewer, the last batch would leave the other workers idle for long.
LEAST_BATCHES_PER_WORKER = 16


class Trainer:
    """X, planned once and kept ready, so that fits for other penalties can share it."""

    def __init__(
        self,
        plain: Arrangement,
        parameters: SlimParameters,
        backend: Backend | None = None,
        client: Any = None,
    ) -> None:
        """It works on the backend or, given a Dask client, on those of its workers."""
        self._n_threads = parameters.n_threads or default_thread_count()
        beta, gamma = parameters.user_normalization, parameters.item_normalization
        self._arrangement = plain.normalized(beta, gamma)
        self._require_penalty_in_range(parameters)
        self._runner: Engine | Cluster = (
            Engine(self._arrangement, parameters, backend=backend)
            if client is None
            else Cluster(client, self._arrangement, parameters)
        )
        self.plan = self._runner.plan

    def fit(
        self,
        parameters: SlimParameters,
        start: Rows | None = None,
        checkpoint: Checkpoint | None = None,
        progress: Callable[[float], None] | None = None,
        only: Indices | None = None,
        device_budget: int | None = None,
    ) -> Fit:
        """`start` has a row of weights for each column. `only` is a sample of the columns.

        W stays on a device while it fits `device_budget`, which by default is the plan's.
        """
        arrangement, runner, plan = self._arrangement, self._runner, self.plan
        self._require_penalty_in_range(parameters)
        device_budget = plan.device_weights_budget if device_budget is None else device_budget
        # A checkpoint brings each batch to the host, so W is then put together there.
        if isinstance(runner, Engine) and device_budget and checkpoint is None:
            arrangement, run = runner.arrangement, runner.run_on_device
        else:
            run, device_budget = runner.run, None
        store = ColumnStore(
            arrangement, plan.weights_budget, parameters.row_top_k, self._n_threads, device_budget
        )
        if checkpoint is not None:
            for solved in checkpoint.open(self.plan):
                store.add(solved)

        report = progress or (lambda fraction: None)
        shares = column_shares(arrangement.problem)[arrangement.rank]
        finished = float(shares[store.done].sum())
        report(min(finished, 1.0))
        order = self._order if only is None else arrangement.rank[only]
        remaining = order[~store.done[arrangement.original[order]]]
        results = run(self._batches(remaining), parameters, start)
        with closing(results if checkpoint is None else checkpoint.record(results)) as recorded:
            for solved in recorded:
                store.add(solved)
                finished += float(shares[solved.columns].sum())
                report(min(finished, 1.0))
        fit = store.take_fit()
        report(1.0)
        return fit

    def _require_penalty_in_range(self, parameters: SlimParameters) -> None:
        with self._arrangement.algebra.active():
            self._arrangement.problem.require_penalty_in_range(parameters.lambda_l2)

    @cached_property
    def _order(self) -> Indices:
        return self._runner.solver.column_order(self._arrangement.problem)

    def _batches(self, order: Indices) -> list[Indices]:
        nearby = isinstance(self._runner, Engine) and self.plan.backend != "cuda"
        share = (
            HOST_BATCH_SECONDS if nearby else REMOTE_BATCH_SECONDS
        ) / self._runner.solver.seconds
        if self._runner.parallelism > 1:
            share = min(share, 1 / (LEAST_BATCHES_PER_WORKER * self._runner.parallelism))
        return cut_batches(self._arrangement.problem, order, share, self.plan.batch_entries)
