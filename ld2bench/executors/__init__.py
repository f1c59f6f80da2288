"""Executors, which run trials in supervised processes on this host or on a Dask cluster."""
