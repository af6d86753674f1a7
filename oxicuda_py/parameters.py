"""The parameters of the models, each declared once.

From its declaration a parameter is validated, saved, made part of a checkpoint's identity, offered
as a flag and searched by `tune`. A new one has a default that changes nothing, which is also the
value that older files get. This module loads no numerical library, since `--help` reads it.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, fields
from datetime import timedelta
from enum import Enum, auto
from functools import partial
from typing import Any, NamedTuple, TypeVar

from oxicuda_py import checks

MAX_FADE = 32
MAX_WINDOW = 1000
BACKENDS = ("auto", "cuda", "cpu", "numpy")

Group = TypeVar("Group", bound="MachineParameters")


class Stage(Enum):
    """The first thing that a parameter changes. All that follows must be done again."""

    PROBLEM = auto()  # X, as the solver holds it
    WEIGHTS = auto()
    FINISH = auto()  # the solved weights, with no new solve
    SCORES = auto()  # of a fitted model
    SPEED = auto()  # and not the answer
    MACHINE = auto()  # likewise, and it does not carry over to another machine


class Need(Enum):
    TIMES = auto()  # which follow all that is fitted on
    ORDER = auto()  # in which each user's held-out events follow their others
    REPEATS = auto()  # that may be recommended
    MANY_ITEMS = auto()  # so that solving for fewer weights saves time
    KINDS = auto()  # of event, with a target among them
    FEATURES = auto()  # of the items


class Declaration(NamedTuple):
    check: Callable[[str, Any], Any]  # from the name and a value to the value that is used
    stage: Stage
    help: str
    flag: str | None = None  # if not the name itself
    choices: tuple[str, ...] = ()
    # The values that `tune` searches. Empty if it derives them from the data, and None for none.
    search: tuple[float | None, ...] | None = None
    is_penalty: bool = False  # searched even if the model has it set
    needs: Need | None = None  # It is searched only where the validation data has this.


def declare(default: Any, *declaration: Any, **details: Any) -> Any:
    return field(default=default, metadata={Declaration: Declaration(*declaration, **details)})


def _choice(choices: tuple[str, ...], stage: Stage, help: str) -> Any:
    return declare(choices[0], partial(checks.one_of, choices=choices), stage, help, None, choices)


def _zero_by_default(low: float, high: float, stage: Stage, help: str, **details: Any) -> Any:
    check = partial(checks.number_within, low=low, high=high)
    return declare(0.0, check, stage, help, **details)


def _penalty(flag: str, help: str, *, may_be_zero: bool) -> Any:
    def check(name: str, value: Any) -> float | None:
        return None if value is None else checks.penalty(name, value, may_be_zero=may_be_zero)

    help = f"{help} Default: from the data."
    return declare(None, check, Stage.WEIGHTS, help, flag, search=(), is_penalty=True)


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
class ScoringParameters(MachineParameters):
    """They act on a fitted model, so `set_params` changes them with no new fit."""

    rarity_shift: float = _zero_by_default(
        -1,
        1,
        Stage.SCORES,
        "Above 0 favours rare items, and below 0 popular ones.",
        search=tuple(step / 20 for step in range(-10, 11)),
    )
    half_life: float | str | timedelta | None = declare(
        None,
        checks.days,
        Stage.SCORES,
        "Lift what is trending: an event counts half after this many days, or such as 36h.",
        search=(),
        needs=Need.TIMES,
    )
    popularity_blend: float = _zero_by_default(
        0,
        1e30,
        Stage.SCORES,
        "Add this times an item's share of recent events to its score; more for a long history.",
        search=(),
        needs=Need.TIMES,
    )
    fade: float | None = declare(
        None,
        partial(checks.optional_number_within, low=0, high=MAX_FADE),
        Stage.SCORES,
        "An event n steps before a user's latest counts (1 + n)^-fade, and repeats add up.",
        search=(None, 0, 0.25, 0.5, 0.75, 1, 1.25, 1.5, 2, 3, 5),
        needs=Need.ORDER,
    )
    repeats: bool = declare(
        False,
        checks.flag,
        Stage.SCORES,
        "List a user's own items too. Default: tune decides.",
    )
    repeat_weight: float = _zero_by_default(
        0,
        1e30,
        Stage.SCORES,
        "What an item in a history adds to its own score.",
        search=(0, 0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.5, 1, 2, 5, 20),
        needs=Need.REPEATS,
    )
    kind_weights: dict[str, float] | None = declare(
        None,
        checks.by_kind,
        Stage.SCORES,
        "What each kind of event counts towards other items. Default: 1.",
        needs=Need.KINDS,
    )
    own_weights: dict[str, float] | None = declare(
        None,
        checks.by_kind,
        Stage.SCORES,
        "What each kind adds to its own item's score. Default: by how often it converts.",
        needs=Need.KINDS,
    )
    fill_popular: bool = declare(
        True, checks.flag, Stage.SCORES, "Rank the items that score 0 by their popularity."
    )


@dataclass(kw_only=True, eq=False, repr=False)
class SharedParameters(ScoringParameters):
    together: bool = declare(
        False, checks.flag, Stage.PROBLEM, "Fit on baskets, to predict what is bought together."
    )
    user_normalization: float = _zero_by_default(
        0, 2, Stage.PROBLEM, "β: makes heavy users count less.", search=(0, 0.25, 0.5, 0.75, 1)
    )
    item_normalization: float = _zero_by_default(
        0, 2, Stage.PROBLEM, "γ: penalises popular items more.", search=(0, 0.25, 0.5, 0.75, 1)
    )
    feature_weight: float = declare(
        0.3,
        partial(checks.number_within, low=0, high=1e6),
        Stage.FINISH,
        "With a table of items, what their features count. Default: 0.3.",
        search=(0.03, 0.1, 0.2, 0.3, 0.5, 1, 3),  # At 0, new items would have no weights.
        needs=Need.FEATURES,
    )
    row_top_k: int | None = declare(
        None,
        checks.optional_whole_number,
        Stage.WEIGHTS,
        "Keep each history item's strongest weights. 100 makes a small model and loses little.",
    )
    top_k: int | None = declare(
        None,
        checks.optional_whole_number,
        Stage.WEIGHTS,
        "Keep the largest weights into each item. It loses more than --row-top-k.",
    )


@dataclass(kw_only=True, eq=False, repr=False)
class SlimParameters(SharedParameters):
    lambda_l1: float = _penalty("--l1", "λ₁, for SLIM.", may_be_zero=True)
    lambda_l2: float = _penalty("--l2", "λ₂.", may_be_zero=False)
    order_window: int | None = declare(
        None,
        partial(checks.optional_whole_number, maximum=MAX_WINDOW),
        Stage.WEIGHTS,
        "SLIM: fit to what followed what, within this many steps.",
        search=(None, 1, 2, 5, 10, 20, 50),
        needs=Need.ORDER,
    )
    reverse_weight: float = declare(
        0.3,
        partial(checks.number_within, low=0, high=1),
        Stage.WEIGHTS,
        "SLIM: with a window, what a pair in the reverse order counts. Default: 0.3.",
        search=(0, 0.15, 0.3, 0.5, 0.7, 1),
        needs=Need.ORDER,
    )
    two_hops: float = _zero_by_default(
        0,
        1e6,
        Stage.FINISH,
        "SLIM: add this times W², to reach the neighbors of neighbors.",
        search=(0, 0.5, 1, 2, 5, 10, 20, 50),
        needs=Need.ORDER,
    )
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
    row_neighbors: int | None = declare(
        None,
        checks.optional_whole_number,
        Stage.WEIGHTS,
        "SLIM: solve for only each history item's strongest pairs. It is faster on sparse data.",
        search=(100, 200, 400, 800, None),
        needs=Need.MANY_ITEMS,
    )
    solver: str = _choice(("auto", "gram", "residual"), Stage.SPEED, "SLIM: the solver.")


@dataclass(kw_only=True, eq=False, repr=False)
class EaseParameters(SharedParameters):
    lambda_l2: float = _penalty("--l2", "λ₂.", may_be_zero=False)


def declarations(group: Any) -> dict[str, Declaration]:
    """By name, for a group of parameters or a model, or the class of either."""
    return {each.name: each.metadata[Declaration] for each in fields(group) if each.metadata}


def defaults(group: Any) -> dict[str, Any]:
    return {each.name: each.default for each in fields(group) if each.metadata}


def values_of(group: Any) -> dict[str, Any]:
    return {name: getattr(group, name) for name in declarations(group)}


def values_at(group: Any, *stages: Stage) -> dict[str, Any]:
    declared = declarations(group).items()
    return {name: getattr(group, name) for name, each in declared if each.stage in stages}


def checked(group: Group) -> Group:
    """The parameters of a group or of a model, as the values that are used."""
    declared = declarations(group).items()
    kind = next(cls for cls in type(group).__mro__ if cls.__module__ == __name__)
    return kind(**{name: each.check(name, getattr(group, name)) for name, each in declared})


def memory_bytes(group: MachineParameters) -> int | None:
    return checks.memory_size("memory_limit", group.memory_limit)
