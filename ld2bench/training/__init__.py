"""Precomputation, batching, the training loop and metrics."""
