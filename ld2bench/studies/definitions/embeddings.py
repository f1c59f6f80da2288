"""Table 15: LD² with its spectral channel replaced by other structural embeddings."""

import logging
from collections.abc import Iterator, Mapping
from statistics import fmean
from typing import Literal, get_args

from ld2bench.data.dataset import Dataset
from ld2bench.records import Trial
from ld2bench.reporting.aggregation import DatasetColumn, Section
from ld2bench.reporting.document import Cell, Column, Table
from ld2bench.reporting.runs import RunGroup
from ld2bench.reporting.tables.cells import (
    build_quantity_cell,
    build_score_cell,
    format_run_count_note,
    get_modal_run_count,
)
from ld2bench.reporting.tables.costs import GIB, MEMORY_NOTES, make_mean_quantity
from ld2bench.reporting.tables.published import build_published_cell
from ld2bench.studies.artifacts import (
    DATASET_COLUMN,
    build_study_table,
    find_published_values,
    get_added_ram_bytes,
    group_by_series,
)
from ld2bench.studies.base import Study, StudyArtifacts, Sweep, SweepValues, Variant

logger = logging.getLogger(__name__)

EmbeddingName = Literal["a2", "a", "a3", "node2vec", "shortest_paths"]

MAX_SHORTEST_PATH_NODES = 50_000  # the distance matrix then takes 9.3 GiB
_LABELS = {
    "a2": "spectral A²",
    "a": "spectral A",
    "a3": "spectral A³",
    "node2vec": "node2vec",
    "shortest_paths": "shortest paths",
}
_NOTES = {
    "a3": "A and A³ share their eigenvectors, so their standardised channels are the same up to "
    "rounding, and any gap between their scores is noise.",
    "node2vec": "node2vec has p = q = 1, and runs on one thread.",
    "shortest_paths": f"Shortest paths are limited to {MAX_SHORTEST_PATH_NODES:,} nodes.",
}
_COST_HEADINGS = ("Score", "Precompute", "RAM")


class EmbeddingSweep(Sweep):
    embedding: SweepValues[EmbeddingName] = list(get_args(EmbeddingName))


def _exceeds_node_limit(embedding_name: str, node_count: int) -> bool:
    return embedding_name == "shortest_paths" and node_count > MAX_SHORTEST_PATH_NODES


def _iter_variants(sweep: EmbeddingSweep, dataset: Dataset, _: Trial) -> Iterator[Variant]:
    node_count = dataset.info.nodes
    for embedding_name in sweep.embedding:
        if _exceeds_node_limit(embedding_name, node_count):
            logger.warning(
                f"Skipping shortest paths on {dataset.info.name}: its {node_count:,} nodes exceed "
                f"the limit of {MAX_SHORTEST_PATH_NODES:,}. The distance matrix would take "
                f"{4 * node_count**2 / GIB:,.1f} GiB."
            )
        else:
            yield Variant(_LABELS[embedding_name], settings={"embedding": embedding_name})


def _build_measured_cells(runs: RunGroup, modal_run_count: int) -> list[Cell]:
    added_ram_gib = fmean(get_added_ram_bytes(runs)) / GIB if runs.successful_records else None
    return [
        build_score_cell(runs, modal_run_count),
        make_mean_quantity("precompute_s")(runs),
        make_mean_quantity("peak_ram_bytes", GIB)(runs),
        build_quantity_cell(added_ram_gib),
    ]


def _build_published_cells(
    values: Mapping[tuple[DatasetColumn, str, str], str], dataset: DatasetColumn, label: str
) -> list[Cell]:
    cells = [
        build_published_cell(values.get((dataset, label, quantity), ""))
        for quantity in ("score", "precompute_s", "ram_gb")
    ]
    if failure := values.get((dataset, label, "failure")):
        cells[0] = Cell(f"({failure})")
    return cells


def _build_table(section: Section, sweep: EmbeddingSweep) -> Table:
    run_count = get_modal_run_count(section)
    published_values, citations = find_published_values(section, "table-15")
    rows = []
    for dataset in section.datasets:
        results = group_by_series(section, dataset)
        for embedding_name in sweep.embedding:
            label = _LABELS[embedding_name]
            if label in results:
                cells = _build_measured_cells(results[label][0], run_count)
            elif _exceeds_node_limit(embedding_name, dataset.info.nodes):
                cells = [Cell("(too large)"), Cell(), Cell(), Cell()]
            else:
                continue  # its results are in the section of other hardware
            if published_values:
                cells += _build_published_cells(published_values, dataset, label)
            rows.append([Cell(dataset.label), Cell(label), *cells])

    columns = [DATASET_COLUMN, Column("Embedding", column_type="name")]
    columns += [Column(heading, "Measured") for heading in (*_COST_HEADINGS, "Added RAM")]
    notes = [
        f"{format_run_count_note(run_count)} Score: test, in percent. "
        "Precompute: seconds, for all channels.",
        f"{MEMORY_NOTES['RAM']} Added RAM: precomputation's peak less the level after imports.",
    ]
    notes += [_NOTES[name] for name in sweep.embedding if name in _NOTES]
    if published_values:
        columns += [Column(heading, "Published") for heading in _COST_HEADINGS]
        notes += [*citations, "Published times and RAM are from the authors' machine."]
    return build_study_table(
        "embeddings", "LD² by structural embedding", section, columns, rows, notes
    )


def _build_artifacts(section: Section, sweep: EmbeddingSweep) -> StudyArtifacts:
    return [_build_table(hardware_section, sweep) for hardware_section in section.hardware_sections]


STUDY = Study(
    suite={"datasets": ["squirrel", "penn94", "genius"]},
    build_artifacts=_build_artifacts,
    sweep_class=EmbeddingSweep,
    iter_variants=_iter_variants,
    model_files=("structural.py", "embeddings.py"),
)
