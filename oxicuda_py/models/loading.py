"""Which models there are, and opening a saved one."""

import os
from pathlib import Path

from oxicuda_py.errors import InvalidConfig, InvalidModelFile
from oxicuda_py.host.archive import File, name_of
from oxicuda_py.host.files import stamp_of
from oxicuda_py.models.ease import EASE, EaseFitter
from oxicuda_py.models.fitter import Fitter
from oxicuda_py.models.recommender import Predecessor, Recommender, with_tuning
from oxicuda_py.models.slim import SLIM, SlimFitter
from oxicuda_py.parameters import defaults
from oxicuda_py.serving.storage import FORMAT, read_model

_FITTERS: dict[type[Recommender], type[Fitter]] = {SLIM: SlimFitter, EASE: EaseFitter}


def fitter_class(model: object) -> type[Fitter]:
    for estimator, fitter in _FITTERS.items():
        if isinstance(model, estimator):
            return fitter
    given = f"the class {model.__name__}" if isinstance(model, type) else type(model).__name__
    raise InvalidConfig(f"model must be a SLIM or an EASE, such as SLIM(), not {given}.")


def load(path: File) -> Recommender:
    """Open a model that `save` or `oxicuda fit` wrote, on any machine, with or without a GPU.

    No code in the file is run, and every size and index in it is checked.

    Parameters
    ----------
    path : str, path or binary file

    Returns
    -------
    SLIM or EASE
        The fitted model.

    Raises
    ------
    InvalidModelFile
        If the file is damaged, is not a model, or comes from a newer release.
    """
    stamp = stamp_of(path) if isinstance(path, str | os.PathLike) else None
    saved = read_model(path)
    estimator = next((cls for cls, fitter in _FITTERS.items() if fitter.kind == saved.kind), None)
    if estimator is None:
        raise InvalidModelFile(
            f"{name_of(path)} holds a model of the kind {saved.kind[:40]!r}, which this release "
            "cannot fit. Serve it with ItemModel.load or, if a later release wrote it, upgrade "
            "oxicuda_py."
        )
    if unknown := saved.parameters.keys() - defaults(estimator).keys():
        raise FORMAT.damaged(path, f"{saved.kind} has no parameter {min(unknown)[:40]!r}")
    if missing := _FITTERS[estimator].reported - saved.report.keys():
        raise FORMAT.damaged(path, f"it has no {min(missing)}")
    chosen = {name: value for name, value in saved.parameters.items() if name in saved.chosen}
    model = with_tuning(estimator().set_params(**chosen), saved.parameters, saved.tuning)
    if isinstance(path, str | os.PathLike):
        model._opened = Predecessor(Path(path).resolve(), stamp, saved.parameters)
    report = {name: saved.report[name] for name in _FITTERS[estimator].reported}
    model._hold(saved._replace(report=report))
    return model
