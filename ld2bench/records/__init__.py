"""The stored result format."""

from ld2bench.records.schema import (
    FORMAT_VERSION,
    PROTOCOL_VERSION,
    DatasetInfo,
    Environment,
    Failure,
    FrozenModel,
    History,
    Measures,
    Metric,
    Mode,
    Precision,
    Protocol,
    Record,
    Status,
    Task,
    Trial,
)

__all__ = [
    "FORMAT_VERSION",
    "PROTOCOL_VERSION",
    "DatasetInfo",
    "Environment",
    "Failure",
    "FrozenModel",
    "History",
    "Measures",
    "Metric",
    "Mode",
    "Precision",
    "Protocol",
    "Record",
    "Status",
    "Task",
    "Trial",
]
