"""Tables of the datasets, settings, environments, warnings and runs without a score."""

from collections.abc import Iterator, Mapping, Sequence

from ld2bench.records import DatasetInfo, Record
from ld2bench.records.metric_labels import get_metric_label
from ld2bench.reporting.aggregation import DatasetColumn, Section
from ld2bench.reporting.document import MISSING_TEXT, Cell, Column, Table
from ld2bench.reporting.environments import get_platform
from ld2bench.reporting.labels import (
    format_count_range,
    format_failure,
    format_setting,
)
from ld2bench.reporting.runs import RunGroup
from ld2bench.reporting.tables.cells import build_number_cell
from ld2bench.utils.iterables import group_by

NAME_COLUMNS = (Column("Dataset", column_type="name"), Column("Model", column_type="name"))
COMMON_SETTINGS = (
    "lr",
    "batch_size",
    "layers",
    "hidden",
    "weight_decay",
    "dropout",
    "epochs",
    "patience",
)
MAX_REASON_LENGTH = 300
_SPLIT_SIZES = {"Train": "train_count", "Validation": "val_count", "Test": "test_count"}

DatasetRecords = Mapping[DatasetColumn, Sequence[Record]]


def build_datasets_table(protocol: str, datasets: DatasetRecords) -> Table:
    columns = [Column("Dataset", column_type="name")]
    columns += map(Column, ("Nodes", "Edges", "Degree", "Features", "Classes", "Unlabelled"))
    columns += map(Column, ("H1", "H2", "Majority"))
    columns += [Column(name, column_type="name") for name in ("Metric", "Splits", "Notes")]
    rows = [_build_dataset_row(dataset) for dataset in datasets]
    notes = [
        "Edges: distinct, without self-loops; an undirected edge counts once.",
        "Degree: mean degree, or mean out-degree in a directed graph.",
        "H1, H2: 1-hop and 2-hop node homophily. Majority: size of the largest class in percent.",
    ]
    size_rows = [
        [_build_split_size_cell(records, measure) for measure in _SPLIT_SIZES.values()]
        for records in datasets.values()
    ]
    if any(cell.value is not None for cells in size_rows for cell in cells):
        columns += [Column(name) for name in _SPLIT_SIZES]
        rows = [row + cells for row, cells in zip(rows, size_rows, strict=True)]
        notes.append("Train, Validation, Test: node counts, as a range if they vary by split.")
    return Table(f"datasets-{protocol}", f"Datasets: {protocol} protocol", columns, rows, notes)


def _build_split_size_cell(records: Sequence[Record], measure: str) -> Cell:
    sizes = {getattr(record.measures, measure) for record in records} - {None}
    if len(sizes) > 1:
        return Cell(format_count_range(sizes), min(sizes))
    return build_number_cell(min(sizes, default=None))


def build_dataset_notes_table(protocol: str, datasets: DatasetRecords) -> Table | None:
    """List the inputs that the reader ignored or filled in, as of each dataset's latest trial."""
    rows = [
        [Cell(dataset.label), Cell(note)]
        for dataset, records in datasets.items()
        for note in max(records, key=lambda record: record.finished).dataset_notes
    ]
    if not rows:
        return None
    columns = [Column("Dataset", column_type="name"), Column("Note", column_type="prose")]
    title = f"Ignored and imputed inputs: {protocol} protocol"
    return Table(f"dataset-notes-{protocol}", title, columns, rows)


def build_environments_table(records: Sequence[Record]) -> Table:
    by_environment = group_by(
        records, lambda record: (get_platform(record.environment), record.environment.system)
    )
    columns = [Column(name, column_type="name") for name in ("Hardware", "System", "Backend")]
    columns += [Column("Trials"), Column("Versions", column_type="prose")]
    rows = [
        [
            Cell(platform.hardware),
            Cell(system),
            Cell(platform.backend or MISSING_TEXT),
            build_number_cell(len(by_environment[platform, system])),
            Cell(platform.format_versions() or MISSING_TEXT),
        ]
        for platform, system in sorted(by_environment)
    ]
    return Table("environments", "Hardware and library versions", columns, rows)


def _build_dataset_row(dataset: DatasetColumn) -> list[Cell]:
    info = dataset.info
    majority_percent = None if info.majority_accuracy is None else 100 * info.majority_accuracy
    return [
        Cell(dataset.label),
        build_number_cell(info.nodes),
        build_number_cell(info.edges),
        build_number_cell(info.arcs / info.nodes, ".2f"),
        build_number_cell(info.features),
        build_number_cell(info.classes),
        build_number_cell(info.unlabelled),
        build_number_cell(info.homophily_1hop, ".3f"),
        build_number_cell(info.homophily_2hop, ".3f"),
        build_number_cell(majority_percent, ".2f"),
        Cell(get_metric_label(info)),
        Cell(f"{info.official_splits} official" if info.official_splits else "random"),
        Cell(_format_dataset_flags(info)),
    ]


