"""The sections of a report: results by model row and dataset column."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from ld2bench.records import DatasetInfo, Mode, Precision, Protocol, Record
from ld2bench.records.metric_labels import get_metric_label
from ld2bench.reporting.environments import Platform, format_execution, split_by_platform
from ld2bench.reporting.labels import (
    MODE_LABELS,
    build_dataset_labels,
    get_dataset_key,
)
from ld2bench.reporting.runs import RunGroup
from ld2bench.utils.hashing import compute_digest
from ld2bench.utils.iterables import group_by

LEAKS_MARK = "[leaks]"


@dataclass(frozen=True)
class ModelRow:
    model: str
    label: str  # unique within the section


@dataclass(frozen=True, eq=False)
class DatasetColumn:
    info: DatasetInfo
    label: str  # unique within the protocol

    def describe_leaks(self) -> list[str]:
        """Return the note on `LEAKS_MARK`, if the label has that mark."""
        if (fraction := self.info.duplicate_fraction) is None:
            return []
        return [
            f"{self.label}: {fraction:.0%} of the labeled nodes have a duplicate with the same "
            "label and neighbors, so test labels occur in training."
        ]


CellKey = tuple[ModelRow, DatasetColumn]


@dataclass(frozen=True)
class SweepRow(ModelRow):
    """One point of a sweep."""

    values: tuple[str, ...]  # formatted, one per swept setting


@dataclass(frozen=True)
class Sweep:
    """The results of one model over a grid of settings."""

    model_label: str
    keys: Sequence[str]
    section: "Section"  # every row is a SweepRow


@dataclass(frozen=True, eq=False)
class Section:
    """The results under one protocol, mode and precision, by model row and dataset column."""

    protocol: Protocol
    mode: Mode
    precision: Precision
    rows: Sequence[ModelRow]
    datasets: Sequence[DatasetColumn]
    cells: Mapping[CellKey, RunGroup]
    legend: Sequence[str]  # notes on the rows
    suffix: str = ""  # distinguishes the file names of sweeps, and of platforms
    sweeps: Sequence[Sweep] = ()
    platform: Platform | None = None  # set in hardware sections

    @property
    def name(self) -> str:
        """The section's identifier in file names."""
        return f"{self.protocol}-{self.mode}-{self.precision}{self.suffix}"

    @property
    def title(self) -> str:
        return f"{self.protocol} protocol, {MODE_LABELS[self.mode]}, {self.precision}"

    @cached_property
    def hardware_sections(self) -> list["Section"]:
        """One section per `Platform`. Times and memory are read only from these."""
        cells_by_platform = split_by_platform(self.cells)
        return [
            replace(
                self.filter_cells(cells),
                platform=platform,
                suffix=f"-{compute_digest(platform)[:6]}" if len(cells_by_platform) > 1 else "",
            )
            for platform, cells in cells_by_platform.items()
        ]

    @property
    def timed_sections(self) -> list["Section"]:
        """The hardware sections that have measured times, or only failures."""
        return [section for section in self.hardware_sections if section.has_costs()]

    def has_costs(self) -> bool:
        groups = [group for group in self.cells.values() if group.successful_records]
        return not groups or any(group.compute_mean("train_s") is not None for group in groups)

    def get_records(self) -> list[Record]:
        return [record for group in self.cells.values() for record in group.records]

    def get_column(self, dataset: DatasetColumn) -> dict[ModelRow, RunGroup]:
        """Return the non-empty cells of `dataset`, in row order."""
        return {row: self.cells[row, dataset] for row in self.rows if (row, dataset) in self.cells}

    def filter_cells(self, cells: Mapping[CellKey, RunGroup]) -> "Section":
        """Return a copy that contains only `cells`, without empty rows and columns."""
        rows = {row for row, _ in cells}
        datasets = {dataset for _, dataset in cells}
        return replace(
            self,
            rows=[row for row in self.rows if row in rows],
            datasets=[dataset for dataset in self.datasets if dataset in datasets],
            cells=cells,
        )

    def filter_datasets(self, datasets: Iterable[DatasetColumn]) -> "Section":
        """Return a copy that contains only the cells of `datasets`."""
        selected = set(datasets)
        return self.filter_cells(
            {
                (row, dataset): group
                for (row, dataset), group in self.cells.items()
                if dataset in selected
            }
        )

    def describe_conditions(self) -> list[str]:
        """Return the notes on metric, platform, generated data and rows that end every table."""
        return list(self._conditions)

    @cached_property
    def _conditions(self) -> list[str]:
        by_metric = group_by(self.datasets, lambda dataset: get_metric_label(dataset.info))
        metrics = [
            f"{metric} on {join_labels(datasets)}" if len(by_metric) > 1 else metric
            for metric, datasets in sorted(by_metric.items())
        ]
        hardware = sorted({record.environment.hardware for record in self.get_records()})
        notes = [f"Metric: {'; '.join(metrics)}. Hardware: {' / '.join(hardware)}."]
        if self.platform:
            notes += self._describe_platform(self.platform)
        generated = [dataset for dataset in self.datasets if dataset.info.origin == "generated"]
        if generated:
            notes.append(f"Generated, not real data: {join_labels(generated)}.")
        notes += [note for dataset in self.datasets for note in dataset.describe_leaks()]
        return [*notes, *self._describe_protocol_versions(), *self.legend]

    def _describe_protocol_versions(self) -> list[str]:
        versions = {key: group.trial.protocol_version for key, group in self.cells.items()}
        latest = max(versions.values(), default=0)
        if not (earlier := [key for key, version in versions.items() if version < latest]):
            return []
        return [f"Trained under the rules of an earlier ld2bench: {self.format_cells(earlier)}."]

    def _describe_platform(self, platform: Platform) -> list[str]:
        notes = []
        if platform.versions:
            notes.append(f"Versions: {platform.format_versions()}.")
        if platform.backend:
            notes.append(f"Sparse backend: {platform.backend}.")
        measured = [key for key, group in self.cells.items() if group.successful_records]
        by_execution = group_by(
            measured, lambda key: format_execution(self.cells[key].first_record.environment)
        )
        for execution, keys in sorted(by_execution.items()):
            if execution:
                scope = self.format_cells(keys) if len(by_execution) > 1 else "all models"
                notes.append(f"{execution.capitalize()}: {scope}.")
        shared = [key for key in measured if self.cells[key].first_record.environment.shared_device]
        if shared:
            notes.append(
                f"No costs, because trials shared the device: {self.format_cells(shared)}."
            )
        return notes

    def format_cells(self, keys: Iterable[CellKey]) -> str:
        """List the rows of `keys`, with the datasets of any row that is included in part."""
        selected = set(keys)
        descriptions = []
        for row in self.rows:
            present = [dataset for dataset in self.datasets if (row, dataset) in self.cells]
            datasets = [dataset for dataset in present if (row, dataset) in selected]
            if datasets:
                scope = f" on {join_labels(datasets)}" if datasets != present else ""
                descriptions.append(row.label + scope)
        return "; ".join(descriptions)


