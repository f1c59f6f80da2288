"""Saved models: their stored format, and their restoration for another graph."""
