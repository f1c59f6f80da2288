"""The plots of a report. These are the only reporting modules that import matplotlib."""
