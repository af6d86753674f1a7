"""A SLIM fit above the backends: the plan, batches, checkpoints and Dask."""
