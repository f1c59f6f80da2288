"""Score and cost cells."""

import pytest
from helpers.records import make_record, make_runs
from helpers.report_tables import build_table, get_texts, join_notes

from ld2bench.reporting.document import Cell
from ld2bench.reporting.report import render_summary
from ld2bench.reporting.tables.cells import format_quantity, mark_best_cells


def test_score_cell_shows_mean_and_sample_sd():
    scores = build_table(make_runs("mlp", [0.6, 0.7, 0.8]), "scores")
    assert get_texts(scores)["MLP"]["graph"] == "70.00 ± 10.00"
    assert "sample SD" in join_notes(scores)
    assert "n=3" in join_notes(scores)


def test_score_cell_omits_sd_for_single_run():
    text = render_summary([make_record(score=0.7)])
    assert "n=1" in text
    assert " 70.00 |" in text
    assert "± 0.00" not in text


def test_score_cell_shows_non_modal_run_count():
    scores = build_table([make_record("sgc", 0.5), *make_runs("mlp", [0.6, 0.7, 0.8])], "scores")
    assert get_texts(scores)["SGC"]["graph"] == "50.00‡ (n=1)"


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([3, 3, 1], ["best", "best", None]),
        ([3, 2, 2], ["best", "second", "second"]),
        ([2, None, 1], ["best", None, None]),
        ([1, 1], [None, None]),
    ],
)
def test_mark_best_cells_gives_ties_equal_marks(values, expected):
    assert [
        cell.rank_mark for cell in mark_best_cells([Cell("x", value) for value in values])
    ] == expected


def test_format_quantity_shows_two_significant_digits():
    values = [0, 0.00042, 0.00999, 0.0994, 0.0996, 12.345]
    assert list(map(format_quantity, values)) == [
        "0.00",
        "0.00042",
        "0.010",
        "0.099",
        "0.10",
        "12.35",
    ]
