"""Conversion of stored records from earlier formats. Files are converted on reading only."""

from collections.abc import Callable
from typing import Any

from ld2bench.records.schema import FORMAT_VERSION

RecordFields = dict[str, Any]


def _migrate_format_1(fields: RecordFields) -> RecordFields:
    # The default, an empty mapping, would state that the result depends on no file.
    return fields | {"dependencies": None}


def _migrate_format_2(fields: RecordFields) -> RecordFields:
    # Every field that format 3 adds defaults to None, which means that it was not measured.
    return fields


# By the format that a step reads. A step omits the new fields whose defaults are correct.
_MIGRATIONS: dict[int, Callable[[RecordFields], RecordFields]] = {
    1: _migrate_format_1,
    2: _migrate_format_2,
}


def migrate_record(fields: RecordFields) -> RecordFields:
    """Return the parsed JSON of a record in the current format. Raise KeyError if it has none."""
    for version in range(fields["format"], FORMAT_VERSION):
        fields = _MIGRATIONS[version](fields) | {"format": version + 1}
    return fields
