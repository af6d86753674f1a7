"""Opening a saved model."""

from importlib import import_module

from oxicuda_py.errors import InvalidModelFile
from oxicuda_py.host.archive import File, name_of
from oxicuda_py.models.recommender import Recommender
from oxicuda_py.models.storage import read_model

_MODULES = {"SLIM": "oxicuda_py.models.slim", "EASE": "oxicuda_py.models.ease"}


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
    saved = read_model(path)
    if saved.name not in _MODULES:
        raise InvalidModelFile(
            f"{name_of(path)} holds a model of the kind {saved.name[:40]!r}, which this release "
            "does not have. Upgrade oxicuda_py."
        )
    model_class = getattr(import_module(_MODULES[saved.name]), saved.name)
    return model_class._restored(saved, path)
