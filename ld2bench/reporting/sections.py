"""Construction of a report's sections from records and options."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from ld2bench.errors import InputError
from ld2bench.records import Mode, Precision, Protocol, Record
from ld2bench.reporting.aggregation import (
    CellKey,
    DatasetColumn,
    ModelRow,
    Section,
    Sweep,
    SweepRow,
    build_dataset_columns,
)
from ld2bench.reporting.labels import (
    MODE_LABELS,
    CellDescription,
    build_row_labels,
    format_setting,
    get_dataset_key,
    get_model_sort_key,
)
from ld2bench.reporting.options import DEFAULT_OPTIONS, ReportOptions
from ld2bench.reporting.results import deduplicate_records
from ld2bench.reporting.runs import RunGroup, group_runs
from ld2bench.reporting.versions import (
    SweepRuns,
    find_outdated_groups,
    get_point_values,
    select_versions,
)
from ld2bench.utils.hashing import compute_digest
from ld2bench.utils.iterables import group_by

LABELS_MARK = "uses labels"
_MARK_NOTES = {
    LABELS_MARK: "training labels are an input of the model",
    **{
        label: f"the only training mode that the model supports is {label}"
        for label in MODE_LABELS.values()
    },
}

Columns = Mapping[Hashable, DatasetColumn]  # by `get_dataset_key`


def build_sections(
    records: Iterable[Record], options: ReportOptions = DEFAULT_OPTIONS
) -> list[Section]:
    """Group `records` into one section per protocol, mode and precision.

    `options` must come from `resolve_options`.
    """
    all_groups = group_runs(deduplicate_records(records))
    outdated = set() if options.all_versions else find_outdated_groups(all_groups)
    requested = [group for group in all_groups if _is_requested(group, options)]
    groups = [group for group in requested if group not in outdated]
    if all_groups and not groups:
        raise InputError(
            "The selected models have no current result on the selected datasets."
            + (" --all-versions shows the results of earlier code." if requested else "")
        )
    columns = build_dataset_columns((group.trial.dataset for group in groups), options.datasets)
    outdated_by_section = group_by(filter(outdated.__contains__, requested), _get_section_key)
    sections = [
        _build_section(section_groups, outdated_by_section.get(key, []), columns, options)
        for key, section_groups in group_by(groups, _get_section_key).items()
    ]
    return sorted(
        sections,
        key=lambda section: (section.protocol, section.mode == "full", section.precision != "fp32"),
    )


def _is_requested(group: RunGroup, options: ReportOptions) -> bool:
    if options.models and group.trial.model not in options.models:
        return False
    return not options.datasets or group.trial.dataset.name in options.datasets


def _get_section_key(group: RunGroup) -> tuple[Protocol, Mode, Precision]:
    return group.trial.dataset.protocol, group.trial.mode, group.trial.precision


def _get_model_label(group: RunGroup, options: ReportOptions) -> str:
    return options.rename.get(group.trial.model, group.first_record.label)


def _get_row_sort_key(group: RunGroup, options: ReportOptions) -> tuple[Any, ...]:
    """Return a key that sorts a variant below its base model, unless `options` gives an order."""
    model, base_model = group.trial.model, group.first_record.base_model
    if options.models or base_model is None:
        return get_model_sort_key(model, options.models), ""
    return get_model_sort_key(base_model), model


def _get_marks(group: RunGroup) -> list[str]:
    """Return the keys of `_MARK_NOTES` that apply to `group`."""
    record = group.first_record
    marks = [LABELS_MARK] if record.uses_labels else []
    # A module that raises an exception on every graph falls back to full batch, unverified.
    has_only_errors = all(item.status == "error" for item in group.records)
    if record.training_mode and record.training_mode != record.trial.mode and not has_only_errors:
        marks.append(MODE_LABELS[record.training_mode])
    return marks


def _append_marks(label: str, groups: Iterable[RunGroup]) -> str:
    marks = sorted({mark for group in groups for mark in _get_marks(group)})
    return f"{label} [{', '.join(marks)}]" if marks else label


def _build_section(
    groups: Sequence[RunGroup],
    outdated_groups: Sequence[RunGroup],
    columns: Columns,
    options: ReportOptions,
) -> Section:
    selection = select_versions(groups, options.all_versions)
    descriptions = {
        group: CellDescription(group.trial, _get_model_label(group, options), group.settings_source)
        for group in selection.groups
    }
    labels, legend = build_row_labels(list(descriptions.values()))
    by_row = group_by(descriptions, lambda group: (group.trial.model, labels[descriptions[group]]))
    cells: dict[CellKey, RunGroup] = {}
    for (model, label), row_groups in by_row.items():
        row = ModelRow(model, _append_marks(label, row_groups))
        cells |= {
            (row, columns[get_dataset_key(group.trial.dataset)]): group for group in row_groups
        }
    sort_keys = {row: _get_row_sort_key(group, options) for (row, _), group in cells.items()}
    rows = sorted(sort_keys, key=lambda row: (sort_keys[row], row.label))
    section = Section(*_get_section_key(groups[0]), rows, list(columns.values()), cells, [])
    section = section.filter_cells(cells)  # drops the columns of other sections

    legend += _describe_marks(section)
    legend += _describe_variants(section)
    if winners := [key for key, group in cells.items() if group in selection.sweep_winners]:
        legend.append(
            f"Sweep point with the best validation score: {section.format_cells(winners)}."
        )
    legend += _describe_outdated_cells(groups, outdated_groups, options)
    sweeps = list(_iter_sweeps(section, selection.sweeps, columns, options))
    return replace(section, legend=legend, sweeps=sweeps)


def _describe_marks(section: Section) -> Iterator[str]:
    for mark, note in _MARK_NOTES.items():
        keys = [key for key, group in section.cells.items() if mark in _get_marks(group)]
        rows = {row for row, _ in keys}
        if len(keys) < sum(row in rows for row, _ in section.cells):
            yield f"[{mark}]: {note}: {section.format_cells(keys)}."
        elif keys:
            yield f"[{mark}]: {note}."


def _describe_variants(section: Section) -> Iterator[str]:
    digests, base_models = defaultdict(set), {}
    for (row, _), group in section.cells.items():
        digests[row.model].add(group.trial.model_digest)
        base_models[row] = group.first_record.base_model
    labels = {row.model: row.label for row in section.rows}
    for row in section.rows:
        if base_model := base_models[row]:
            has_other_code = digests[base_model] and not digests[base_model] & digests[row.model]
            suffix = ", with a different version of its code" if has_other_code else ""
            yield f"{row.label} is a variant of {labels.get(base_model, base_model)}{suffix}."


def _describe_outdated_cells(
    groups: Sequence[RunGroup], outdated_groups: Sequence[RunGroup], options: ReportOptions
) -> list[str]:
    """Return a note on the cells that are empty because they have results of earlier code only."""
    current = {(group.trial.model, group.trial.dataset.name) for group in groups}
    datasets_by_label = defaultdict(set)
    for group in outdated_groups:
        if (group.trial.model, group.trial.dataset.name) not in current:
            datasets_by_label[_get_model_label(group, options)].add(group.trial.dataset.name)
    omissions = [
        f"{label} on {', '.join(sorted(names))}"
        for label, names in sorted(datasets_by_label.items())
    ]
    return [f"Omitted, because the code has changed: {'; '.join(omissions)}."] if omissions else []


def _get_value_sort_key(value: Any) -> tuple[bool, float, str]:
    if isinstance(value, int | float):
        return False, value, ""
    return True, 0, format_setting(value)


def _iter_sweeps(
    section: Section, sweeps: Sequence[SweepRuns], columns: Columns, options: ReportOptions
) -> Iterator[Sweep]:
    """Merge the `sweeps` of the same model and settings across datasets."""
    merged = group_by(sweeps, lambda sweep: (sweep.groups[0].trial.model, sweep.keys))
    for model, keys in sorted(
        merged, key=lambda item: (get_model_sort_key(item[0], options.models), item[1])
    ):
        groups = [group for sweep in merged[model, keys] for group in sweep.groups]
        groups.sort(key=lambda group: list(map(_get_value_sort_key, get_point_values(group, keys))))
        cells: dict[CellKey, RunGroup] = {}
        for group in groups:
            values = tuple(map(format_setting, get_point_values(group, keys)))
            label = ", ".join(f"{key}={value}" for key, value in zip(keys, values, strict=True))
            dataset = columns[get_dataset_key(group.trial.dataset)]
            cells[SweepRow(model, label, values), dataset] = group
        points = replace(
            section,
            rows=list(dict.fromkeys(row for row, _ in cells)),
            suffix=f"-{compute_digest([model, keys])[:6]}",
        ).filter_cells(cells)
        label = _append_marks(_get_model_label(groups[0], options), groups)
        yield Sweep(label, keys, replace(points, legend=list(_describe_marks(points))))
