"""The fits of a search for SLIM's parameters, which share X, and G if there is one."""

from collections.abc import Mapping
from typing import Any

from sklearn.base import clone

from oxicuda_py.backends.selection import backend_for
from oxicuda_py.data.interactions import Interactions
from oxicuda_py.models.fitter import Exam, Fitter, HostTrial, Trial
from oxicuda_py.models.trend import trend_of
from oxicuda_py.parameters import Stage, values_at
from oxicuda_py.sparse.rows import Indices, Rows
from oxicuda_py.training.arrangement import Arrangement
from oxicuda_py.training.solvers.tiles import sample_of_tiles
from oxicuda_py.training.trainer import Trainer


class SlimFitter(Fitter):
    """X is arranged once, and prepared again only when its weighting changes."""

    def __init__(self, model: Any, data: Interactions) -> None:
        super().__init__(model, data)
        parameters = model._checked()
        self._backend = backend_for(parameters)
        self._plain = Arrangement.on(self._backend, data.matrix, parameters)
        self._popularity = self._plain.popularity()
        self._trainers: dict[tuple[Any, ...], Trainer] = {}

    def sample(self, share: float) -> Indices:
        problem = self._plain.problem
        if self._backend.on_host:
            return self._plain.original[sample_of_tiles(problem, share)]
        # With no tiles, even steps through the items take in every popularity.
        step = round(1 / share)
        return self._plain.original[step // 2 :: step].copy()

    def fit(
        self, parameters: Mapping[str, Any], start: Rows | None, only: Indices | None, exam: Exam
    ) -> Trial:
        model = clone(self.model).set_params(**parameters)
        solved = model._checked()
        weighting = tuple(values_at(solved, Stage.PROBLEM).values())
        if weighting not in self._trainers:
            self._trainers.clear()  # one Gram matrix at a time
            self._trainers[weighting] = Trainer(self._plain, solved, self._backend)
        trainer = self._trainers[weighting]
        fit = trainer.fit(solved, start, only=only)
        trend = trend_of(self.data, solved.half_life)
        model._finish(self.data, trainer.plan, fit, self._popularity, trend)
        with fit.algebra.active():
            return HostTrial(model, self.data, fit.algebra.download(fit.by_column))
