"""Ridge regression with cross-validation at the cost of one factorisation per fold.

`estimator` and `inputs` face the user. Below them `search` runs the folds, `scoring` measures
every alpha, `spectrum` and `refit` factorise, and `samples` holds the rows on the device.
"""

from oxicuda_py.ridge.estimator import Ridge2FoldCV

__all__ = ["Ridge2FoldCV"]
