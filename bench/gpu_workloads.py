"""What the GPU check times. Each workload has a loss, by which the libraries' answers compare."""

import platform
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from types import SimpleNamespace
from unittest import mock

import numpy as np
import scipy.sparse as sp

import oxicuda_py as ox
from bench import datasets, gpu_kernels, ridge_workloads
from bench.measure import timed
from bench.objective import objective
from bench.peers import PEERS
from oxicuda_py.backends.cuda import open_backend
from oxicuda_py.backends.cuda.backend import CudaBackend
from oxicuda_py.backends.cuda.device import open_gpu
from oxicuda_py.backends.cuda.diagnosis import cuda_versions
from oxicuda_py.backends.problem import Problem
from oxicuda_py.backends.selection import select_backend
from oxicuda_py.data.synthetic import catalogue
from oxicuda_py.host.threads import default_thread_count
from oxicuda_py.parameters import SlimParameters
from oxicuda_py.sparse.keys import owners
from oxicuda_py.sparse.rows import Rows
from oxicuda_py.training.trainer import Trainer

PUBLISHED = {"l1": 0.000149, "l2": 149.29}  # for Gowalla
WINDOW = 5
SAMPLED_COLUMNS = 64
K = 20
REPEATS, REPEAT_BELOW_SECONDS = 3, 2.0


def emulate():
    from tests.emulator.fixtures import emulate_for_good

    emulate_for_good()


@cache
def _made(function, *args):
    return function(*args)


def _with_ratings(*shape):
    x = datasets.shaped_like(*shape)
    x.data = np.random.default_rng(0).integers(1, 6, x.nnz).astype(np.float32)
    return x


def _with_events(name):
    """The file itself where there is one, since a search uses the order of its rows."""
    paths = datasets.paths(name)
    return ox.read_interactions(paths, binary=True) if paths else datasets.load(name)


def _sample(x):
    """Columns from the most popular to the least, spread evenly over the logarithm of the rank."""
    by_popularity = np.argsort(-np.bincount(x.indices, minlength=x.shape[1]), kind="stable")
    return by_popularity[np.unique(np.geomspace(1, x.shape[1], SAMPLED_COLUMNS).astype(int)) - 1]


@dataclass(frozen=True)
class Workload:
    source: tuple[Callable, ...]  # a function and its arguments
    solver: str = "auto"
    has_peers: bool = False
    l1: float = 1.0
    l2: float = 10.0

    @property
    def data(self):
        return _made(*self.source)

    def ready(self, backend):
        """The call to time."""
        return partial(ox.SLIM(**self._slim(backend)).fit, self.data)

    def loss(self, model):
        return self.loss_of_weights(model.weights_)

    def loss_of_weights(self, weights):
        return objective(self.data, weights, self.l1, self.l2, _sample(self.data))

    def kernel_rows(self, gpu, call):
        prepared = []

        def keep(backend, solver, problem, *args, prepare=CudaBackend.prepare, **options):
            prepared.extend([prepare(backend, solver, problem, *args, **options), problem])
            return prepared[-2]

        with mock.patch.object(CudaBackend, "prepare", keep), gpu_kernels.timing(gpu) as seconds:
            model = call()
        solver, problem = prepared[-2:]
        term_entries = problem.linear_term and int(problem.candidate_bounds.sum())
        rows = gpu_kernels.rows(seconds, gpu_kernels.slim_bytes(self.data, model, term_entries))
        rows = [row for row in rows if not row["kernel"].startswith(("rows.", "head."))]
        parameters = SlimParameters(**self._slim("cuda"))
        rows.append(gpu_kernels.heaviest_column(gpu, solver, problem, parameters))
        del solver, problem, prepared[:]
        return rows + gpu_kernels.around_the_solver(CudaBackend(gpu, 1), self.data, model.weights_)

    def _slim(self, backend):
        return {
            "lambda_l1": self.l1,
            "lambda_l2": self.l2,
            "solver": self.solver,
            "backend": backend,
        }


