"""What SLIM and EASE share: each fits an `ItemModel`, holds it, and hands its calls on to it."""

import os
from collections.abc import Callable
from copy import copy
from functools import wraps
from operator import attrgetter, is_
from pathlib import Path
from typing import Any, ClassVar, Concatenate, NamedTuple, ParamSpec, Self, TypeVar

from sklearn.base import BaseEstimator, clone
from sklearn.exceptions import NotFittedError

from oxicuda_py.choices import Choices
from oxicuda_py.data.ids import Ids
from oxicuda_py.data.rule import ValueRule
from oxicuda_py.errors import RecsysError, warn
from oxicuda_py.evaluation.held_out import HeldOut
from oxicuda_py.evaluation.metrics import measure
from oxicuda_py.evaluation.splits import split
from oxicuda_py.host.files import stamp_of, taking_turns
from oxicuda_py.models.damage import require_older
from oxicuda_py.models.fitter import Fitter
from oxicuda_py.models.updating import updated
from oxicuda_py.parameters import SharedParameters, declarations, defaults, values_of
from oxicuda_py.serving.contents import Contents
from oxicuda_py.serving.item_model import ItemModel
from oxicuda_py.serving.storage import read_model
from oxicuda_py.sparse.rows import Offsets
from oxicuda_py.training.penalties import penalties_of

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")
Model = TypeVar("Model", bound="Recommender")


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

    _given: frozenset[str] = frozenset()  # by the user, even at their defaults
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


def chosen_by_user(model: "Recommender") -> dict[str, Any]:
    """The parameters that the user set. What a search found is not among them."""
    searched, usual = tuning_of(model).get("searched", ()), defaults(model)
    return {
        name: value
        for name, value in values_of(model).items()
        if name in model._given or (name not in searched and value != usual[name])
    }


def tuning_of(model: "Recommender") -> dict[str, Any]:
    return model._tuning or {}


def untuned(model: Model) -> Model:
    """An unfitted copy that has only what the user set, but for the penalties."""
    copied: Model = clone(model)
    chosen = chosen_by_user(model)
    chosen = {name: chosen[name] for name in chosen.keys() - penalties_of(model).keys()}
    copied.__dict__.update(defaults(model) | chosen, _given=frozenset(chosen), _tuning=None)
    return copied


def with_tuning(model: Model, found: dict[str, Any], tuning: dict[str, Any] | None) -> Model:
    """Set parameters that are not the user's choice, and keep how they were found."""
    model.__dict__.update(found, _tuning=tuning, _served=None)
    return model


class Predecessor(NamedTuple):
    """The file that a model was opened from, as it was then."""

    path: Path
    stamp: tuple[int, ...] | None
    parameters: dict[str, Any]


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
    choices_ : Choices
        What the fit chose where it was not told. Print it for a line on each.
    """

    # Only a fit or an update writes the contents, so a request cannot put old ones back.
    _contents: Contents | None = None
    _served: tuple[Contents, tuple[Any, ...], ItemModel] | None = None

    _values_of: ClassVar[Any]  # It reads all the parameters in one step.

    _opened: Predecessor | None = None
    _renews_file = False  # After `refit` or `update`, it must not undo a later run.

    backend_: str
    lambda_l2_: float
    choices_: Choices
    rule_: ValueRule
    refitted_: dict[str, Any]  # what changed, if `refit` made this model

    predict = _handed_on(ItemModel.predict)
    score_pairs = _handed_on(ItemModel.score_pairs)
    recommend = _handed_on(ItemModel.recommend)
    recommend_batches = _handed_on(ItemModel.recommend_batches)
    recommend_users = _handed_on(ItemModel.recommend_users)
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
            chosen = tuple(chosen_by_user(self))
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
            tells these apart by the events that the model has seen, and asks where it cannot.

        Returns
        -------
        self
            Its `updated_` says how the `rows` were taken, how many `events` it gained, its
            `skipped_events` and `skipped_items`, and the time that it is now `as_of`.
        """
        contents, self.updated_ = updated(self.item_model_.contents, X, rows)
        self._hold(contents)
        self._renews_file = True
        return self

    def score(self, X: Any, y: None = None) -> float:
        """NDCG@20 on a random fifth of each user's entries in X, given the rest as the history.

        It is for scikit-learn's searches, which hold out users of a matrix. X must be data that the
        model was not fitted on. `tune` and `evaluate` are faster, and can split by time.
        """
        model = self.item_model_
        histories, test = split(X, "random")
        held_out = HeldOut.of(model.contents.items, model.rule, histories, test)
        return measure(held_out.lists_of(model, 20, False), held_out, 20).metrics["ndcg"]

    def save(self, path: Any) -> None:
        """Write the model as .npz, at exactly this path or into a binary file, for `load`.

        It replaces only a model file, and only once the new one is whole. After `refit` or
        `update` it refuses to replace a newer model that another run has saved meanwhile.
        """
        model, name = self.item_model_, type(self).__name__
        if name != model.contents.kind:
            warn(
                f"A model file holds no code, so this {name} will load as a plain "
                f"{model.contents.kind}, without what the subclass adds. To keep that, use pickle."
            )
        opened: Any = self._renews_file and isinstance(path, str | os.PathLike) and self._opened
        if not opened or Path(path).resolve() != opened.path:
            model.save(path)
            return
        with taking_turns(path):
            if stamp_of(path) not in (opened.stamp, None):
                require_older(read_model(path), opened.parameters, model.contents, path)
            model.save(path)
            self._opened = Predecessor(opened.path, stamp_of(path), model.contents.parameters)

    def __sklearn_is_fitted__(self) -> bool:
        return self._contents is not None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_served": None}

    def _fit_with(self, fitter: Fitter, **options: Any) -> None:
        self._hold(fitter.fit(**options).contents)
        self.choices_, self._renews_file = fitter.choices(self.item_model_), False

    def _hold(self, contents: Contents) -> None:
        fitted = {"_contents": contents, "_served": None, "rule_": contents.rule}
        self.__dict__.update(fitted | contents.report)
