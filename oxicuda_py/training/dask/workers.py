"""The workers of a Dask cluster that hold a fit's data, and the jobs that are handed to them.

Dask would drop or move copies of the data as it saw fit, and what a worker has built on one would
go with it. So each worker makes an object of its own from the data, and each job is tied to a
worker. Whatever waits for the cluster does so on the client's event loop, where it can be given up.
"""

import asyncio
import inspect
import pkgutil
import time
from collections import Counter, deque
from collections.abc import Callable, Coroutine, Iterator
from concurrent.futures import FIRST_COMPLETED, CancelledError, Future, wait
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from oxicuda_py import __version__
from oxicuda_py.errors import BackendUnavailable

# For a first worker to join, for the scheduler to answer, and for a silent or paused worker.
TIMEOUT_SECONDS = 120.0
# A transfer gets that time too, and the time that its bytes would take at this rate.
SLOWEST_BYTES_PER_SECOND = 1e6
REFRESH_SECONDS = 0.25
# How often a job may be lost, and how often in a row the data may fail to reach each worker.
MAX_TRIES = 4
# With two, a thread's next job has arrived by the time that it ends the last.
JOBS_PER_THREAD = 2

# It needs only the standard library, so a worker replies whatever version it has, if any.
_VERSION_QUERY = (pkgutil.resolve_name, "oxicuda_py:__version__")


class _Lost(Exception):
    """The cluster lost a task or its result. Another try may succeed."""


@dataclass
class _Worker:
    address: str
    n_threads: int
    joining: Future[Any] = field(init=False)
    sending: asyncio.Future[Any] | None = None  # the copy of the data that it holds or waits for
    kept: Any = None  # Dask's future of the worker's own object
    is_ready: bool = False
    jobs: dict[Future[Any], int] = field(default_factory=dict)
    is_running: bool = True
    heartbeat: float | None = None
    last_seen: float = field(default_factory=time.monotonic)


