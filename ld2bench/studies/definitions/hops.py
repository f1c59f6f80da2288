"""Figure 6: the score against hops, by channel and by combination."""

from collections.abc import Iterable

from ld2bench.data.dataset import Dataset
from ld2bench.records import Trial
from ld2bench.reporting.aggregation import Section
from ld2bench.studies.artifacts import build_score_artifacts
from ld2bench.studies.base import Study, StudyArtifacts, Sweep, SweepValues, Variant
from ld2bench.studies.channel_sweeps import (
    DEFAULT_CHANNELS,
    ChannelCombinations,
    build_channel_notes,
    iter_channel_variants,
)


class HopsSweep(Sweep):
    hops: SweepValues[int] = list(range(2, 21, 2))
    channels: ChannelCombinations = [
        "two_hop",
        "high_pass",
        DEFAULT_CHANNELS,
        "two_hop,high_pass",
        "identity,two_hop,high_pass",
        "spectral",
        "identity",
    ]


def _iter_variants(sweep: HopsSweep, dataset: Dataset, _: Trial) -> Iterable[Variant]:
    return iter_channel_variants(sweep.channels, dataset, "hops", sweep.hops)


def _build_artifacts(section: Section, sweep: HopsSweep) -> StudyArtifacts:
    notes = build_channel_notes(sweep.channels, "hops")
    return build_score_artifacts("hops", section, "Channels", "Hops", notes)


STUDY = Study(
    suite={"datasets": ["squirrel", "penn94", "arxiv-year", "genius", "twitch-gamers", "pokec"]},
    build_artifacts=_build_artifacts,
    sweep_class=HopsSweep,
    iter_variants=_iter_variants,
)
