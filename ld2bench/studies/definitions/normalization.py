"""Figure 7: the score against the exponent a of D^(-a) A D^(-(1-a))."""

from collections.abc import Iterable

from ld2bench.data.dataset import Dataset
from ld2bench.records import Trial
from ld2bench.reporting.aggregation import Section
from ld2bench.runner.suite import load_suite
from ld2bench.studies.artifacts import build_score_artifacts
from ld2bench.studies.base import Study, StudyArtifacts, Sweep, SweepValues, Variant
from ld2bench.studies.channel_sweeps import (
    DEFAULT_CHANNELS,
    ChannelCombinations,
    build_channel_notes,
    iter_channel_variants,
)


class NormalizationSweep(Sweep):
    norm: SweepValues[float] = [0.0, 0.25, 0.5, 0.75, 1.0]
    channels: ChannelCombinations = ["two_hop", "high_pass", DEFAULT_CHANNELS]


def _iter_variants(sweep: NormalizationSweep, dataset: Dataset, _: Trial) -> Iterable[Variant]:
    return iter_channel_variants(sweep.channels, dataset, "norm", sweep.norm)


def _build_artifacts(section: Section, sweep: NormalizationSweep) -> StudyArtifacts:
    notes = ["With exponent a, the operator is D^(-a) A D^(a-1)."]
    notes += build_channel_notes(sweep.channels, "it")
    return build_score_artifacts(
        "normalization", section, "Channels", "Normalisation exponent", notes
    )


STUDY = Study(
    suite={"datasets": ["squirrel", *load_suite("large-hetero").datasets]},
    build_artifacts=_build_artifacts,
    sweep_class=NormalizationSweep,
    iter_variants=_iter_variants,
)
