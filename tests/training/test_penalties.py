"""Penalties that are not given come from the data."""

import pytest
from numpy.testing import assert_allclose

import oxicuda_py as ox
from oxicuda_py.data.synthetic import catalogue
from tests.cuda.cases import interactions

X = interactions("ratings", 80, 20, 0.3)
each_kind = pytest.mark.parametrize("kind", [ox.SLIM, ox.EASE])


@each_kind
@pytest.mark.parametrize("unit", [1e-3, 100])
def test_the_unit_of_the_ratings_changes_no_weight(kind, unit):
    plain, scaled = kind().fit(X), kind().fit(unit * X)
    assert scaled.lambda_l2_ == pytest.approx(unit**2 * plain.lambda_l2_)
    assert abs(scaled.weights_ - plain.weights_).max() < 1e-4


@each_kind
def test_they_are_reported_and_saved_and_a_refit_derives_them_anew(kind, tmp_path):
    model = kind().fit(X[:40])
    assert model.choices_.about("lambda_l2") == f"{model.lambda_l2_:g}, from the data"
    model.save(tmp_path / "model.npz")
    loaded = ox.load(tmp_path / "model.npz")
    assert (loaded.lambda_l2, loaded.lambda_l2_) == (None, model.lambda_l2_)
    assert ox.refit(loaded, X).lambda_l2_ == kind().fit(X).lambda_l2_ > model.lambda_l2_


def test_one_that_is_given_holds_beside_one_that_is_not():
    model, derived = ox.SLIM(lambda_l1=0).fit(X), ox.SLIM().fit(X)
    assert (model.lambda_l1_, model.lambda_l2_) == (0, derived.lambda_l2_)
    assert model.choices_.about("lambda_l1") is None
    stated = ox.SLIM(lambda_l1=derived.lambda_l1_, lambda_l2=derived.lambda_l2_).fit(X)
    assert_allclose(stated.weights_.toarray(), derived.weights_.toarray(), rtol=0)


@each_kind
def test_they_rank_far_better_than_a_weak_penalty(kind):
    train, test = ox.split(catalogue(1000))
    ours, weak = (ox.evaluate(each.fit(train), train, test) for each in (kind(), kind(lambda_l2=1)))
    assert ours["ndcg"] > 1.5 * weak["ndcg"]
