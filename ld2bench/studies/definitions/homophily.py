"""Every model on generated graphs that differ only in edge homophily."""

from collections.abc import Iterator
from functools import partial

from ld2bench.data.dataset import Dataset
from ld2bench.data.description import Fraction
from ld2bench.data.generators import block_model
from ld2bench.errors import InputError
from ld2bench.records import DatasetInfo, Trial
from ld2bench.reporting.aggregation import Section
from ld2bench.studies.artifacts import build_score_artifacts
from ld2bench.studies.base import Study, StudyArtifacts, Sweep, SweepValues, Variant


class HomophilySweep(Sweep):
    homophily: SweepValues[Fraction] = [tenths / 10 for tenths in range(11)]


def generate_dataset_like(info: DatasetInfo, homophily: float, seed: int) -> Dataset:
    """Generate a block model with the size, directedness and protocol of `info`."""
    return block_model(
        **info.model_dump(include={"nodes", "edges", "features", "classes", "directed"}),
        homophily=homophily,
        protocol=info.protocol,
        name=f"{info.name}-h{homophily:g}",
        seed=seed,
    )


def _iter_variants(
    sweep: HomophilySweep, dataset: Dataset, default_trial: Trial
) -> Iterator[Variant]:
    info = dataset.info
    if info.origin != "generated":
        raise InputError(
            "--dataset must be a generated graph, such as synth-hetero, because the homophily "
            f"study uses only its size; got {info.name}."
        )
    for homophily in sweep.homophily:
        build_dataset = partial(generate_dataset_like, info, homophily, default_trial.seed)
        yield Variant(x=homophily, build_dataset=build_dataset)


def _build_artifacts(section: Section, _: HomophilySweep) -> StudyArtifacts:
    notes = [
        "Each graph has the size of its row's dataset. Labels, features, splits and settings are "
        "the same along a row, and the heading is the expected share of edges within a class."
    ]
    return build_score_artifacts("homophily", section, "Model", "Edge homophily", notes)


STUDY = Study(
    suite={
        "datasets": ["synth-hetero"],
        "models": ["all"],
        "modes": ["full"],
        "protocol": "standard",
    },
    build_artifacts=_build_artifacts,
    sweep_class=HomophilySweep,
    iter_variants=_iter_variants,
)
