"""A backend's loops for a named solver, with a head of a size that the test chooses."""

from oxicuda_py.backends.protocol import Solution


def footprint(backend, problem, name, n_head=0):
    sizes = {"n_head": n_head, "head_entries": problem.head_entry_bound(n_head)}
    return backend.footprint(name, problem, **(sizes if name == "residual" else {}))


def prepare(backend, problem, name, n_head, n_workers):
    """Its solutions come to the host."""
    options = {"n_head": n_head} if name == "residual" else {}
    loops = backend.prepare(name, problem, n_workers, **options)
    return _Downloading(loops, backend.row_algebra)


class _Downloading:
    def __init__(self, loops, algebra):
        self._loops, self._algebra = loops, algebra

    def __getattr__(self, name):
        return getattr(self._loops, name)

    def solve(self, *arguments, **keywords):
        weights, *report = self._loops.solve(*arguments, **keywords)
        with self._algebra.active():
            return Solution(self._algebra.download(weights), *map(self._algebra.to_host, report))