class GivenTerm(Workload):
    """The linear term counts what followed what, with each user's items in a random order."""

    def ready(self, backend):
        parameters, term = SlimParameters(**self._slim(backend)), Rows.of(self._term())

        def fit():
            done = Trainer(self.data, parameters).fit(parameters, linear_term=term)
            return SimpleNamespace(weights_=done.weights, n_updates_=done.n_updates)

        return fit

    def _term(self):
        return _made(_followers, self.source)

    def _linear(self, column, gram_column, w):
        return self._term()[[column]].toarray().ravel()

    def loss(self, model):
        """The objective, of weights that must meet the conditions of optimality in float64."""
        x, weights = sp.csc_array(self.data, dtype=np.float64), sp.csc_array(model.weights_)
        curvatures, total = x.multiply(x).sum(axis=0) + self.l2, 0.0
        for column in _sample(self.data):
            w, target = (m[:, [column]].toarray().ravel().astype(float) for m in (weights, x))
            b, pull = self._linear(column, x.T @ target, w), x.T @ (x @ w) + self.l2 * w
            b[column] = 0
            step = np.abs(np.maximum((b - self.l1 - pull) / curvatures, -w)).max()
            if not step < SlimParameters().tol * max(1, w.max()):
                raise ArithmeticError(f"Column {column} is not optimal: it has a step of {step:g}.")
            total += w @ (pull / 2 - b + self.l1)
        return total


@dataclass(frozen=True)
class Neighbors(GivenTerm):
    """The linear term is each row's k strongest entries of G."""

    k: int = 100

    def ready(self, backend):
        return partial(ox.SLIM(**self._slim(backend), row_neighbors=self.k).fit, self.data)

    def _linear(self, column, gram_column, w):
        """An entry that ties with the last of its row may have been kept or not."""
        last = _made(_kth_strongest, self.source, self.k)
        return gram_column * np.where(w > 0, gram_column >= last, gram_column > last)


def _followers(source):
    """Row j counts the items that came at most WINDOW places before item j."""
    x = _made(*source)
    users = owners(np.diff(x.indptr))
    items = x.indices[np.lexsort((np.random.default_rng(0).random(x.nnz), users))]
    lags = ((lag, np.flatnonzero(users[lag:] == users[:-lag])) for lag in range(1, WINDOW + 1))
    pairs = np.hstack([(items[at + lag], items[at]) for lag, at in lags])
    return sp.csr_array((np.ones(pairs.shape[1], np.float32), tuple(pairs)), (x.shape[1],) * 2)


def _kth_strongest(source, k):
    """Of each row of G, or 0 where it has fewer entries. The cpu backend finds them."""
    x = _made(*source)
    rows = select_backend("cpu").strongest_gram_rows(Problem.of(x), k, 0.0)
    last = np.where(rows.lengths == k, np.inf, 0)
    np.minimum.at(last, owners(rows.lengths), rows.values)
    return last


class Ranking(Workload):
    """Both backends rank with weights fitted on the GPU. The loss is minus the sum of scores."""

    def ready(self, backend):
        model = _made(self._fit).set_params(backend=backend)
        return partial(model.recommend, self.data, k=K)

    def _fit(self):
        return ox.SLIM(**self._slim("cuda")).fit(self.data)

    def loss(self, ranked):
        return -float(ranked.scores[ranked.indices >= 0].sum(dtype=np.float64))

    def kernel_rows(self, gpu, call):
        return gpu_kernels.ranking_rows(gpu, call, self.data, _made(self._fit).weights_)


class Search(Workload):
    """The default search with its refit. The loss is minus the best validation score."""

    def ready(self, backend):
        return partial(ox.tune, ox.SLIM(backend=backend), self.data)

    def loss(self, result):
        return -result.best_score

    def kernel_rows(self, gpu, call):
        call()
        return []  # The fits and the ranking have rows of their own.


class Ease(Workload):
    def ready(self, backend):
        return partial(ox.EASE(lambda_l2=500, backend=backend).fit, self.data)

    def loss(self, model):
        columns, x = _sample(self.data), sp.csr_array(self.data, dtype=np.float64)
        weights = model.weights_[:, columns].astype(np.float64)
        errors = x[:, columns].toarray() - x @ weights
        return float(np.sum(errors**2) + model.lambda_l2 * np.sum(weights**2))

    def kernel_rows(self, gpu, call):
        with gpu_kernels.timing(gpu) as seconds:
            model = call()
        recommend = partial(model.recommend, self.data, k=K)
        ranking = gpu_kernels.ranking_rows(gpu, recommend, self.data, model.weights_)
        return [*gpu_kernels.rows(seconds, gpu_kernels.gram_bytes(self.data)), *ranking]


