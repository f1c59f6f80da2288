"""Measurement of time and memory inside the trial process."""
