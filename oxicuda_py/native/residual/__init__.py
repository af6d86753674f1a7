"""The `residual` solver: sweeps that keep Xw, and need no G."""
