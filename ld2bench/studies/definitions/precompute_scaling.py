"""Figure 8: the time and RAM of LD²'s precomputation, against hops and width."""

from collections.abc import Iterator
from functools import cache, partial
from statistics import fmean
from typing import Annotated

from pydantic import Field

from ld2bench.data.dataset import Dataset
from ld2bench.data.deriving import derive
from ld2bench.records import Trial
from ld2bench.reporting.aggregation import Section
from ld2bench.reporting.document import Cell
from ld2bench.reporting.runs import RunGroup
from ld2bench.reporting.tables.cells import (
    build_quantity_cell,
    format_run_count_note,
    get_modal_run_count,
)
from ld2bench.reporting.tables.costs import GIB
from ld2bench.studies.artifacts import (
    ValueGetter,
    build_measure_cell,
    build_sweep_table,
    get_added_ram_bytes,
    plot_sweep,
)
from ld2bench.studies.base import Study, StudyArtifacts, Sweep, SweepValues, Variant
from ld2bench.studies.channel_sweeps import DEFAULT_CHANNELS, override_all_filters


class ScalingSweep(Sweep):
    hops: SweepValues[int] = [4, 8, 12, 16, 20]
    width: SweepValues[Annotated[float, Field(gt=0, le=1)]] = [0.2, 0.4, 0.6, 0.8, 1.0]


def _scale_count(count: int, fraction: float) -> int:
    return max(1, round(fraction * count))


def truncate_features(dataset: Dataset, fraction: float) -> Dataset:
    """Return `dataset` with only the first `fraction` of its feature columns."""
    column_count = _scale_count(dataset.info.features, fraction)
    if column_count == dataset.info.features:
        return dataset
    name = f"{dataset.info.name}-f{column_count}"
    return derive(dataset, name, features=dataset.features[:, :column_count])


def _iter_variants(
    sweep: ScalingSweep, dataset: Dataset, default_trial: Trial
) -> Iterator[Variant]:
    for fraction in sorted(sweep.width):
        build_dataset = cache(partial(truncate_features, dataset, fraction))
        rank = _scale_count(default_trial.settings["rank"], fraction)
        for hops in sweep.hops:
            settings = override_all_filters("hops", hops) | {"rank": rank}
            yield Variant(f"{100 * fraction:g}% width", hops, settings, build_dataset)


def _get_precompute_seconds(runs: RunGroup) -> list[float]:
    return list(runs.get_values_by_run("precompute_s").values())


def _get_added_ram_gib(runs: RunGroup) -> list[float]:
    return [byte_count / GIB for byte_count in get_added_ram_bytes(runs)]


# Artifact name, axis label and values.
_MEASURES = (
    ("precompute-time", "Precomputation time (s)", _get_precompute_seconds),
    ("precompute-ram", "Added RAM (GiB)", _get_added_ram_gib),
)


def _build_mean_cell(get_values: ValueGetter, modal_run_count: int, runs: RunGroup) -> Cell:
    return build_measure_cell(
        runs, lambda group: build_quantity_cell(fmean(get_values(group))), modal_run_count
    )


def _build_artifacts(section: Section, _: ScalingSweep) -> StudyArtifacts:
    for hardware_section in section.hardware_sections:
        run_count = get_modal_run_count(hardware_section)
        notes = [
            format_run_count_note(run_count, spread=False),
            "Width: the share of the feature columns, and of the spectral channel's rank.",
            "Added RAM: precomputation's peak less the level after imports.",
        ]
        for name, label, get_values in _MEASURES:
            title = f"{label} against hops"
            build_cell = partial(_build_mean_cell, get_values, run_count)
            yield build_sweep_table(
                name, title, hardware_section, "Width", "Hops", build_cell, notes
            )
            yield from plot_sweep(name, title, hardware_section, "Hops", label, get_values)


STUDY = Study(
    suite={
        "datasets": ["penn94", "arxiv-year", "genius", "twitch-gamers", "pokec", "snap-patents"],
        "runs": 3,
    },
    build_artifacts=_build_artifacts,
    sweep_class=ScalingSweep,
    iter_variants=_iter_variants,
    settings={"channels": DEFAULT_CHANNELS, "rank": 128, "epochs": 1},
)
