"""Messages about the tables of settings that do not apply to a run."""

import json
import re
from collections.abc import Iterator, Sequence
from itertools import product

from ld2bench.records import DatasetInfo, Mode
from ld2bench.registry.builtin import MODES, get_builtin_model_paths
from ld2bench.runner.presets import (
    SettingsTable,
    TablePath,
    get_scope_weights,
    iter_tables,
    parse_scope_names,
)

_PROTOCOLS = ("standard", "paper")


def describe_unused_tables(
    tables: SettingsTable,
    model_names: Sequence[str],
    datasets: Sequence[DatasetInfo],
    modes: Sequence[Mode],
) -> list[str]:
    """Return messages that name the tables that do not apply, with the reason.

    Such tables are not errors, because one settings file can serve many runs.
    """
    valid_names = {*model_names, *get_builtin_model_paths()}
    unmatched_paths: list[TablePath] = [(name,) for name in tables if name not in valid_names]
    messages: list[str] = []
    for name in model_names:
        paths = [path for path, _ in iter_tables(tables.get(name, {}))]
        related_paths: set[TablePath] = set()
        for dataset, mode in product(datasets, modes):
            reasons_by_path = dict(_iter_related_tables(paths, dataset, mode))
            related_paths.update(reasons_by_path)
            depth = max(
                (len(path) for path, reasons in reasons_by_path.items() if not reasons), default=0
            )
            # A table for another mode is expected if an equally specific one applies.
            messages += [
                f"The settings in {_format_path((name, *path))} do not apply to {dataset.name} "
                f"({dataset.protocol}, {mode}), because {' and '.join(reasons)}."
                for path, reasons in reasons_by_path.items()
                if reasons and len(path) > depth
            ]
        unmatched_paths += [(name, *path) for path in paths if path not in related_paths]
    if unmatched_paths and datasets:
        table_names = ", ".join(map(_format_path, unmatched_paths))
        messages.append(f"These tables of settings match nothing in this run: {table_names}.")
    return list(dict.fromkeys(messages))


def _iter_related_tables(
    paths: Sequence[TablePath], dataset: DatasetInfo, mode: Mode
) -> Iterator[tuple[TablePath, list[str]]]:
    """Yield each path that names no other dataset, and the reasons why it does not apply."""
    scope_names = get_scope_weights(dataset, mode).keys()
    for path in paths:
        reasons = [
            _explain_mismatch(key, dataset)
            for key in path
            if scope_names.isdisjoint(parse_scope_names(key))
        ]
        if all(reasons):
            yield path, reasons


def _explain_mismatch(key: str, dataset: DatasetInfo) -> str:
    """Return the reason why `key` does not match, or "" if it names another dataset."""
    if key in MODES:
        return f"they are for --mode {key}"
    if key in _PROTOCOLS:
        return f"they are for --protocol {key}"
    if key.rpartition("@")[0] == dataset.name:
        return "they were tuned on other data of that name"
    return ""


def _format_path(path: TablePath) -> str:
    keys = [
        key if re.fullmatch(r"[\w-]+", key, re.ASCII) else json.dumps(key, ensure_ascii=False)
        for key in path
    ]
    return f"[{'.'.join(keys)}]"
