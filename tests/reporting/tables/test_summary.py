"""The summary that opens a report."""

import numpy as np
import pytest
from helpers.records import MARKUP_NAME, make_dataset, make_record, make_runs
from helpers.report_tables import build_table, get_texts, join_notes

from ld2bench.reporting.contents import build_document
from ld2bench.reporting.report import render_summary


def make_scored_record(model, score, val_score=None, **overrides):
    """Build a record whose test score has a standard error of about one point."""
    noise = np.random.default_rng(list(model.encode())).normal(0, 0.01 / 7, 50)
    jackknife_scores = list(score + noise)
    return make_record(
        model,
        score,
        val_score=val_score or score,
        jackknife_scores=jackknife_scores,
        **{"test_count": 1000} | overrides,
    )


def get_summary(records):
    return get_texts(build_table(records, "summary"))["graph"]


def test_summary_shows_model_chosen_on_validation():
    summary = get_summary([make_scored_record("ld2", 0.6, 0.8), make_scored_record("mlp", 0.7)])
    assert (summary["Chosen model"], summary["Test"]) == ("ld2", "60.00")
    low, high = map(float, summary["95% interval"].split(" to "))
    assert (low, high) == pytest.approx((58, 62), abs=0.5)


@pytest.mark.parametrize(
    ("scores", "expected"),
    [
        ({"linkx": 0.8, "gbdt": 0.7}, "Yes: LINKX scores +10.0 ("),
        ({"linkx": 0.6, "gbdt": 0.7}, "No: LINKX scores -10.0 ("),
        ({"linkx": 0.71, "gbdt": 0.7}, "Not measurably"),
        ({"linkx": 0.8, "gbdt": 0.7, "mlp": 0.8}, "Not measurably"),
        ({"mine": 0.8, "gbdt": 0.7}, "Yes, if this model uses it"),
        ({"linkx": 0.8, "mlp": 0.7}, "Unknown: add --model gbdt,"),
        ({"gbdt": 0.8, "mlp": 0.7}, "Unknown: add a model that uses the graph"),
    ],
)
def test_summary_states_whether_graph_helped(scores, expected):
    summary = get_summary([make_scored_record(*item) for item in scores.items()])
    assert summary["Did the graph help?"].startswith(expected)


def test_terminal_output_ends_with_model_chosen_on_validation():
    records = [make_scored_record("sgc", 0.6, 0.8), make_scored_record("mlp", 0.7)]
    *_, choice, graph_effect = render_summary(records).splitlines()
    assert choice.startswith("graph: SGC. Test accuracy (%): 60.00; 95% interval 5")
    assert graph_effect.startswith("Did the graph help? Unknown")


def test_summary_compares_models_across_modes():
    records = [make_scored_record("linkx", 0.8, mode="full"), make_scored_record("gbdt", 0.7)]
    summary = get_summary(records)
    assert summary["Chosen model"] == "LINKX (full batch, fp32)"
    assert summary["Did the graph help?"].startswith("Yes")


def test_interval_without_jackknife_scores_is_marked():
    table = build_table(make_runs("mlp", [0.7, 0.72]), "summary")
    assert get_texts(table)["graph"]["95% interval"].endswith("(runs only)")
    assert "omits the error from the choice of test nodes" in join_notes(table)


def test_html_opens_with_escaped_summary_of_binary_task():
    dataset = make_dataset(task="binary", positive_class=MARKUP_NAME, positive_index=0)
    counts = {"test_count": 1000, "test_positive_count": 12, "average_precision": 0.4}
    record = make_scored_record("mlp", 0.9, dataset=dataset, **counts)
    page = build_document([record], [], plots=False).render_files()["report.html"].decode()
    summary = page.split("<h2")[1]
    assert "with 12 of 1,000 test nodes" in summary
    assert "average precision is 40.00" in summary
    assert MARKUP_NAME not in page