class Ridge(Workload):
    def ready(self, backend):
        model = self.data.model(backend=backend)
        return partial(model.fit, self.data.x, self.data.y)

    def loss(self, model):
        return self.data.test_error(model)

    def kernel_rows(self, gpu, call):
        call()
        return []  # it runs on cuBLAS and cuSOLVER alone


def full_size():
    gowalla, title = (datasets.load, "gowalla"), datasets.title("gowalla")
    like_ml_20m = (datasets.shaped_like, 138_000, 27_000, 20_000_000)
    return {
        f"SLIM: {datasets.title('ml-1m')}": Workload((datasets.load, "ml-1m"), has_peers=True),
        f"SLIM: {title}": Workload(gowalla, has_peers=True),
        f"SLIM, published penalties: {title}": Workload(gowalla, **PUBLISHED),
        f"The same with row_neighbors=100: {title}": Neighbors(gowalla, **PUBLISHED),
        f"SLIM, a given linear term: {title}": GivenTerm(gowalla, **PUBLISHED),
        f"Top {K}: {title}": Ranking(gowalla),
        f"The default search: {title}": Search((_with_events, "gowalla")),
        "SLIM: Generated, shaped like ML-20M": Workload(like_ml_20m),
        "SLIM: Generated, a million items": Workload((catalogue, 1_000_000)),
        "Ridge2FoldCV: Large": Ridge((ridge_workloads.large,)),
        "SLIM: Generated ratings, gram solver": Workload(
            (_with_ratings, 16_000, 10_000, 200_000), "gram"
        ),
        f"EASE: {title}": Ease(gowalla),
    }


def tiny():
    dense, sparse = (datasets.shaped_like, 30, 24, 200), (datasets.shaped_like, 40, 100, 120)
    return {
        "dense": Workload(dense, "gram", has_peers=True),
        "residual": Workload(dense, "residual"),
        "neighbors": Neighbors(dense, "residual", k=5),
        "term": GivenTerm(dense, "gram"),
        "ranking": Ranking(dense),
        "search": Search((datasets.shaped_like, 30, 12, 120)),
        "ridge": Ridge((ridge_workloads.large, 8)),
        "ratings": Workload((_with_ratings, *sparse[1:]), "gram"),
        "ease": Ease(sparse),
    }


def describe_device():
    gpu = open_gpu(None)
    device = {
        "name": gpu.name,
        "memory": gpu.total_memory,
        "copy_bytes_per_second": gpu_kernels.copy_bandwidth(gpu),
        "host_threads": default_thread_count(),
    }
    versions = {"Python": platform.python_version(), "NumPy": np.__version__}
    return {"device": device, "versions": versions | cuda_versions(gpu.cupy)}


def self_check():
    """Its time includes compiling whatever CuPy's cache lacks."""
    return {"self_check_seconds": timed(lambda: open_backend(None, 1).algebra)[1]}


def measure_gpu(name, workload):
    """The run that times the kernels is also the warm-up of those that time the whole call."""
    call = workload.ready("cuda")
    kernels = [
        {"work": name, **row} for row in workload.kernel_rows(open_backend(None, 1).gpu, call)
    ]
    return {"kernels": kernels, **_best_of_runs(name, "cuda", workload, call)}


def measure_cpu(name, workload):
    warm_up_cpu()
    return _best_of_runs(name, "cpu", workload, workload.ready("cpu"))


def measure_peer(name, workload, peer):
    weights, seconds = PEERS[peer](workload.data, workload.l1, workload.l2, default_thread_count())
    return _fit_row(name, peer, seconds, workload.loss_of_weights(weights))


@cache
def warm_up_cpu():
    """Keeps Numba's compilation out of the timings."""
    for workload in tiny().values():
        workload.ready("cpu")()
    return {}


def _best_of_runs(name, library, workload, call):
    result, seconds = timed(call)
    if seconds < REPEAT_BELOW_SECONDS:
        seconds = min(seconds, *(timed(call)[1] for _ in range(REPEATS - 1)))
    return _fit_row(name, library, seconds, workload.loss(result))


def _fit_row(name, library, seconds, loss):
    return {"fits": [{"work": name, "library": library, "seconds": seconds, "loss": float(loss)}]}
