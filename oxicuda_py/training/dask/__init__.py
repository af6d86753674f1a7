"""Fitting on a Dask cluster: `workers` hands out jobs, and `runner` says what they are."""
