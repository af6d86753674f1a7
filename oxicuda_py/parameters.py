"""The parameters of the models, each declared once.

From its declaration a parameter is validated, saved, made part of a checkpoint's identity, offered
as a flag and searched by `tune`. A new one has a default that changes nothing, which is also the
value that older files get. This module loads no numerical library, since `--help` reads it.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, fields, replace
from enum import Enum, auto
from functools import partial
from typing import Any, NamedTuple, TypeVar

from oxicuda_py import checks

BACKENDS = ("auto", "cuda", "cpu", "numpy")

Group = TypeVar("Group", bound="MachineParameters")


class Stage(Enum):
    """The first thing that a parameter changes. All that follows must be done again."""

    PROBLEM = auto()  # X, as the solver holds it
    WEIGHTS = auto()
    SCORES = auto()  # of a fitted model
    SPEED = auto()  # and not the answer
    MACHINE = auto()  # likewise, and it does not carry over to another machine


class Declaration(NamedTuple):
    check: Callable[[str, Any], Any]  # from the name and a value to the value that is used
    stage: Stage
    help: str
    flag: str | None = None  # if not the name itself
    choices: tuple[str, ...] = ()
    # The values that `tune` searches. Empty if it derives them from the data, and None for none.
    search: tuple[float, ...] | None = None


def declare(default: Any, *declaration: Any, **details: Any) -> Any:
    return field(default=default, metadata={Declaration: Declaration(*declaration, **details)})


def _choice(choices: tuple[str, ...], stage: Stage, help: str) -> Any:
    return declare(choices[0], partial(checks.one_of, choices=choices), stage, help, None, choices)


def _lambda_l2(default: float) -> Any:
    check = partial(checks.penalty, may_be_zero=False)
    help = "λ₂. Default: 1 for SLIM, 500 for EASE."
    return declare(default, check, Stage.WEIGHTS, help, "--l2", search=())


@dataclass(kw_only=True, eq=False, repr=False)
class MachineParameters:
    backend: str = _choice(BACKENDS, Stage.MACHINE, "Default: auto, a GPU if one works.")
    device: int | None = declare(
        None, partial(checks.optional_whole_number, minimum=0), Stage.MACHINE, "The GPU's number."
    )
    n_threads: int | None = declare(
        None, checks.thread_count, Stage.MACHINE, "Default: every core.", "--threads"
    )
    memory_limit: int | str | None = declare(
        None, checks.memory_size, Stage.MACHINE, "Such as 6GB. Default: what is free."
    )


@dataclass(kw_only=True, eq=False, repr=False)
class SharedParameters(MachineParameters):
    top_k: int | None = declare(
        None, checks.optional_whole_number, Stage.WEIGHTS, "Keep only each item's largest weights."
    )


@dataclass(kw_only=True, eq=False, repr=False)
class SlimParameters(SharedParameters):
    lambda_l1: float = declare(
        0.01,
        partial(checks.penalty, may_be_zero=True),
        Stage.WEIGHTS,
        "λ₁, for SLIM. Default: 0.01.",
        "--l1",
        search=(),
    )
    lambda_l2: float = _lambda_l2(1.0)
    max_iter: int = declare(
        100, checks.whole_number, Stage.WEIGHTS, "SLIM: sweeps allowed. Default: 100."
    )
    tol: float = declare(
        1e-4, checks.positive_number, Stage.WEIGHTS, "SLIM: the tolerance. Default: 1e-4."
    )
    max_neighbors: int | None = declare(
        None,
        checks.optional_whole_number,
        Stage.WEIGHTS,
        "SLIM: solve each item over only its nearest items.",
    )
    solver: str = _choice(("auto", "gram", "residual"), Stage.SPEED, "SLIM: the solver.")


@dataclass(kw_only=True, eq=False, repr=False)
class EaseParameters(SharedParameters):
    lambda_l2: float = _lambda_l2(500.0)


def declarations(group: Any) -> dict[str, Declaration]:
    """By name, for a group of parameters or a model, or the class of either."""
    return {each.name: each.metadata[Declaration] for each in fields(group) if each.metadata}


def defaults(group: Any) -> dict[str, Any]:
    return {each.name: each.default for each in fields(group) if each.metadata}


def values_at(group: Any, *stages: Stage) -> dict[str, Any]:
    declared = declarations(group).items()
    return {name: getattr(group, name) for name, each in declared if each.stage in stages}


def copy_as(kind: type[Group], model: Any) -> Group:
    """A model's parameters, without the model."""
    return kind(**{name: getattr(model, name) for name in declarations(kind)})


def checked(group: Group) -> Group:
    declared = declarations(group).items()
    return replace(
        group, **{name: each.check(name, getattr(group, name)) for name, each in declared}
    )


def memory_bytes(group: MachineParameters) -> int | None:
    return checks.memory_size("memory_limit", group.memory_limit)
