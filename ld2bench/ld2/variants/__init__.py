"""Variants of LD² that the studies run."""
