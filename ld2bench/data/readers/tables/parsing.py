"""Parsing of a column as numbers, booleans or dates. A column that partly parses is rejected."""

import warnings
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pandas.tseries.api import guess_datetime_format

from ld2bench.data.description import TableFormat
from ld2bench.data.encoding import NumberFormat
from ld2bench.data.readers.tables.files import TableColumn, to_mask
from ld2bench.errors import InputError

MISSING_TOKENS = ("", "na", "n/a", "nan", "null", "#n/a", "<na>")
# The additional tokens are valid categories and class names, but mean missing anywhere else.
_EXTENDED_MISSING_TOKENS = (*MISSING_TOKENS, "none", "nat", "-", "?")
_TRUE_TOKENS = ("true", "yes", "t", "y")
_FALSE_TOKENS = ("false", "no", "f", "n")

# POINT and THOUSANDS are replaced with the decimal and the thousands separator.
_NUMBER_TEMPLATE = (
    r"^[+-]?((\d+|[1-9]\d{0,2}([THOUSANDS ']\d{3})+)([POINT]\d*)?|[POINT]\d+)(e[+-]?\d+)?$"
    r"|^[+-]?inf(inity)?$"
)
_UNIT = r"%|(?:us|r|c|a)?\p{Sc}|usd|eur|gbp|chf|jpy|cny|inr|cad|aud"
_POINT_DECIMAL_UNITS = ("$", "us$", "£", "¥", "₹")  # with these, "1,234" is 1234
_NUMBER_LIKE_PATTERN = rf"^([-+−(\s]|{_UNIT})*[\d.,'\s]*\d[.,]?(e[+-]?\d+)?([\s)]|{_UNIT})*$"
_MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_DATE_LIKE_PATTERN = (
    r"^(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/]\d\d?[-/]\d{2,4}|\d\d?\.\d\d?\.\d{4}|\d\d\.\d\d\.\d\d"
    rf"|\d\d?[-. ]+{_MONTH}[-., ]+\d{{2,4}}|{_MONTH}\.? \d\d?,? \d{{4}})([t ,].*)?$"
)
_NUMBER_HINT = ", or list the column under `categorical` or `ignore` in a TOML description"
_DATE_HINT = 'set `date` under [format] in a TOML description, such as "%d/%m/%Y".'


class NumericColumn(NamedTuple):
    values: pa.ChunkedArray  # null or NaN for a missing value
    format: NumberFormat


def normalize_cells(column: TableColumn) -> pa.ChunkedArray:
    """Return the cells as lowercase strings in Unicode NFKC, with null for a missing value."""
    text = pc.utf8_lower(pc.utf8_normalize(column.to_text(), "NFKC"))
    return pc.if_else(pc.is_in(text, pa.array(_EXTENDED_MISSING_TOKENS)), None, text)


def cast_to_numbers(values: pa.ChunkedArray) -> pa.ChunkedArray | None:
    """Cast `values` to int64 if lossless, else to float64. Return None if Arrow cannot."""
    if pa.types.is_temporal(values.type):
        return None
    for dtype in (pa.int64(), pa.float64()):
        try:
            values[:100].cast(dtype)  # a failing cast is slow, so test a prefix first
            return values.cast(dtype, safe=dtype == pa.int64())
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
            if pa.types.is_integer(values.type):
                return values.cast(pa.float64(), safe=False)
    return None


def are_numbers(cells: list[str]) -> bool:
    return cast_to_numbers(pa.chunked_array([cells], pa.string())) is not None


def parse_booleans(text: pa.ChunkedArray) -> pa.ChunkedArray | None:
    """Map normalized `text` to 0 and 1. Return None unless every non-null value is a boolean."""
    text = pc.utf8_rtrim(text, ".")
    if not pc.all(pc.is_in(text.drop_null(), pa.array(_TRUE_TOKENS + _FALSE_TOKENS))).as_py():
        return None
    return pc.if_else(text.is_null(), None, pc.is_in(text, pa.array(_TRUE_TOKENS)).cast(pa.int64()))


