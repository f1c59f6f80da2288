"""Tables and plots from stored results. This package imports no torch, numba or model."""
