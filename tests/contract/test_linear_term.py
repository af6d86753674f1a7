"""SLIM for a given linear term, held to the float64 conditions of optimality."""

import pytest

from oxicuda_py.parameters import SlimParameters
from oxicuda_py.training.trainer import Trainer
from tests.cuda.cases import interactions
from tests.slim_checks import assert_solves, random_term, scrambled

X = scrambled(interactions("fractions", 50, 33))


@pytest.mark.parametrize("normalization", [0, 0.5])
def test_a_given_term_is_solved(normalization):
    weighting = {"user_normalization": normalization, "item_normalization": normalization}
    parameters, term = SlimParameters(lambda_l1=0.3, backend="numpy", **weighting), random_term(X)
    fit = Trainer(X, parameters).fit(parameters, linear_term=term)
    assert fit.converged.all()
    assert_solves(fit.weights, X, parameters, term)
    with pytest.raises(AssertionError):
        assert_solves(fit.weights, X, parameters)
