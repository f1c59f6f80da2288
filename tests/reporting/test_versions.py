"""Selection of current versions and sweep points."""

import pytest
from helpers.records import make_dataset, make_record, make_sweep
from helpers.report_tables import build_table, build_tables, get_texts, join_notes

DATASET_A, DATASET_B = make_dataset("a"), make_dataset("b")
SWEEP_SCORES = {128: (0.7, 0.6), 16: (0.5, 0.9)}  # hidden -> (validation, test)
ITERATION_RECORDS = [
    make_record("mine", 0.9, finished="2025-01"),
    make_record("mine", 0.8, finished="2025-02", settings={"lr": 0.1}),
    make_record("mine", 0.7, finished="2025-03", settings={"lr": 0.1}, model_digest="edited"),
    make_record("ablation", 0.6, finished="2025-03", base_model="mine", model_digest="edited"),
]


def get_scores(records, dataset="graph", **options):
    rows = get_texts(build_table(records, "scores", **options))
    return {label: row[dataset] for label, row in rows.items() if label != "Majority class"}


def test_tuning_ablation_and_code_edit_give_one_row_per_model():
    assert get_scores(ITERATION_RECORDS) == {"ABLATION": "60.00", "MINE": "70.00"}
    assert "ABLATION is a variant of MINE." in build_table(ITERATION_RECORDS, "scores").notes


def test_all_versions_shows_every_cell():
    scores = get_scores(ITERATION_RECORDS, all_versions=True)
    assert sorted(scores.values()) == ["60.00", "70.00", "80.00", "90.00"]


def test_selected_record_supersedes_later_version():
    reverted = make_record("mine", 0.9, finished="2025-01", selected="2025-04")
    records = [reverted, *ITERATION_RECORDS[1:]]
    assert get_scores(records)["MINE"] == "90.00"


def test_variant_of_earlier_code_is_omitted():
    variant = make_record("ablation", 0.6, finished="2025-02", base_model="mine")
    records = [*ITERATION_RECORDS[:3], variant]
    assert get_scores(records) == {"MINE": "70.00"}
    assert "code has changed: ABLATION on graph." in join_notes(build_table(records, "scores"))
    assert get_scores(records, all_versions=True)["ABLATION"] == "60.00"


@pytest.mark.parametrize(("finished", "digest"), [("2025-04", "m" * 20), ("2025-02", "other file")])
def test_variant_with_deliberately_other_code_is_kept(finished, digest):
    variant = make_record("old", 0.6, finished=finished, base_model="mine", model_digest=digest)
    records = [*ITERATION_RECORDS[:3], variant]
    assert get_scores(records) == {"MINE": "70.00", "OLD": "60.00"}
    assert "a different version of its code" in join_notes(build_table(records, "scores"))


def test_row_never_mixes_code_versions():
    records = [
        make_record("mlp", dataset=DATASET_B),
        make_record("mine", dataset=DATASET_B),
        make_record("mine", dataset=DATASET_A, model_digest="edited", finished="2026"),
    ]
    assert get_scores(records, "b")["MINE"] == "–"
    assert "code has changed: MINE on b." in join_notes(build_table(records, "scores"))


def test_sweep_is_represented_by_best_validation_score():
    records = make_sweep("mine", "hidden", SWEEP_SCORES)
    assert get_scores(records) == {"MINE": "60.00"}
    assert "best validation score: MINE." in join_notes(build_table(records, "scores"))


def test_sweep_does_not_supersede_plain_result():
    records = [
        make_record("mine", 0.4),
        *make_sweep("mine", "hidden", SWEEP_SCORES, finished="2026"),
    ]
    assert get_scores(records) == {"MINE": "40.00"}


def test_sweep_table_includes_untagged_point_in_numeric_order():
    records = [make_record("mine", 0.4), *make_sweep("mine", "hidden", SWEEP_SCORES)]
    assert list(get_texts(build_table(records, "sweep")).items()) == [
        ("16", {"graph Validation": "50.00", "graph Test": "90.00"}),
        ("64", {"graph Validation": "40.00", "graph Test": "40.00"}),
        ("128", {"graph Validation": "70.00", "graph Test": "60.00"}),
    ]


def test_sweep_table_marks_only_best_validation_score():
    table = build_table(make_sweep("mine", "hidden", SWEEP_SCORES), "sweep")
    assert [cell.text for row in table.rows for cell in row if cell.rank_mark] == ["70.00"]


def test_earlier_sweep_requires_all_versions():
    records = make_sweep("mine", "hidden", SWEEP_SCORES)
    records += make_sweep("mine", "hidden", {8: (0.4, 0.4)}, settings={"lr": 0.5}, finished="2026")
    assert list(get_texts(build_table(records, "sweep"))) == ["8"]
    rows = get_texts(build_table(records, "sweep", all_versions=True), key_count=2)
    assert list(rows) == [("8", "0.5"), ("16", "0.01"), ("128", "0.01")]


def test_sweeps_of_different_settings_get_separate_tables():
    records = make_sweep("mine", "hidden", SWEEP_SCORES) + make_sweep("mine", "lr", {1: (0.4, 0.4)})
    assert len({table.name for table in build_tables(records, "sweep")}) == 2
