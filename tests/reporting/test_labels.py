"""Labels that distinguish rows and columns."""

import pytest
from helpers.records import make_dataset, make_record
from helpers.report_tables import build_table, get_texts, join_notes

DATASET_A, DATASET_B = make_dataset("a"), make_dataset("b")


def test_per_dataset_settings_produce_one_row():
    records = [
        make_record(dataset=DATASET_A, settings={"lr": 0.1}),
        make_record(dataset=DATASET_B, settings={"lr": 0.2}),
    ]
    assert list(get_texts(build_table(records, "scores"))) == ["MLP", "Majority class"]


@pytest.mark.parametrize(
    ("overrides", "label"),
    [
        ({"settings": {"lr": 0.5, "hidden": 64}}, "MLP (lr=0.5)"),
        ({"settings": {"lr": 0.01, "hidden": 64, "hops": 2}}, "MLP (hops=2)"),
        ({"settings": {"lr": "0.01", "hidden": 64}}, "no. 2"),
        ({"model_digest": "abcdef0123456789"}, "MLP (model source=abcdef01)"),
        ({"protocol_version": 99}, "MLP (protocol version=99)"),
        ({"model": "mine", "label": "MLP"}, "MLP (mine)"),
    ],
)
def test_row_label_names_the_difference(overrides, label):
    rows = get_texts(
        build_table(
            [make_record(score=0.6), make_record(score=0.8, **overrides)],
            "scores",
            all_versions=True,
        )
    )
    assert sorted(row["graph"] for row in rows.values()) == ["30.00", "60.00", "80.00"]
    assert any(label in name for name in rows)


def test_tuned_and_default_settings_produce_two_rows():
    records = [make_record(dataset=DATASET_A), make_record(dataset=DATASET_B)]
    for dataset, lr in ((DATASET_A, 0.1), (DATASET_B, 0.2)):
        records.append(make_record(dataset=dataset, settings={"lr": lr}, settings_source="search"))
    scores = build_table(records, "scores", all_versions=True)
    assert list(get_texts(scores))[:-1] == ["MLP (default)", "MLP (search)"]
    assert "differ in hidden, lr" in join_notes(scores)


def test_long_qualifier_moves_to_note():
    scores = build_table(
        [make_record(settings={"word": letter * 50}) for letter in "xy"],
        "scores",
        all_versions=True,
    )
    assert list(get_texts(scores))[:-1] == ["MLP (version 1)", "MLP (version 2)"]
    assert f"MLP (version 2): word={'y' * 50}." in scores.notes


@pytest.mark.parametrize(
    ("overrides", "label"),
    [
        ({"digest": "0123456789"}, "graph (data 01234567)"),
        ({"directed": True}, "graph (directed)"),
        ({"metric": "roc_auc"}, "graph (ROC-AUC)"),
        ({"digest": "d" * 19 + "e"}, "graph no. 2"),
    ],
)
def test_same_name_datasets_get_distinct_columns(overrides, label):
    row = get_texts(
        build_table(
            [make_record(score=0.6), make_record(score=0.8, dataset=make_dataset(**overrides))],
            "scores",
        )
    )
    assert row["MLP"][label] == "80.00"
    assert sorted(row["MLP"].values()) == ["60.00", "80.00"]