def parse_numeric_column(
    column: TableColumn,
    text_format: TableFormat,
    separator: str | None,
    fitted_format: NumberFormat | None = None,
) -> NumericColumn | None:
    """Parse numbers, booleans (as 0 and 1) or dates (as seconds). Return None for other text.

    `separator` is the field separator of the file. `fitted_format`, that of the training data,
    resolves ambiguous cells, and makes cells of another type or unit an error.
    """
    if fitted_format is None:
        return _detect_numbers(column, text_format, separator)
    # Another field separator suggests another locale.
    fitted_decimal = fitted_format.decimal if separator == fitted_format.separator else None
    hints = {
        "date": text_format.date or fitted_format.date,
        "decimal": text_format.decimal or fitted_decimal,
    }
    numbers = None
    with suppress(InputError):
        numbers = _detect_numbers(column, text_format.model_copy(update=hints), separator)
    try:
        numbers = numbers or _detect_numbers(column, text_format, separator)
    except InputError as error:  # the role of a fitted column cannot change
        raise InputError(str(error).replace(_NUMBER_HINT, "")) from None
    if numbers is None or numbers.format.is_date != fitted_format.is_date:
        text = normalize_cells(column)
        pattern = _DATE_LIKE_PATTERN if fitted_format.is_date else _NUMBER_LIKE_PATTERN
        is_other = to_mask(pc.invert(pc.match_substring_regex(text, pattern)))
        noun = "date" if fitted_format.is_date else "number"
        column.reject_cells(
            is_other if is_other.any() else to_mask(text.is_valid()),
            f"is not a {noun}, as this column's cells are in the training data.",
        )
    assert numbers is not None
    if fitted_format.unit and numbers.format.unit not in (None, fitted_format.unit):
        column.reject_cells(
            to_mask(numbers.values.is_valid()),
            f"is not in {fitted_format.unit.upper()}, the unit of the training data.",
        )
    return numbers


def _detect_numbers(
    column: TableColumn, text_format: TableFormat, separator: str | None
) -> NumericColumn | None:
    dtype = column.values.type
    if pa.types.is_timestamp(dtype) or pa.types.is_date(dtype):
        seconds = _to_epoch_seconds(column.values.to_pandas(date_as_object=False))
        return NumericColumn(seconds, NumberFormat(is_date=True))
    if pa.types.is_duration(dtype):
        return NumericColumn(column.values.cast(pa.int64()), NumberFormat(unit=dtype.unit))
    # Semicolon-separated files usually come from locales in which 1.234 means 1234.
    decimal = text_format.decimal
    is_point_decimal = decimal == "." or (decimal is None and separator != ";")
    if is_point_decimal or not pa.types.is_string(dtype):
        numbers = cast_to_numbers(column.values)
        if numbers is not None:
            point = "." if pa.types.is_floating(numbers.type) else decimal
            return NumericColumn(numbers, NumberFormat(decimal=point, separator=separator))
    text = normalize_cells(column)
    if text.null_count == len(text):
        return NumericColumn(pa.chunked_array([pa.nulls(len(text), pa.float64())]), NumberFormat())
    if _matches_majority(text, _DATE_LIKE_PATTERN):
        return _parse_dates(column, text, text_format.date)
    if _matches_majority(text, _NUMBER_LIKE_PATTERN):
        numbers, number_format = _parse_quantities(column, text, decimal, is_point_decimal)
        return NumericColumn(numbers, number_format.model_copy(update={"separator": separator}))
    booleans = parse_booleans(text)
    return None if booleans is None else NumericColumn(booleans, NumberFormat())


def _matches_majority(text: pa.ChunkedArray, pattern: str) -> bool:
    return pc.mean(pc.match_substring_regex(text, pattern)).as_py() >= 0.5


def _parse_quantities(
    column: TableColumn, text: pa.ChunkedArray, decimal: str | None, is_point_decimal: bool
) -> NumericColumn:
    """Parse numbers that may have one currency, or that are all percentages."""
    units = pc.struct_field(pc.extract_regex(text, f"(?P<unit>{_UNIT})"), "unit")
    unit = None
    if units.null_count < len(units):
        counts = pc.value_counts(units.drop_null())
        unit = counts.field("values")[int(counts.field("counts").to_numpy().argmax())].as_py()
        # Beside percentages, 5 may mean 5% or 500%.
        differs = pc.not_equal(units.fill_null("" if unit == "%" else unit), unit)
        column.reject_cells(
            to_mask(pc.and_(differs, pc.match_substring_regex(text, r"[1-9]"))),
            f"is not in {unit.upper()}, the unit of the other cells.",
        )
        text = pc.replace_substring_regex(text, rf"\s*({_UNIT})\s*", "", max_replacements=1)
        if unit in _POINT_DECIMAL_UNITS and is_point_decimal:
            decimal = "."
    text = pc.replace_substring_regex(text, r"^\((.*)\)$|^−(.*)$", r"-\1\2")  # negative numbers
    numbers, point = _parse_numbers(column, text, decimal, is_point_decimal)
    if unit == "%":
        numbers = pc.divide(numbers.cast(pa.float64(), safe=False), 100)
    return NumericColumn(numbers, NumberFormat(decimal=point, unit=unit))


