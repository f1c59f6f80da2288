"""Published values, their citations, and the rules for comparing them with measured values."""

import csv
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from string import ascii_lowercase
from typing import Literal

from ld2bench.records import DatasetInfo
from ld2bench.reporting.aggregation import DatasetColumn
from ld2bench.utils.files import read_toml
from ld2bench.utils.iterables import group_by

DATA_DIRECTORY = Path(__file__).parent / "published_data"

Category = Literal["scores", "costs", "datasets", "other"]  # the stem of a CSV file
Entry = Mapping[str, str]  # a row of a CSV file, with its values formatted as published


@cache
def read_entries(category: Category) -> Sequence[Entry]:
    with (DATA_DIRECTORY / f"{category}.csv").open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


@cache
def read_notes() -> Mapping[str, Mapping[str, str]]:
    """Return the descriptions of the entries' "sources" and "flags"."""
    return read_toml(DATA_DIRECTORY / "notes.toml")


@cache
def _group_entries_by_dataset(category: Category) -> Mapping[str, Sequence[Entry]]:
    return group_by(read_entries(category), lambda entry: entry["dataset"])


def find_comparable_entries(category: Category, info: DatasetInfo) -> list[Entry]:
    """Return the entries for a catalog dataset under its protocol.

    Entries of the category "scores" must also match its metric and splits.
    """
    if info.origin != "catalogue":
        return []
    return [
        entry
        for entry in _group_entries_by_dataset(category).get(info.name, ())
        if entry.get("protocol", "paper") == info.protocol
        and (category != "scores" or _has_same_evaluation(entry, info))
    ]


def _has_same_evaluation(entry: Entry, info: DatasetInfo) -> bool:
    metrics = {entry["metric"], info.metric}
    # With one label per node, micro-F1 equals accuracy.
    equivalent = metrics == {"accuracy", "micro_f1"} and info.task != "multilabel"
    same_splits = entry["official_splits"] in ("", str(info.official_splits))
    return (len(metrics) == 1 or equivalent) and same_splits


@dataclass
class Citations:
    """Collects the sources and flags of the entries in one table."""

    labels_by_source: dict[str, dict[str, None]] = field(default_factory=dict)  # ordered sets
    letter_by_flag: dict[str, str] = field(default_factory=dict)

    def cite(self, entry: Entry, dataset: DatasetColumn) -> str:
        """Record the source and flags of `entry`, and return the note letters of its flags."""
        self.labels_by_source.setdefault(entry["source"], {})[dataset.label] = None
        flags = entry["flags"].split()
        for flag in flags:
            self.letter_by_flag.setdefault(flag, ascii_lowercase[len(self.letter_by_flag)])
        return "".join(sorted(self.letter_by_flag[flag] for flag in flags))

    def format_notes(self) -> list[str]:
        """Return one note that names the sources, then one note per flag."""
        descriptions = read_notes()
        sources = []
        for source, labels in self.labels_by_source.items():
            scope = f" for {', '.join(labels)}" if len(self.labels_by_source) > 1 else ""
            sources.append(descriptions["sources"][source] + scope)
        flag_notes = [
            f"({letter}) {descriptions['flags'][flag]}"
            for flag, letter in self.letter_by_flag.items()
        ]
        return [f"Published: from {'; '.join(sources)}.", *flag_notes]
