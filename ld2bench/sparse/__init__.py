"""Sparse matrices with autograd, and the graph algorithms that precomputation uses."""
