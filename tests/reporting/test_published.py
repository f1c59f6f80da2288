"""Consistency of the transcribed published values."""

import pandas as pd

from ld2bench.reporting import published
from ld2bench.reporting.labels import MODEL_ORDER
from ld2bench.utils.paths import get_bundled_directory

CATEGORIES = ("scores", "costs", "datasets", "other")


def test_entries_reference_defined_sources_flags_models_and_datasets():
    entries = [entry for category in CATEGORIES for entry in published.read_entries(category)]
    assert {entry["source"] for entry in entries} == set(published.read_notes()["sources"])
    assert {flag for entry in entries for flag in entry["flags"].split()} == set(
        published.read_notes()["flags"]
    )
    assert {entry.get("model", "") for entry in entries} <= {"", *MODEL_ORDER}
    assert {entry["dataset"] for entry in entries} <= {
        "",
        *(path.stem for path in get_bundled_directory("datasets").iterdir()),
    }


def test_unflagged_published_ranks_match_transcribed_scores():
    scores = pd.read_csv(published.DATA_DIRECTORY / "scores.csv").query("source == 'table-7'")
    means = scores.pivot(index="model", columns="dataset", values="mean").fillna(0)
    ranks = means.rank(ascending=False, method="max").mean(axis=1)
    rank_entries = [
        entry for entry in published.read_entries("other") if entry["source"] == "table-7"
    ]
    assert len(rank_entries) == 13
    for entry in rank_entries:
        agrees = abs(ranks[entry["model"]] - float(entry["value"])) < 0.11
        assert agrees == (not entry["flags"])


def test_unflagged_published_costs_match_slides():
    costs = pd.read_csv(published.DATA_DIRECTORY / "costs.csv").fillna({"flags": ""})
    slides, appendix = (costs[costs.source == source] for source in ("slides", "table-8"))
    merged = slides.merge(appendix, on=["dataset", "model"])
    assert len(merged) == 26
    differs = (merged.train_s_x - merged.train_s_y).abs() + (
        merged.gpu_gb_x - merged.gpu_gb_y
    ).abs() > 0.02
    assert list(differs) == list(merged.flags_y.str.contains("slides-differ"))
