"""The fits of a search for EASE's parameters, which stay on a device that has room for them."""

from collections.abc import Mapping
from typing import Any

from sklearn.base import clone

from oxicuda_py.backends.problem import Problem
from oxicuda_py.backends.resident import DeviceBackend
from oxicuda_py.data.interactions import Interactions
from oxicuda_py.models.device_trials import DeviceJudge, DeviceTrial, exam_bytes
from oxicuda_py.models.fitter import Exam, Fitter, Trial
from oxicuda_py.sparse.rows import Indices, Rows


class EaseFitter(Fitter):
    """For a W that is not pruned. X is sent once, and each trial builds its own G from it."""

    def __init__(self, model: Any, data: Interactions, backend: DeviceBackend) -> None:
        super().__init__(model, data)
        self._backend, self._plain = backend, Problem.of(data.matrix)
        self._judge = DeviceJudge(backend, data, self._plain.popularity())

    def fit(
        self, parameters: Mapping[str, Any], start: Rows | None, only: Indices | None, exam: Exam
    ) -> Trial:
        if self._plain.on_host and not self._has_room(exam):
            return super().fit(parameters, start, only, exam)
        model, algebra = clone(self.model).set_params(**parameters), self._backend.row_algebra
        with algebra.active():
            self._plain = self._plain.moved_to(algebra)
        weights = model._weights_on_device(self._plain, self._backend)
        return DeviceTrial(model, weights, None, self._judge)

    def _has_room(self, exam: Exam) -> bool:
        """For X, weighted too, and for the copy of W that is ranked."""
        problem = self._plain
        plan = self.model._plan(problem, self._backend)
        of_x = problem.device_bytes + 8 * problem.n_entries
        needed = plan.memory_needed + of_x + exam_bytes(exam) + 4 * (problem.n_items + 1) ** 2
        return bool(needed <= plan.memory_available)
