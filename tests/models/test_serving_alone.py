"""A model as a server holds it: with NumPy alone, and under requests from other threads."""

import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from pathlib import Path

import numpy as np
import pytest

import oxicuda_py as ox
from tests.logs import DAY, catalogue, shop, steps_of

LOG = shop()
HISTORY = steps_of(LOG)[0]
REQUESTS = [
    {},
    {"allow_seen": False, "exclude": [1, 2], "min_score": 0.05, "no_signal": "popular"},
    {"candidates": list(range(0, 88, 3)), "no_signal": "drop"},
    {"active_within": "9d", "available": "in_stock", "max_per": ["category", 2]},
]
SERVER = """
import importlib.util, io, json, sys
import oxicuda_py as ox

assert not any(map(importlib.util.find_spec, ["scipy", "numba", "pandas", "psutil"]))
path, history, requests = json.loads(sys.argv[1])
model = ox.ItemModel.load(path)
ox.ItemModel.load(io.BytesIO(open(path, "rb").read()))
lists = [model.recommend(items=history, k=10, **request) for request in requests]
tables = model.explain(items=history, item=3), model.similar_items(3)
tables = [{name: column.tolist() for name, column in table.items()} for table in tables]
print(json.dumps([[[each.items, each.names, each.scores.tolist()] for each in lists], tables]))
"""


@pytest.mark.parametrize("kind", [ox.SLIM, ox.EASE])
def test_numpy_alone_serves_the_bits_of_a_batch(kind, tmp_path):
    scoring = {"half_life": 9, "popularity_blend": 1, "rarity_shift": 0.1, "fill_popular": True}
    model = kind(fade=0.5, repeats=True, repeat_weight=0.2, **scoring)
    # With its long notes, the file is large enough for a check of the free memory.
    model.fit(LOG, item_features=catalogue().assign(notes="x" * 20_000)).save(tmp_path / "m.npz")
    (site := tmp_path / "site").mkdir()
    for package in (Path(ox.__file__).parent, *Path(np.__file__).parents[1].glob("numpy*")):
        (site / package.name).symlink_to(package)
    given = json.dumps([str(tmp_path / "m.npz"), HISTORY, REQUESTS])
    command = [sys.executable, "-S", "-E", "-c", SERVER, given]
    done = subprocess.run(command, cwd=site, capture_output=True, text=True)
    assert done.returncode == 0 and not done.stderr, done.stderr
    lists, tables = json.loads(done.stdout)
    for (items, names, scores), request in zip(lists, REQUESTS, strict=True):
        batch = model.recommend(LOG, 10, users=[0, 1], **request)
        assert items and [items, names] == [batch.items[0], batch.names[0]]
        assert scores == batch.scores[0, : len(items)].tolist()
    for table, frame in zip(
        tables, (model.explain(LOG, 3, user=0), model.similar_items(3)), strict=True
    ):
        assert table == frame.astype(object).where(frame.notna(), None).to_dict("list")


def update(model):
    model.update(LOG[:50].assign(timestamp=LOG["timestamp"].max() + DAY))


def set_params(model):
    model.set_params(fade=1, rarity_shift=0.3, popularity_blend=5)


def answer(model):
    return tuple(model.recommend(items=HISTORY, k=5).scores.tolist())


def interrupted(first, second, at):
    """Run `second` in another thread just before the nth line of our code that `first` runs."""
    lines, results = count(), []

    def trace(frame, event, _):
        if frame.f_globals["__name__"] != "oxicuda_py.models.recommender":
            return None
        if event == "line" and next(lines) == at:
            with ThreadPoolExecutor(1) as pool:
                results.append(pool.submit(second).result())
        return trace

    previous = sys.gettrace()
    sys.settrace(trace)
    try:
        return [first(), *results]
    finally:
        sys.settrace(previous)


@pytest.mark.parametrize("change", [update, set_params])
@pytest.mark.parametrize("request_is_first", [True, False])
def test_a_request_during_a_change_gets_the_old_model_or_the_new(
    change, request_is_first, tmp_path
):
    (model := ox.SLIM(half_life=2, popularity_blend=1).fit(LOG)).save(tmp_path / "m.npz")
    old, _, new = answer(model), change(model), answer(model)
    answers = set()
    for line in count():
        model = ox.load(tmp_path / "m.npz")
        steps = [lambda model=model: answer(model), lambda model=model: change(model)]
        results = interrupted(*(steps if request_is_first else steps[::-1]), line)
        if len(results) == 1:
            break
        answers |= set(results) - {None}
        assert answer(model) == new
    assert old in answers and answers <= {old, new} and old != new
