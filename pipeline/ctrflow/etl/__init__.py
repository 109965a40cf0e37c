"""Fitting the transform and applying it in bulk, on Dask and Arrow."""
