"""CPU kernels, written with numba or routed to oneDNN."""
