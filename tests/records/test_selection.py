"""The choice of a dataset's best cell."""

from helpers.records import make_record, make_runs

from ld2bench.records.selection import select_best_cell


def test_best_cell_ignores_test_scores():
    cells = [make_runs("mlp", [0.9], val_score=0.6), make_runs("ld2", [0.1], val_score=0.7)]
    assert select_best_cell(cells) is cells[1]


def test_cells_are_compared_on_shared_runs():
    cells = [make_runs("mlp", [0.6, 0.99]), make_runs("ld2", [0.7])]
    assert select_best_cell(cells) is cells[1]


def test_cell_with_failed_run_is_selected_only_without_alternative():
    unreliable = [make_record("ld2", 0.9), make_record("ld2", run=1, status="oom")]
    reliable = make_runs("mlp", [0.5, 0.5])
    assert select_best_cell([unreliable, reliable]) is reliable
    assert select_best_cell([unreliable]) is unreliable


def test_no_cell_is_selected_without_scores():
    assert select_best_cell([[make_record(status="error")]]) is None
