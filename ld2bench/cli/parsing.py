"""Parsers of the flags that take KEY=VALUE."""

import tomllib
from collections.abc import Iterator, Sequence
from typing import Any

from ld2bench.errors import InputError


def parse_assignments(assignments: Sequence[str] | None) -> dict[str, Any]:
    """Parse `--set`. A VALUE that is not valid TOML is taken as a string."""
    pairs = _iter_pairs(assignments, "--set", "KEY=VALUE or MODEL.KEY=VALUE")
    return {key: _parse_value(text) for key, text in pairs}


def parse_variants(variants: Sequence[str] | None) -> dict[str, str]:
    """Parse `--variant` to the model of each variant, by name."""
    models: dict[str, str] = {}
    for name, model in _iter_pairs(variants, "--variant", "NAME=MODEL"):
        if models.setdefault(name, model) != model:
            raise InputError(f"--variant {name} must name one model; got {models[name]}, {model}.")
    return models


def parse_sweeps(sweeps: Sequence[str] | None) -> dict[str, list]:
    """Parse `--sweep`. A repeated key adds values, and a value may be a TOML array."""
    axes: dict[str, list] = {}
    for key, text in _iter_pairs(sweeps, "--sweep", "MODEL.KEY=V1,V2,..."):
        values = _parse_value(f"[{text}]")
        if isinstance(values, str):
            values = [_parse_value(item.strip()) for item in text.split(",") if item.strip()]
        axes.setdefault(key, []).extend(values)
    return axes


def _iter_pairs(
    arguments: Sequence[str] | None, flag: str, syntax: str
) -> Iterator[tuple[str, str]]:
    for argument in arguments or []:
        key, _, text = map(str.strip, argument.partition("="))
        if not (key and text):
            raise InputError(f"{flag} must be {syntax}; got {argument!r}.")
        yield key, text


def _parse_value(text: str) -> Any:
    try:
        return tomllib.loads(f"value = {text}")["value"]
    except ValueError:
        return text
