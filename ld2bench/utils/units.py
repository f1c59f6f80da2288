"""Parsing and formatting of durations and byte sizes."""

import re

from ld2bench.errors import InputError

_SECONDS_PER_UNIT = {"d": 86_400, "h": 3600, "m": 60, "s": 1, "": 1}
_BYTES_PER_UNIT = {"": 1, "k": 1 << 10, "m": 1 << 20, "g": 1 << 30, "t": 1 << 40}
_NUMBER_PATTERN = r"(\d{1,15}(?:\.\d*)?|\.\d+)\s*"
_TIME_UNIT_PATTERN = r"(days?|hours?|hrs?|minutes?|mins?|seconds?|secs?|[dhms])"


def parse_duration(value: str | float) -> float:
    """Convert a timeout such as "12h", "1h30m", "90 seconds" or 90 to seconds."""
    text = str(value).strip().lower()
    if re.fullmatch(rf"({_NUMBER_PATTERN}{_TIME_UNIT_PATTERN}\s*)+|{_NUMBER_PATTERN}", text):
        terms = re.findall(rf"{_NUMBER_PATTERN}{_TIME_UNIT_PATTERN}?", text)
        if seconds := sum(float(number) * _SECONDS_PER_UNIT[unit[:1]] for number, unit in terms):
            return seconds
    raise InputError(f"timeout must be a positive duration such as 12h, 30m or 90s; got {value!r}.")


def parse_bytes(value: str | int, parameter: str = "max_ram") -> int:
    """Convert a RAM limit such as "16G", "500MB" or "1.5GiB" to bytes. Units are powers of 1024."""
    match = re.fullmatch(rf"{_NUMBER_PATTERN}([kmgt]?)(i|i?b)?", str(value).strip().lower())
    byte_count = int(float(match[1]) * _BYTES_PER_UNIT[match[2]]) if match else 0
    if byte_count < 1 << 20:
        raise InputError(
            f"{parameter} must be a size of at least 1 MiB, such as 16G or 800M; got {value!r}."
        )
    return byte_count


def format_bytes(byte_count: float) -> str:
    if byte_count >= 2**30:
        return f"{byte_count / 2**30:,.1f} GiB"
    return f"{byte_count / 2**20:.0f} MiB"


def format_duration(seconds: float) -> str:
    if seconds < 60:
        return f"{seconds:.1f}s"
    total_minutes, seconds = divmod(round(seconds), 60)
    hours, minutes = divmod(total_minutes, 60)
    return f"{hours}h{minutes:02}m" if hours else f"{minutes}m{seconds:02}s"
