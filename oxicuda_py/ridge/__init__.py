"""Ridge regression with cross-validation at the cost of one factorisation per fold."""
