"""Fast SLIM, EASE and cross-validated ridge regression on NVIDIA GPUs and CPUs."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from oxicuda_py.errors import (
    BackendUnavailable,
    ConvergenceWarning,
    DimensionMismatch,
    InsufficientMemory,
    InvalidConfig,
    InvalidData,
    InvalidLambda,
    InvalidModelFile,
    InvalidNumItems,
    InvalidNumUsers,
    RecsysError,
    RecsysWarning,
    UnknownId,
)

if TYPE_CHECKING:
    from oxicuda_py.backends.reference import soft_threshold
    from oxicuda_py.choices import Choices
    from oxicuda_py.data.interactions import Interactions
    from oxicuda_py.data.rule import ValueRule
    from oxicuda_py.evaluation.evaluate import evaluate
    from oxicuda_py.evaluation.results import Evaluation
    from oxicuda_py.evaluation.splits import split
    from oxicuda_py.io import read_interactions
    from oxicuda_py.io.writing import write_table
    from oxicuda_py.models.ease import EASE
    from oxicuda_py.models.loading import load
    from oxicuda_py.models.recommender import NotFitted, Recommender
    from oxicuda_py.models.refitting import refit
    from oxicuda_py.models.slim import SLIM
    from oxicuda_py.ridge.estimator import Ridge2FoldCV
    from oxicuda_py.serving.item_model import ItemModel
    from oxicuda_py.serving.recommendations import Recommendations
    from oxicuda_py.training.plan import Plan
    from oxicuda_py.tuning.backtest import backtest
    from oxicuda_py.tuning.tune import TuningResult, tune

__version__ = "0.4.0"

__all__ = [
    "EASE",
    "SLIM",
    "BackendUnavailable",
    "Choices",
    "ConvergenceWarning",
    "DimensionMismatch",
    "Evaluation",
    "InsufficientMemory",
    "Interactions",
    "InvalidConfig",
    "InvalidData",
    "InvalidLambda",
    "InvalidModelFile",
    "InvalidNumItems",
    "InvalidNumUsers",
    "ItemModel",
    "NotFitted",
    "Plan",
    "Recommendations",
    "Recommender",
    "RecsysError",
    "RecsysWarning",
    "Ridge2FoldCV",
    "TuningResult",
    "UnknownId",
    "ValueRule",
    "backtest",
    "evaluate",
    "load",
    "read_interactions",
    "refit",
    "soft_threshold",
    "split",
    "tune",
    "write_table",
]

# Imported on first use, so that `oxicuda --help` loads no numerical library.
_HOME_MODULES = {
    "EASE": "models.ease",
    "Evaluation": "evaluation.results",
    "Interactions": "data.interactions",
    "ItemModel": "serving.item_model",
    "NotFitted": "models.recommender",
    "Plan": "training.plan",
    "Recommendations": "serving.recommendations",
    "Recommender": "models.recommender",
    "Ridge2FoldCV": "ridge.estimator",
    "SLIM": "models.slim",
    "TuningResult": "tuning.tune",
    "ValueRule": "data.rule",
    "Choices": "choices",
    "backtest": "tuning.backtest",
    "write_table": "io.writing",
    "evaluate": "evaluation.evaluate",
    "load": "models.loading",
    "read_interactions": "io",
    "refit": "models.refitting",
    "soft_threshold": "backends.reference",
    "split": "evaluation.splits",
    "tune": "tuning.tune",
}


def __getattr__(name: str) -> Any:
    if name not in _HOME_MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOME_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
