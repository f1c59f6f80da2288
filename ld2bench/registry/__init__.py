"""Locate models and capture their source, without running it or importing torch."""
