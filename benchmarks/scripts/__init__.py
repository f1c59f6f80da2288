"""Standalone benchmark and stress-test scripts."""
