import pytest

from ld2bench.errors import InputError
from ld2bench.utils.units import format_bytes, format_duration, parse_bytes, parse_duration


@pytest.mark.parametrize(
    "value", ["1.5h", "1h30m", "1H 30Min", "90 minutes", "1 hour 1800 secs", " 5400 ", 5400.0]
)
def test_parse_duration_accepts_common_spellings(value):
    assert parse_duration(value) == 5400


@pytest.mark.parametrize("value", ["1.5G", "1536m", "1.5 GiB", "1.5gb", "1.5Gi", 1536 << 20])
def test_parse_bytes_accepts_common_spellings(value):
    assert parse_bytes(value) == 1536 << 20


@pytest.mark.parametrize(
    ("parse_value", "parameter"), [(parse_bytes, "max_ram"), (parse_duration, "timeout")]
)
@pytest.mark.parametrize("text", ["", "0", "-1", "inf", "nan", "1:30", "5ms", "1,5", "9" * 400])
def test_parser_rejects_invalid_limit(parse_value, parameter, text):
    with pytest.raises(InputError, match=f"{parameter} must be .* such as .*; got '{text}'"):
        parse_value(text)


@pytest.mark.parametrize(
    ("byte_count", "expected"),
    [(800 << 20, "800 MiB"), (1 << 30, "1.0 GiB"), (1 << 40, "1,024.0 GiB")],
)
def test_format_bytes_selects_unit(byte_count, expected):
    assert format_bytes(byte_count) == expected


@pytest.mark.parametrize(
    ("seconds", "expected"), [(1.26, "1.3s"), (65, "1m05s"), (3599.7, "1h00m"), (90_359, "25h05m")]
)
def test_format_duration_selects_units(seconds, expected):
    assert format_duration(seconds) == expected