def join_labels(datasets: Iterable[DatasetColumn]) -> str:
    return ", ".join(dataset.label for dataset in datasets)


def build_dataset_columns(
    infos: Iterable[DatasetInfo], order: Sequence[str] = ()
) -> dict[Hashable, DatasetColumn]:
    """Return one column per distinct dataset, in table order, keyed by `get_dataset_key`."""
    # Where records of several formats describe one dataset, the most complete one comes last.
    infos = sorted(
        infos, key=lambda info: (bool(info.positive_class), bool(info.duplicate_fraction))
    )
    unique_infos = {get_dataset_key(info): info for info in infos}
    sorted_infos = sorted(unique_infos.values(), key=lambda info: get_dataset_sort_key(info, order))
    return {
        get_dataset_key(info): DatasetColumn(
            info, label if info.duplicate_fraction is None else f"{label} {LEAKS_MARK}"
        )
        for info, label in zip(sorted_infos, build_dataset_labels(sorted_infos), strict=True)
    }


def get_dataset_sort_key(info: DatasetInfo, order: Sequence[str] = ()) -> tuple[Any, ...]:
    """Return a key that sorts by the names in `order`, then real before generated, then by size."""
    index = order.index(info.name) if info.name in order else len(order)
    return index, info.origin == "generated", info.edges, get_dataset_key(info)
