"""The shortcut for the usual request gives what the long way does."""

from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import oxicuda_py as ox
from oxicuda_py.data import ids
from oxicuda_py.serving import item_model
from tests.handmade import model_with, random_sparse

N_ITEMS = 30
SCORING = {
    "fade": st.sampled_from([None, 0, 0.7]),
    "popularity_blend": st.sampled_from([0, 0, 3]),
    "rarity_shift": st.sampled_from([0, 0.3]),
    "repeat_weight": st.sampled_from([0, 0.5]),
    "repeats": st.booleans(),
    "fill_popular": st.booleans(),
}


def small_model(names, values=(1,), dense=False, **parameters):
    data = ox.Interactions(random_sparse((40, N_ITEMS), 0.2, 1), item_ids=names)
    weights = random_sparse((N_ITEMS, N_ITEMS), 0.1, 0, values)
    return model_with(weights, dense=dense, data=data, **parameters)


def contents(result):
    arrays = result.indices.dtype, result.indices.tolist(), result.scores.tobytes()
    return *arrays, result.user_ids, result.n_weak_users, result.n_unknown_items


@settings(max_examples=400, derandomize=True, deadline=None)
@given(st.sampled_from([str, int]), st.fixed_dictionaries(SCORING), st.data())
def test_the_shortcut_gives_the_same_bits(spell, parameters, data):
    names = [spell(100 - 3 * item) for item in range(N_ITEMS)]
    values = data.draw(st.sampled_from([(1,), (0.1, 0.7), (-0.3, 0.9)]))
    model = small_model(names, values, data.draw(st.booleans()), **parameters)
    some = st.lists(st.sampled_from(names), min_size=1, max_size=15)
    request = {
        "items": data.draw(st.lists(st.sampled_from(names), min_size=1, max_size=8, unique=True)),
        "k": data.draw(st.sampled_from([1, 3, 8, 40])),
        "candidates": data.draw(st.none() | some),
        "exclude": data.draw(st.none() | some),
    }
    with mock.patch.object(item_model, "usual_list", return_value=None):
        expected = model.recommend(**request)
    assert contents(model.recommend(**request)) == contents(expected)


@pytest.mark.parametrize("spell", [str, int])
def test_the_usual_request_takes_the_shortcut(spell):
    names = list(map(spell, range(N_ITEMS)))
    model = small_model(names, fade=0.5)
    with mock.patch.object(item_model, "requested_histories", side_effect=AssertionError):
        result = model.recommend(items=names[:1], candidates=names[:20], exclude=names[5:7])
    assert len(result.items) == 10 and result.n_weak_users == 1


@settings(max_examples=300, derandomize=True, deadline=None)
@given(st.sampled_from(["ab", "ab\0\1é"]), st.data())
def test_many_ids_are_found_only_if_all_are_known(letters, data):
    one_id = st.text(letters, max_size=3) | st.text(letters, min_size=7, max_size=10)
    catalogue = data.draw(st.lists(one_id, min_size=1, max_size=20, unique=True))
    longer = st.sampled_from(catalogue).flatmap(lambda text: one_id.map(text.__add__))
    wanted = data.draw(st.lists(st.sampled_from(catalogue), min_size=1, max_size=4))
    wanted += data.draw(st.lists(one_id | longer, max_size=1))
    with mock.patch.object(ids, "_MANY_IDS", 0):
        found = ids.IdIndex(catalogue).find_known(wanted)
    if set(wanted) <= set(catalogue):
        np.testing.assert_array_equal(found, list(map(catalogue.index, wanted)))
    else:
        assert found is None
