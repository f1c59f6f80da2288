"""The tables and plots of studies, built from synthetic records."""

import pytest
from helpers.records import make_dataset, make_runs

from ld2bench.reporting.aggregation import DatasetColumn, Section
from ld2bench.reporting.document import Plot
from ld2bench.reporting.plots.style import use_plot_style
from ld2bench.reporting.runs import RunGroup
from ld2bench.studies.base import SweepPoint
from ld2bench.studies.definitions import embeddings, homophily, noise


def make_section(points, **dataset_overrides):
    dataset_fields = {"name": "penn94", "origin": "catalogue", "protocol": "paper"}
    info = make_dataset(**dataset_fields | dataset_overrides)
    column = DatasetColumn(info, info.name)
    fields = {"dataset": info, "phase_ram_bytes": {"precompute": 2**29}}
    cells = {
        (point, column): RunGroup(make_runs(point.model, [0.5, 0.6], **fields)) for point in points
    }
    return Section(info.protocol, "minibatch", "fp32", points, [column], cells, [])


def build_table(study, points, **dataset_overrides):
    (table,) = study.build_artifacts(make_section(points, **dataset_overrides), study.sweep_class())
    return table


def get_published_texts(table):
    cells = zip(table.columns, table.rows[-1], strict=True)
    return [cell.text for column, cell in cells if "Published" in column.full_name]


NOISE_POINTS = [SweepPoint("ld2", "a", "none", None), SweepPoint("ld2", "b", "edge removal", 0.2)]
EMBEDDING_POINTS = [SweepPoint("ld2", "c", "shortest paths", None)]


@pytest.mark.parametrize(
    ("study", "points", "expected"),
    [(noise.STUDY, NOISE_POINTS, "72.11"), (embeddings.STUDY, EMBEDDING_POINTS, "(>12h)")],
)
def test_table_cites_published_value_for_paper_dataset(study, points, expected):
    table = build_table(study, points)
    assert get_published_texts(table)[0] == expected
    assert "of the LD² paper" in " ".join(table.notes)


@pytest.mark.parametrize(
    "dataset_overrides", [{"origin": "user"}, {"protocol": "standard"}, {"name": "synth-penn94"}]
)
@pytest.mark.parametrize(
    ("study", "points"), [(noise.STUDY, NOISE_POINTS), (embeddings.STUDY, EMBEDDING_POINTS)]
)
def test_table_omits_published_values_for_other_dataset(study, points, dataset_overrides):
    table = build_table(study, points, **dataset_overrides)
    assert not get_published_texts(table)
    assert "of the LD² paper" not in " ".join(table.notes)


def test_sweep_plot_is_split_for_ten_models():
    points = [SweepPoint(f"m{i}", f"m{i} {x}", f"m{i}", x) for i in range(10) for x in (0.0, 1.0)]
    with use_plot_style():
        artifacts = list(homophily.STUDY.build_artifacts(make_section(points), None))
    assert len({artifact.name for artifact in artifacts if isinstance(artifact, Plot)}) == 2
