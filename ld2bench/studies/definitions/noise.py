"""Table 16: LD² with approximate pushes, removed edges and noisy features."""

from collections.abc import Iterator
from functools import partial
from statistics import fmean
from typing import Annotated

import numpy as np
import scipy.sparse
from pydantic import Field

from ld2bench.data.dataset import Dataset
from ld2bench.data.deriving import derive
from ld2bench.records import Trial
from ld2bench.reporting.aggregation import Section
from ld2bench.reporting.document import Cell, Column
from ld2bench.reporting.runs import RunGroup
from ld2bench.reporting.tables.cells import (
    build_number_cell,
    build_score_cell,
    format_run_count_note,
    get_modal_run_count,
)
from ld2bench.reporting.tables.published import build_published_cell
from ld2bench.studies.artifacts import (
    DATASET_COLUMN,
    build_study_table,
    find_published_values,
    group_by_series,
)
from ld2bench.studies.base import Study, StudyArtifacts, Sweep, SweepValues, Variant
from ld2bench.utils.hashing import derive_seed
from ld2bench.utils.iterables import iter_row_slices

_BASELINE_SERIES = "none"
# Sets the summation order of the variance, and therefore the digest of a noisy dataset.
_BLOCK_BYTES = 1 << 24


class NoiseSweep(Sweep):
    push_threshold: SweepValues[Annotated[float, Field(gt=0)]] = [1e-7, 1e-6, 1e-5]
    edge_removal: SweepValues[Annotated[float, Field(gt=0, lt=1)]] = [0.1, 0.2, 0.4]
    attribute_noise: SweepValues[Annotated[float, Field(gt=0, le=1000)]] = [0.5, 1.0, 2.0]


def remove_edges(dataset: Dataset, fraction: float, seed: int) -> Dataset:
    """Derive a dataset without a random `fraction` of the edges.

    For one `seed`, a larger fraction removes a superset of the edges.
    """
    adjacency = dataset.adjacency()
    edges = (adjacency if dataset.info.directed else scipy.sparse.triu(adjacency)).tocoo()
    order = np.random.default_rng(derive_seed(seed, "edge removal")).permutation(edges.nnz)
    indices = order[round(fraction * edges.nnz) :]
    remaining_edges = scipy.sparse.coo_array(
        (edges.data[indices], (edges.row[indices], edges.col[indices])), edges.shape
    )
    return derive(dataset, f"{dataset.info.name}-removed{fraction:g}", edges=remaining_edges)


def add_feature_noise(dataset: Dataset, level: float, seed: int) -> Dataset:
    """Derive a dataset with Gaussian noise of `level` times each feature's standard deviation."""
    original = dataset.features
    features = original.copy() if isinstance(original, np.ndarray) else original.toarray()
    blocks = [features[rows] for rows in iter_row_slices(features, _BLOCK_BYTES)]
    mean = features.mean(axis=0, dtype=np.float64)
    variance = sum(np.square(block - mean).sum(axis=0) for block in blocks) / len(features)
    noise_scale = level * np.sqrt(variance)
    generator = np.random.default_rng(derive_seed(seed, "attribute noise"))
    for block in blocks:
        block += noise_scale * generator.standard_normal(block.shape, np.float32)
    return derive(dataset, f"{dataset.info.name}-noise{level:g}", features=features)


def _iter_variants(sweep: NoiseSweep, dataset: Dataset, default_trial: Trial) -> Iterator[Variant]:
    exact_settings = {"push_threshold": 0.0}
    yield Variant(_BASELINE_SERIES, settings=exact_settings)
    for threshold in sweep.push_threshold:
        yield Variant("push threshold", threshold, {"push_threshold": threshold})
    for fraction in sweep.edge_removal:
        build_dataset = partial(remove_edges, dataset, fraction, default_trial.seed)
        yield Variant("edge removal", fraction, exact_settings, build_dataset)
    for level in sweep.attribute_noise:
        build_dataset = partial(add_feature_noise, dataset, level, default_trial.seed)
        yield Variant("attribute noise", level, exact_settings, build_dataset)


def _build_change_cell(runs: RunGroup, baseline_runs: RunGroup) -> Cell:
    """Return the mean paired score difference from `baseline_runs`, in percentage points."""
    baseline_scores = baseline_runs.get_values_by_run("score")
    differences = [
        score - baseline_scores[run]
        for run, score in runs.get_values_by_run("score").items()
        if run in baseline_scores
    ]
    if runs is baseline_runs or not differences:
        return Cell()
    return build_number_cell(100 * fmean(differences), "+z.2f")


def _build_push_error_cell(runs: RunGroup) -> Cell:
    errors = [
        error
        for record in runs.successful_records
        if (error := record.measures.diagnostics.get("push_error")) is not None
    ]
    return build_number_cell(fmean(errors) if errors else None, ".1e")


def _build_artifacts(section: Section, _: NoiseSweep) -> StudyArtifacts:
    run_count = get_modal_run_count(section)
    published_values, citations = find_published_values(section, "table-16")
    published_scores = {}
    for (dataset, variant, _quantity), value in published_values.items():
        series, _separator, level_text = variant.rpartition(" ")  # such as "edge removal 0.2"
        published_scores[dataset, series, float(level_text)] = value

    rows = []
    for dataset in section.datasets:
        results = group_by_series(section, dataset)
        for series, runs_by_level in results.items():
            for level, runs in runs_by_level.items():
                row = [
                    Cell(dataset.label),
                    Cell(series),
                    Cell(f"{level:g}") if level else Cell(),
                    build_score_cell(runs, run_count),
                    _build_change_cell(runs, results[_BASELINE_SERIES][0]),
                    _build_push_error_cell(runs),
                ]
                if published_scores:
                    score = published_scores.get((dataset, series, level), "")
                    row.append(build_published_cell(score))
                rows.append(row)

    columns = [
        DATASET_COLUMN,
        Column("Noise", column_type="name"),
        Column("Level", column_type="name"),
    ]
    columns += [Column("Score"), Column("Change"), Column("Push error")]
    if published_scores:
        columns.append(Column("Published score"))
    notes = [
        f"{format_run_count_note(run_count)} Change: from no noise, on the same splits.",
        "Levels: δ, the share of edges removed, and the noise's SD over each feature's.",
        "All runs share one draw of the removed edges and of the noise.",
        "Push error: the worst channel's relative error, on a sample of its columns.",
        *citations,
    ]
    yield build_study_table(
        "noise", "Test score (%) of LD² under noise", section, columns, rows, notes
    )


STUDY = Study(
    suite={"datasets": ["penn94", "genius"]},
    build_artifacts=_build_artifacts,
    sweep_class=NoiseSweep,
    iter_variants=_iter_variants,
)
