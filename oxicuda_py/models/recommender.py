"""What SLIM and EASE share: each fits an `ItemModel`, holds it, and hands its calls on to it."""

from collections.abc import Callable
from copy import copy
from functools import wraps
from operator import attrgetter, is_
from typing import Any, ClassVar, Concatenate, ParamSpec, Self, TypeVar

from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError

from oxicuda_py.data.ids import Ids
from oxicuda_py.data.rule import ValueRule
from oxicuda_py.errors import RecsysError, warn
from oxicuda_py.evaluation.held_out import HeldOut
from oxicuda_py.evaluation.metrics import measure
from oxicuda_py.evaluation.splits import split
from oxicuda_py.host.archive import File
from oxicuda_py.models.updating import updated
from oxicuda_py.parameters import SharedParameters, declarations, is_set
from oxicuda_py.serving.contents import Contents
from oxicuda_py.serving.item_model import ItemModel
from oxicuda_py.sparse.rows import Offsets

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


class NotFitted(RecsysError, NotFittedError):
    """The model is used before `fit`."""


def _handed_on(
    method: Callable[Concatenate[ItemModel, Arguments], Result],
) -> Callable[Concatenate[Any, Arguments], Result]:
    @wraps(method)
    def call(self: Any, /, *arguments: Arguments.args, **keywords: Arguments.kwargs) -> Result:
        return method(self.item_model_, *arguments, **keywords)

    return call


class _Origins(BaseEstimator):
    """Where the parameters came from. A clone, a new fit and a saved file all keep that."""

    _given: frozenset[str] = frozenset()  # `tune` holds these, even at their defaults.
    _tuning: dict[str, Any] | None = None

    def __new__(cls, *_arguments: Any, **keywords: Any) -> Self:
        self = super().__new__(cls)
        # A copy that is made from `get_params` names them all, which says nothing of any.
        if not declarations(cls).keys() <= keywords.keys():
            self._given = frozenset(keywords)
        return self

    def __sklearn_clone__(self) -> Self:
        clone: Self = super().__sklearn_clone__()
        clone._given, clone._tuning = self._given, self._tuning
        return clone


def record_tuning(model: "Recommender", tuning: dict[str, Any] | None) -> None:
    model._tuning, model._served = tuning, None


class Recommender(SharedParameters, _Origins):
    """A model that scores items as history @ W.

    Attributes
    ----------
    item_model_ : ItemModel
        What the fit produced, with today's parameters. The methods of this class hand on to it.
    weights_ : scipy.sparse.csr_array or ndarray of float32, items × items
        ``weights_[i, j]`` is what item i in a history adds to the score of item j, after the shift
        and the lift. It is read-only: to change it, assign another matrix.
    item_ids_ : ndarray
        The id of each row and column of `weights_`.
    item_popularity_ : ndarray of int64
        The training users who gave each item a positive value.
    rule_ : ValueRule
        How the training values were read, and so how histories are.
    backend_ : str
        The backend that fitted the model.
    """

    # Only a fit or an update writes the contents, so a request cannot put old ones back.
    _contents: Contents | None = None
    _served: tuple[Contents, tuple[Any, ...], ItemModel] | None = None

    _values_of: ClassVar[Any]  # It reads all the parameters in one step.

    backend_: str
    rule_: ValueRule
    refitted_: dict[str, Any]  # what changed, if `refit` made this model

    predict = _handed_on(ItemModel.predict)
    recommend = _handed_on(ItemModel.recommend)
    recommend_batches = _handed_on(ItemModel.recommend_batches)
    similar_items = _handed_on(ItemModel.similar_items)
    explain = _handed_on(ItemModel.explain)
    weight_batches = _handed_on(ItemModel.weight_batches)

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        cls._values_of = attrgetter(*declarations(cls))

    @property
    def item_model_(self) -> ItemModel:
        contents, served = self._contents, self._served
        if contents is None:
            raise NotFitted(f"This {type(self).__name__} is not fitted yet. Call fit first.")
        values = self._values_of(self)
        if served is None or served[0] is not contents or not all(map(is_, served[1], values)):
            parameters = dict(zip(declarations(self), values, strict=True))
            chosen = tuple(name for name in parameters if is_set(self, name))
            current = contents._replace(parameters=parameters, chosen=chosen, tuning=self._tuning)
            served = contents, values, ItemModel(current)
            self._served = served
        return served[2]

    @property
    def weights_(self) -> Any:
        return self.item_model_.weights

    @weights_.setter
    def weights_(self, matrix: Any) -> None:
        self._hold(self.item_model_.with_weights(matrix).contents)

    @property
    def item_ids_(self) -> Ids:
        return self.item_model_.contents.items.ids

    @property
    def item_popularity_(self) -> Offsets:
        return self.item_model_.contents.popularity

    def set_params(self, **params: Any) -> Self:
        """Change parameters, all at once, so that a request meets either the old or the new."""
        BaseEstimator.set_params(copy(self), **params)  # This refuses an unknown name.
        self.__dict__.update(params, _given=self._given.union(params), _served=None)
        return self

    def update(self, X: Any, *, rows: str = "auto") -> Self:
        """Bring what is trending and active up to date, with no new fit. It needs a `half_life`.

        Parameters
        ----------
        X : Interactions or DataFrame, with times
            Items that the model does not know are skipped.
        rows : {"auto", "whole", "latest", "new"}, default "auto"
            What X is: the whole log, to be counted afresh; its latest rows, which may overlap
            those that were counted; or new rows, which all count whatever their times. "auto"
            is "whole" if X has as many earlier events as the model has seen, and else "latest".

        Returns
        -------
        self
            Its `updated_` says how the `rows` were taken, how many `events` it gained, its
            `skipped_events` and `skipped_items`, and the time that it is now `as_of`.
        """
        contents, self.updated_ = updated(self.item_model_.contents, X, rows)
        self._hold(contents)
        return self

    def score(self, X: Any, y: None = None) -> float:
        """NDCG@20 on a random fifth of each user's entries in X, given the rest as the history.

        It is for scikit-learn's searches, which hold out users of a matrix. X must be data that the
        model was not fitted on. `tune` and `evaluate` are faster, and can split by time.
        """
        model = self.item_model_
        histories, test = split(X)
        held_out = HeldOut.of(model.contents.items, model.rule, histories, test)
        return measure(held_out.lists_of(model, 20), held_out, 20).metrics["ndcg"]

    def save(self, path: File) -> None:
        """Write the model as .npz, at exactly this path or into a binary file, for `load`.

        A file already there is replaced only once the new one is whole.
        """
        model, name = self.item_model_, type(self).__name__
        if name != model.contents.kind:
            warn(
                f"A model file holds no code, so this {name} will load as a plain "
                f"{model.contents.kind}, without what the subclass adds. To keep that, use pickle."
            )
        model.save(path)

    def __sklearn_is_fitted__(self) -> bool:
        return self._contents is not None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_served": None}

    def _hold(self, contents: Contents) -> None:
        fitted = {"_contents": contents, "_served": None, "rule_": contents.rule}
        self.__dict__.update(fitted | contents.report)
