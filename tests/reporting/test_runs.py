"""The conditions under which scores are ranked and tested together."""

import pytest
from helpers.records import make_record, make_runs
from helpers.report_tables import build_table, get_texts

from ld2bench.reporting.tables.cells import SPLITS_MARK

HIGH_SCORES = [0.9, 0.93, 0.91]
BASELINE_SCORES = {"mlp": [0.5, 0.52, 0.56], "sgc": [0.6, 0.61, 0.63]}


def make_split_runs(model, scores, prefix, **overrides):
    return [
        make_record(model, score, run, split_digest=prefix and f"{prefix}{run}", **overrides)
        for run, score in enumerate(scores)
    ]


def make_baselines(prefix=None):
    return [
        record
        for model, scores in BASELINE_SCORES.items()
        for record in make_split_runs(model, scores, prefix)
    ]


def get_bold_labels(table, column_index=1):
    return [row[0].text for row in table.rows if row[column_index].rank_mark == "best"]


def test_model_with_failed_run_is_not_bold_ranked_or_tested():
    records = [*make_baselines(), *make_runs("mine", HIGH_SCORES, train_s=0.1)]
    records.append(make_record("mine", run=3, status="error"))
    records.append(make_record("sgc", 0.6, run=3, train_s=1))
    records.append(make_record("mlp", 0.5, run=3))
    for prefix in ("scores", "validation", "efficiency"):
        assert get_bold_labels(build_table(records, prefix)) == ["SGC"]
    assert get_texts(build_table(records, "scores"))["MINE"]["Rank"] == "3.00"
    test = get_texts(build_table(records, "tests"), key_count=2)["graph", "MINE"]
    assert (test["Best"], test["p"], test["Verdict"]) == ("SGC", "–", "failed runs")


@pytest.mark.parametrize(("baseline_prefix", "prefix", "seed"), [("a", "b", 0), (None, None, 1)])
def test_model_on_other_splits_is_not_bold_ranked_or_tested(baseline_prefix, prefix, seed):
    records = make_baselines(baseline_prefix) + make_split_runs(
        "mine", HIGH_SCORES, prefix, seed=seed
    )
    scores = build_table(records, "scores")
    assert get_bold_labels(scores) == ["SGC"]
    assert get_texts(scores)["MINE"] == {"graph": f"91.33 ± 1.53{SPLITS_MARK}", "Rank": "–"}
    test = get_texts(build_table(records, "tests"), key_count=2)["graph", "MINE"]
    assert (test["p"], test["Verdict"]) == ("–", "different splits")


@pytest.mark.parametrize(("baseline_prefix", "seed"), [("a", 1), (None, 0)])
def test_equal_splits_are_compared_across_seeds_and_formats(baseline_prefix, seed):
    records = make_baselines(baseline_prefix) + make_split_runs("mine", HIGH_SCORES, "a", seed=seed)
    assert get_bold_labels(build_table(records, "scores")) == ["MINE"]
    assert get_texts(build_table(records, "tests"), key_count=2)["graph", "MLP"]["Pairs"] == "3"


def test_model_on_subset_of_splits_is_not_ranked():
    scores = build_table([*make_baselines(), make_record("mine", 0.9)], "scores")
    assert [row["Rank"] for row in get_texts(scores).values()] == ["2.00", "1.00", "–", "–"]
