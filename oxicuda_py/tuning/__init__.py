"""The search for the parameters of a model, its ranges and its plot."""
