"""The stages of a search: which parameters are settled when, and on what kind of trial."""

from collections.abc import Mapping, Sequence

from oxicuda_py.errors import InsufficientMemory
from oxicuda_py.parameters import Declaration, Need, Stage
from oxicuda_py.tuning.ranges import Axis
from oxicuda_py.tuning.search import Climb, Point, moved_to
from oxicuda_py.tuning.trials import Trials

# Of the exact fit's validation score, the share that `row_neighbors` may give up.
MOST_LOSS = 0.005


def climb_in_stages(
    trials: Trials, axes: Sequence[Axis], declared: Mapping[str, Declaration]
) -> Point:
    """First what matters most, then the fit, and then all that needs none, on the best W."""
    places = {axis.name: n for n, axis in enumerate(axes)}
    neighbors = places.get("row_neighbors")
    if neighbors is not None and axes[neighbors].exhaustive:
        neighbors = None

    def dimensions(stages: Sequence[Stage], needs: Sequence[Need | None]) -> list[int]:
        wanted = (declared[name] for name in places)
        return [n for n, d in enumerate(wanted) if d.stage in stages and d.needs in needs]

    of_fit = (Stage.PROBLEM, Stage.WEIGHTS)
    is_rough = trials.start_rough_trials()
    climb = Climb(axes, trials.run)
    climb.begin()
    of_time = dimensions([Stage.SCORES], [Need.TIMES])
    timeless = climb.best
    for n in of_time:
        timeless = moved_to(
            timeless, n, axes[n].values.index(None) if None in axes[n].values else 0
        )
    climb.visit(timeless)
    scoring, fade = (
        dimensions([Stage.SCORES], [Need.REPEATS]),
        dimensions([Stage.SCORES], [Need.ORDER]),
    )
    if scoring and fade:  # A fade of 0 counts repeats, and owes nothing to their order.
        climb.visit(moved_to(climb.best, fade[0], 1 % len(axes[fade[0]].values)))
    climb.along(scoring)
    scoring += of_time + _adopted(climb, trials, axes, fade)
    climb.along(scoring)
    if order := dimensions(of_fit, [Need.ORDER]):
        # The order term is smaller than G, so the λ₁ that a search starts at would smother it.
        climb.along([n for n, axis in enumerate(axes) if declared[axis.name].is_penalty][::-1])
        order = _adopted(climb, trials, axes, order, places.get("lambda_l1"))
    fitted = [n for n in dimensions(of_fit, [None, Need.MANY_ITEMS]) if n != neighbors]
    likeliest = climb.across(fitted)
    if order:
        climb.along(order)
        likeliest = [climb.best]
    scoring = sorted(scoring + dimensions([Stage.SCORES], [None]))
    if is_rough:
        climb.along(scoring)
        trials.stop_rough_trials()
        settled = [
            tuple(p[n] if n in fitted else at for n, at in enumerate(climb.best)) for p in likeliest
        ]
        climb = _best_in_whole(trials, axes, settled, climb.best)
    finish = _adopted(climb, trials, axes, dimensions([Stage.FINISH], [Need.ORDER]))
    finish += dimensions([Stage.FINISH], [need for need in (None, *Need) if need is not Need.ORDER])
    if finish or not is_rough:
        climb.along(finish + scoring)
    return climb.best if neighbors is None else _fewest(trials, axes, climb.best, neighbors)


def _adopted(
    climb: Climb,
    trials: Trials,
    axes: Sequence[Axis],
    dimensions: list[int],
    lowered: int | None = None,
) -> list[int]:
    """The axes, if leaving neutral for their likeliest values gains beyond noise, or else none.

    Rows in an order that means nothing gain a little by chance. `lowered` goes down with them.
    """
    neutral = point = climb.best
    for dimension in dimensions:
        point = moved_to(point, dimension, axes[dimension].likeliest or point[dimension])
    if point == neutral:
        return dimensions
    if lowered is not None:
        point = moved_to(point, lowered, max(point[lowered] - 2, 0))
    climb.visit(point)
    if climb.best == neutral and lowered is None:
        climb.visit(tuple((a + b) // 2 for a, b in zip(neutral, point, strict=True)))
    if trials.beats(climb.best, neutral):
        return dimensions
    climb.restart(neutral)
    return []


def _best_in_whole(
    trials: Trials, axes: Sequence[Axis], likeliest: list[Point], best: Point
) -> Climb:
    """The better of the best by the surface and by its own score, or the next that fits memory."""
    n_finalists, climb = len({likeliest[0], best}), Climb(axes, trials.run)
    for point in (likeliest[0], best, *likeliest[1:]):
        climb.visit(point)
        if len(trials.scores) == n_finalists:
            break
    if not trials.scores:
        raise InsufficientMemory(f"No setting could be fitted in whole: {trials.failures[0]}")
    return climb


def _fewest(trials: Trials, axes: Sequence[Axis], best: Point, dimension: int) -> Point:
    """With as few neighbors as come close to the exact fit, which is the last of the axis."""
    positions = range(best[dimension], len(axes[dimension].values))
    *limited, exact = (moved_to(best, dimension, position) for position in positions)
    enough = (1 - MOST_LOSS) * trials.run(exact)
    return next((point for point in limited if trials.run(point) >= enough), exact)
