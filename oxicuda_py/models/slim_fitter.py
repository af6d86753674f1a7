"""The fits of a search for SLIM's parameters, which share X, and G if there is one."""

from collections.abc import Mapping
from typing import Any

from sklearn.base import clone

from oxicuda_py.data.interactions import Interactions
from oxicuda_py.models.fitter import Exam, Fitter, HostTrial, Trial
from oxicuda_py.models.trend import trend_of
from oxicuda_py.sparse.rows import Indices
from oxicuda_py.training.starts import Start
from oxicuda_py.training.trainer import Trainer


class SlimFitter(Fitter):
    """X is arranged once, and prepared again only when its weighting changes."""

    def __init__(self, model: Any, data: Interactions) -> None:
        super().__init__(model, data)
        self._trainer = Trainer(data.matrix, model._checked())

    def sample(self, share: float) -> Indices:
        return self._trainer.sample(share)

    def fit(
        self, parameters: Mapping[str, Any], start: Start | None, only: Indices | None, exam: Exam
    ) -> Trial:
        model = clone(self.model).set_params(**parameters)
        solved = model._checked()
        fit = self._trainer.fit(solved, start=start, only=only)
        trend = trend_of(self.data, solved.half_life)
        model._finish(self.data, fit, self._trainer.popularity, trend)
        return HostTrial(model, self.data, fit.start)