def _format_dataset_flags(info: DatasetInfo) -> str:
    flags = {
        "generated": info.origin == "generated",
        "directed": info.directed,
        "inductive": info.inductive,
        "multilabel": info.task == "multilabel",
    }
    return ", ".join(name for name, is_set in flags.items() if is_set) or MISSING_TEXT


def _iter_labeled_groups(section: Section) -> Iterator[tuple[list[Cell], RunGroup]]:
    """Yield the cells of NAME_COLUMNS and the runs, for every cell of `section`."""
    for dataset in section.datasets:
        for row, group in section.get_column(dataset).items():
            yield [Cell(dataset.label), Cell(row.label)], group


def _build_setting_cell(value: object) -> Cell:
    if value is None:
        return Cell()
    return Cell(format_setting(value), value if isinstance(value, int | float) else None)


def build_settings_table(section: Section) -> Table:
    used_names = {
        name for group in section.cells.values() for name in group.first_record.trial.settings
    }
    names = [name for name in COMMON_SETTINGS if name in used_names]
    columns = [*NAME_COLUMNS, *map(Column, names), Column("Source", column_type="prose")]
    rows = []
    for name_cells, group in _iter_labeled_groups(section):
        cells = [_build_setting_cell(group.first_record.trial.settings.get(name)) for name in names]
        rows.append([*name_cells, *cells, Cell(group.settings_source)])
    notes = ["Source: the origin of the values.", *section.describe_conditions()]
    return Table(f"settings-{section.name}", f"Settings: {section.title}", columns, rows, notes)


def build_other_settings_table(section: Section) -> Table | None:
    rows = []
    for name_cells, group in _iter_labeled_groups(section):
        assignments = [
            f"{name}={format_setting(value)}"
            for name, value in sorted(group.first_record.trial.settings.items())
            if name not in COMMON_SETTINGS
        ]
        if assignments:
            rows.append([*name_cells, Cell(", ".join(assignments))])
    if not rows:
        return None
    columns = [*NAME_COLUMNS, Column("Settings", column_type="prose")]
    title = f"Other settings: {section.title}"
    return Table(
        f"other-settings-{section.name}", title, columns, rows, section.describe_conditions()
    )


def build_warnings_table(section: Section) -> Table | None:
    """List the notes of scored runs, such as an input that the model ignored."""
    rows = []
    for name_cells, group in _iter_labeled_groups(section):
        scored = [record for record in group.records if record.measures.score is not None]
        notes = dict.fromkeys(note for record in scored for note in record.measures.notes)
        rows += [[*name_cells, Cell(note)] for note in notes]
    if not rows:
        return None
    columns = [*NAME_COLUMNS, Column("Warning", column_type="prose")]
    return Table(f"warnings-{section.name}", f"Warnings: {section.title}", columns, rows)


def _describe_failure(record: Record) -> tuple[str, str, str]:
    """Return the outcome, phase and reason of a trial without a score."""
    if record.status == "ok":
        return "(undefined)", MISSING_TEXT, " ".join(record.measures.notes) or MISSING_TEXT
    outcome = f"({format_failure(record)})"
    if record.failure is None:
        return outcome, MISSING_TEXT, MISSING_TEXT
    reason = record.failure.message
    if len(reason) > MAX_REASON_LENGTH:
        reason = f"{reason[:MAX_REASON_LENGTH]}…"
    return outcome, record.failure.phase, reason


def build_failures_table(section: Section) -> Table | None:
    rows = []
    for name_cells, group in _iter_labeled_groups(section):
        unscored = [
            record
            for record in group.records
            if record.status != "ok" or record.measures.score is None
        ]
        for description, records in group_by(unscored, _describe_failure).items():
            count_cell = Cell(f"{len(records)} of {len(group.records)}")
            rows.append([*name_cells, count_cell, *map(Cell, description)])
    if not rows:
        return None
    columns = list(NAME_COLUMNS)
    columns += [Column(name, column_type="name") for name in ("Runs", "Outcome", "Phase")]
    columns.append(Column("Reason", column_type="prose"))
    title = f"Runs without a score: {section.title}"
    return Table(f"failures-{section.name}", title, columns, rows, section.describe_conditions())