def get_number_pattern(point: str) -> str:
    thousands = "," if point == "." else "."
    return _NUMBER_TEMPLATE.replace("POINT", point).replace("THOUSANDS", thousands)


def _parse_numbers(
    column: TableColumn, text: pa.ChunkedArray, decimal: str | None, is_point_decimal: bool
) -> tuple[pa.ChunkedArray, Any]:
    """Parse with `decimal` or, if None, with both separators, and reject an ambiguous cell.

    Also return the decimal separator, or None if both are possible.
    """
    candidates, failure_masks = {}, []
    for point in decimal or ".,":
        thousands = "," if point == "." else "."
        pattern = get_number_pattern(point)
        failure_mask = to_mask(pc.invert(pc.match_substring_regex(text, pattern)))
        failure_masks.append(failure_mask)
        if not failure_mask.any():
            ungrouped = pc.replace_substring_regex(text, f"[{thousands} ']", "")
            numbers = cast_to_numbers(pc.replace_substring(ungrouped, point, "."))
            assert numbers is not None
            candidates[point] = numbers
    if not candidates:
        column.reject_cells(
            min(failure_masks, key=np.sum),
            f"is not a number in the column's format. Correct it{_NUMBER_HINT}.",
        )
    has_comma = pc.any(pc.match_substring(text, ",")).as_py()
    if len(candidates) == 2 and (has_comma or not is_point_decimal):
        with_point, with_comma = (
            numbers.cast(pa.float64(), safe=False) for numbers in candidates.values()
        )
        column.reject_cells(
            to_mask(pc.not_equal(with_point, with_comma)),
            'may contain a decimal or a thousands separator. Set `decimal` to "." or "," under '
            "[format] in a TOML description.",
        )
    point, numbers = next(iter(candidates.items()))
    return numbers, point if len(candidates) == 1 else None


def _parse_dates(
    column: TableColumn, text: pa.ChunkedArray, date_format: str | None
) -> NumericColumn:
    """Parse with `date_format` or ISO 8601. If None, infer it, and reject an ambiguous cell."""
    cells = pc.utf8_upper(text).to_pandas()
    if date_format:
        formats = [date_format, "ISO8601"]
    else:
        example = cells[to_mask(pc.match_substring_regex(text, _DATE_LIKE_PATTERN))].iloc[0]
        formats = ["ISO8601", *_guess_date_formats(example)]
    candidates, failure_masks = {}, []
    for candidate_format in dict.fromkeys(formats):
        timestamps = pd.to_datetime(cells, format=candidate_format, errors="coerce", utc=True)
        failure_mask = (timestamps.isna() & cells.notna()).to_numpy()
        failure_masks.append(failure_mask)
        if not failure_mask.any():
            candidates[candidate_format] = timestamps
    column.reject_cells(
        min(failure_masks, key=np.sum),
        f"is not a date in the column's format. Correct it, or {_DATE_HINT}",
    )
    first, *others = candidates.values()
    if others and not date_format:
        differs = ((first != others[-1]) & cells.notna()).to_numpy()
        column.reject_cells(differs, f"may have the day or the month first: {_DATE_HINT}")
    elif not date_format:
        (date_format,) = candidates
    return NumericColumn(_to_epoch_seconds(first), NumberFormat(is_date=True, date=date_format))


def _guess_date_formats(example: str) -> list[str]:
    """Return the month-first and, unless `example` starts with a year, the day-first format."""
    day_first_values = [False] if example[:4].isdigit() else [False, True]
    with warnings.catch_warnings(action="ignore"):  # pandas warns if it overrides `dayfirst`
        formats = [
            guess_datetime_format(example.title(), dayfirst=day_first)
            for day_first in day_first_values
        ]
    return [date_format for date_format in formats if date_format]


def _to_epoch_seconds(timestamps: pd.Series) -> pa.ChunkedArray:
    if timestamps.dt.tz:
        timestamps = timestamps.dt.tz_convert(None)
    seconds = (timestamps.to_numpy() - np.datetime64(0, "s")) / np.timedelta64(1, "s")
    return pa.chunked_array([seconds])
