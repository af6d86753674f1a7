"""Fitting a model again and again on the same data, for a search."""

from collections.abc import Mapping
from typing import Any

from sklearn.base import clone

from oxicuda_py.data.interactions import Interactions
from oxicuda_py.sparse.rows import Indices, Rows


class Fitter:
    """Each fit on its own. A model that can share work between fits extends this."""

    def __init__(self, model: Any, data: Interactions) -> None:
        self.model, self.data = model, data

    def sample(self, share: float) -> Indices | None:
        """About this share of the columns, if they can be solved without the rest."""
        return None

    def fit(
        self, parameters: Mapping[str, Any], start: Rows | None, only: Indices | None
    ) -> tuple[Any, Rows | None]:
        """A fitted copy of the model, and what a fit at nearby parameters can start from."""
        return clone(self.model).set_params(**parameters).fit(self.data), None
