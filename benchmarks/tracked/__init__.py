"""Benchmarks that asv tracks across commits."""