class Workers:
    """Each worker keeps `keep(data)` for as long as this object lives. They may come and go."""

    def __init__(self, client: Any, data: Any, nbytes: int, keep: Callable[[Any], Any]) -> None:
        self._client, self._data, self._nbytes, self._keep = client, data, nbytes, keep
        self._workers: dict[str, _Worker] = {}
        self._sending: asyncio.Future[Any] | None = None
        self._n_failed_joins, self._next_refresh = 0, 0.0
        self._last_loss = "none"
        self._ask_scheduler(self._check_scheduler())

    @property
    def threads(self) -> list[int]:
        """Of each worker."""
        return [worker.n_threads for worker in self._workers.values()]

    def map(
        self, function: Callable[..., Any], arguments: Callable[[int], tuple[Any, ...]], n_jobs: int
    ) -> Iterator[Any]:
        """Start function(kept, *arguments(job)) for each job in order, and yield as they finish."""
        waiting, losses = deque(range(n_jobs)), Counter[int]()
        last_had_workers = time.monotonic()

        def retry(jobs: list[int]) -> None:
            losses.update(jobs)
            if any(losses[job] == MAX_TRIES for job in jobs):
                raise self._repeated_loss("its workers")
            waiting.extendleft(sorted(jobs, reverse=True))

        try:
            while waiting or any(worker.jobs for worker in self._workers.values()):
                for worker in self._refresh():
                    retry(self._remove(worker))
                if self._workers:
                    last_had_workers = time.monotonic()
                self._require_workers(last_had_workers)
                while waiting and (free := self._least_busy()):
                    job = waiting.popleft()
                    free.jobs[self._start(self._run(free, function, arguments(job)))] = job
                self._wait_for_results()
                for worker in list(self._workers.values()):
                    try:
                        yield from self._collect(worker)
                    except _Lost as loss:
                        self._last_loss = f"{worker.address}: {loss}"
                        retry(self._remove(worker))
        except BaseException:  # its traceback may keep this object for long, as in a notebook
            self._remove_all()
            raise

    def _refresh(self) -> list[_Worker]:
        """Add the workers that are new, and return those that are gone, silent or stuck."""
        if time.monotonic() < self._next_refresh:
            return []
        listed = self._ask_scheduler(self._list_workers())
        now, missing = time.monotonic(), []
        self._next_refresh = now + REFRESH_SECONDS
        for address, worker in self._workers.items():
            if info := listed.get(address):
                worker.is_running = info["status"] == "running"
                if worker.is_running and info["last_seen"] != worker.heartbeat:
                    worker.last_seen = now
                worker.heartbeat = info["last_seen"]
            if not info or now - worker.last_seen > TIMEOUT_SECONDS:
                self._last_loss = f"{address}: {'silent or paused' if info else 'gone'}"
                missing.append(worker)
            elif not worker.is_ready and worker.sending not in (None, self._sending):
                missing.append(worker)  # It may be waiting for a copy that a frozen worker holds.
        if self._n_failed_joins < MAX_TRIES * max(len(listed), 1):
            seconds = self._transfer_seconds(len(listed) + 1)
            for address, info in listed.items():
                if address not in self._workers and info["status"] == "running":
                    new = _Worker(address, info["nthreads"])
                    new.joining = self._start(_within(seconds, self._join(new, info["name"])))
                    self._workers[address] = new
        elif not self._workers:
            raise self._repeated_loss("the data on its way to the workers")
        return missing

    def _require_workers(self, last_had_workers: float) -> None:
        if time.monotonic() - last_had_workers > TIMEOUT_SECONDS:
            raise BackendUnavailable(
                f"The Dask cluster has had no running worker for {TIMEOUT_SECONDS:g} seconds. "
                "Start one with `dask worker ADDRESS`, or give paused workers more memory."
            )

    def _least_busy(self) -> _Worker | None:
        def load(worker: _Worker) -> float:
            return len(worker.jobs) / worker.n_threads

        able = (w for w in self._workers.values() if w.is_ready and w.is_running)
        return min((w for w in able if load(w) < JOBS_PER_THREAD), key=load, default=None)

    def _wait_for_results(self) -> None:
        workers = self._workers.values()
        pending = [each for w in workers for each in (w.jobs if w.is_ready else [w.joining])]
        if pending:
            wait(pending, REFRESH_SECONDS, FIRST_COMPLETED)
        else:
            time.sleep(REFRESH_SECONDS)

    def _collect(self, worker: _Worker) -> Iterator[Any]:
        if not worker.is_ready and worker.joining.done():
            worker.joining.result()
            worker.is_ready, self._n_failed_joins = True, 0
        for finished in [each for each in worker.jobs if each.done()]:
            result = finished.result()
            del worker.jobs[finished]
            yield result

    def _remove(self, worker: _Worker) -> list[int]:
        """Returns its unfinished jobs. A worker that is still there joins anew."""
        del self._workers[worker.address]
        self._n_failed_joins += not worker.is_ready
        if worker.sending is self._sending:  # The copy that newcomers fetch may have been on it.
            self._sending = None
        worker.sending = None
        for step in (worker.joining, *worker.jobs):
            step.cancel()
        if worker.kept is not None:
            worker.kept.release()
        return list(worker.jobs.values())

    def _remove_all(self) -> None:
        """Free the workers' memory. They join anew if there are more jobs."""
        for worker in list(self._workers.values()):
            self._remove(worker)
        self._n_failed_joins, self._sending = 0, None

    def _repeated_loss(self, what: str) -> BackendUnavailable:
        return BackendUnavailable(
            f"The Dask cluster keeps losing {what} (last of all {self._last_loss}). See the "
            "workers' logs, give them more memory, and use a checkpoint to resume."
        )

    def _transfer_seconds(self, n_copies: int) -> float:
        return TIMEOUT_SECONDS + n_copies * self._nbytes / SLOWEST_BYTES_PER_SECOND

    def _ask_scheduler(self, question: Coroutine[Any, Any, Any]) -> Any:
        answer = self._start(question)
        try:
            return answer.result(TIMEOUT_SECONDS)
        except (OSError, _Lost) as error:
            answer.cancel()
            raise _no_scheduler(str(error) or "no answer") from error

    def _start(self, step: Coroutine[Any, Any, Any]) -> Future[Any]:
        if self._client.status != "running":
            step.close()
            raise _no_scheduler(f"the client is {self._client.status}")
        return asyncio.run_coroutine_threadsafe(
            self._while_connected(step), self._client.loop.asyncio_loop
        )

    # The rest runs on the client's event loop, where its methods give awaitables.

    async def _while_connected(self, step: Coroutine[Any, Any, Any]) -> Any:
        try:
            return await step
        except Exception as error:  # a client that is closing fails in many ways
            if self._client.status == "running":
                raise
            raise _Lost(f"the client is {self._client.status}") from error

    async def _check_scheduler(self) -> None:
        """It unpickles every task, so it needs this package too."""
        await _require_same_version("scheduler", self._client.run_on_scheduler(*_VERSION_QUERY))

    async def _list_workers(self) -> dict[str, Any]:
        # Some versions of Dask list only five unless they are asked, and older ones cannot be.
        can_ask = "n_workers" in inspect.signature(self._client.scheduler_info).parameters
        identity = await self._client.scheduler.identity(**({"n_workers": -1} if can_ask else {}))
        return identity["workers"]

    async def _join(self, worker: _Worker, name: object) -> None:
        address = worker.address
        submit = partial(self._client.submit, workers=[address], pure=False)
        who = f"worker {address}" if name == address else f"worker {name!r} at {address}"
        await _require_same_version(who, self._fetch(submit(*_VERSION_QUERY)))
        # The data leaves the client once, and the other workers fetch it from the first.
        if self._sending is None:
            self._sending = asyncio.ensure_future(self._send(address))
            # If all who wait for it give up first, asyncio would log its error as a fault.
            self._sending.add_done_callback(lambda done: done.cancelled() or done.exception())
        worker.sending = self._sending
        worker.kept = submit(self._keep, await asyncio.shield(worker.sending))
        try:
            await _require_finished(worker.kept)
        except BaseException:  # It may have been removed before it had anything to release.
            worker.kept.release()
            raise

    async def _send(self, address: str) -> Any:
        try:
            scattering = self._client.scatter([self._data], workers=[address], hash=False)
            [sent] = await _within(self._transfer_seconds(2), scattering)
        except (OSError, KeyError) as error:  # the second, if the scheduler knows the worker left
            raise _Lost(f"sending failed with {error!r}") from error
        return sent

    async def _run(
        self, worker: _Worker, function: Callable[..., Any], arguments: tuple[Any, ...]
    ) -> Any:
        return await self._fetch(
            self._client.submit(
                function, worker.kept, *arguments, workers=[worker.address], pure=False
            )
        )

    async def _fetch(self, task: Any) -> Any:
        try:
            await _require_finished(task)
            # `task.result()` would join this request to others, and wait for one of five turns.
            # Either way, a result that a frozen worker owes would hold up those of all the rest.
            request = self._client.scheduler.gather(keys=[task.key])
            answer = await _within(self._transfer_seconds(2), request)
            if answer["status"] != "OK":
                raise _Lost("a result was lost with a worker")
            return answer["data"][task.key]
        except (CancelledError, OSError) as error:
            if task.status == "error":
                raise
            raise _Lost(f"a result was lost ({error!r})") from error
        finally:
            task.release()


async def _within(seconds: float, step: Any) -> Any:
    try:
        return await asyncio.wait_for(step, seconds)
    except TimeoutError:
        raise _Lost(f"no answer in {seconds:.0f} seconds") from None


async def _require_finished(task: Any) -> None:
    from distributed import KilledWorker

    error = await task.exception()
    if task.cancelled() or isinstance(error, KilledWorker):
        raise _Lost("a task was lost with a worker")
    if error is not None:
        await task.result()  # raises it, with the worker's traceback


async def _require_same_version(who: str, answer: Any) -> None:
    try:
        version = await answer
    except (ImportError, AttributeError) as error:
        found = f"cannot import oxicuda_py ({error})"
    else:
        if version == __version__:
            return
        found = f"has oxicuda_py {version}"
    raise BackendUnavailable(
        f"The Dask {who} {found}, and this client has {__version__}. Install the same version on "
        "every machine, and start the cluster again."
    )


def _no_scheduler(cause: str) -> BackendUnavailable:
    return BackendUnavailable(
        f"The Dask scheduler is out of reach ({cause}). See its log, connect again, and use a "
        "checkpoint to resume."
    )
