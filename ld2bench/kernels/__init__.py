"""Device-specific implementations of sparse and dense operations."""
