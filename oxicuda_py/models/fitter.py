"""Fitting a model again and again on the same data, for a search."""

from collections.abc import Mapping
from typing import Any, NamedTuple, Protocol

from sklearn.base import clone

from oxicuda_py.data.interactions import Interactions
from oxicuda_py.metrics.held_out import HeldOut
from oxicuda_py.metrics.lists import measure
from oxicuda_py.sparse.rows import Indices
from oxicuda_py.training.starts import Start


class Exam(NamedTuple):
    """How the trials of a search are judged."""

    held_out: HeldOut
    k: int
    allow_seen: bool
    no_signal: str
    pool: Indices | None = None  # the only items to rank, ascending


class Trial(Protocol):
    """A fit, wherever its weights are."""

    @property
    def n_weights(self) -> int: ...

    @property
    def start(self) -> Start | None:
        """What a fit at nearby parameters can start from."""

    def rescore(self, parameters: Mapping[str, Any]) -> None:
        """Take parameters that need no new fit."""

    def measure(self, exam: Exam) -> dict[str, float]: ...


class HostTrial(NamedTuple):
    model: Any  # fitted
    data: Interactions
    start: Start | None = None

    @property
    def n_weights(self) -> int:
        return int(self.model._weights.matrix.size)

    def rescore(self, parameters: Mapping[str, Any]) -> None:
        self.model.set_params(**parameters)._recounted(self.data)

    def measure(self, exam: Exam) -> dict[str, float]:
        held_out, k, allow_seen, no_signal, pool = exam
        lists = self.model._lists(held_out, k, allow_seen, no_signal, pool=pool)
        metrics = measure(lists, held_out, k).metrics
        self.model._forget_derived()  # the backend's copy of W is not needed again
        return metrics


class Fitter:
    """Each fit on its own. A model that can share work between fits extends this."""

    def __init__(self, model: Any, data: Interactions) -> None:
        self.model, self.data = model, data

    def sample(self, share: float) -> Indices | None:
        """About this share of the columns, if they can be solved without the rest."""
        return None

    def fit(
        self, parameters: Mapping[str, Any], start: Start | None, only: Indices | None, exam: Exam
    ) -> Trial:
        return HostTrial(clone(self.model).set_params(**parameters).fit(self.data), self.data)
