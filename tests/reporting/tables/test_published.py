"""The tables that compare published values with measured ones."""

import pytest
from helpers.records import make_dataset, make_record
from helpers.report_tables import build_table, build_tables, get_texts, join_notes

PAPER = {"origin": "catalogue", "protocol": "paper", "metric": "micro_f1"}
STANDARD = {"origin": "catalogue", "metric": "roc_auc", "task": "binary", "official_splits": 10}
ACTOR_RECORDS = [
    make_record(model, 0.35, dataset=make_dataset("actor", **PAPER))
    for model in ("mixhop", "ld2", "mine")
]


def test_published_scores_table_shows_gaps_and_flags():
    scores = build_table(ACTOR_RECORDS, "published-scores")
    assert get_texts(scores) == {
        "MIXHOP": {"actor Measured": "35.00", "actor Published": "33.24ab", "actor Gap": "+1.76"},
        "ld2": {"actor Measured": "35.00", "actor Published": "33.04", "actor Gap": "+1.96"},
    }
    assert "Table 6 of the LD² paper" in join_notes(scores)
    assert "(a) Equals this model's score on another dataset" in join_notes(scores)


def test_published_costs_table_shows_both_learn_times():
    costs = get_texts(build_table(ACTOR_RECORDS, "published-costs"), key_count=2)["actor", "ld2"]
    assert (costs["Measured Learn"], costs["Published Learn"]) == ("0.50+2.00", "0.42+0.90")


def test_published_datasets_table_shows_both_edge_counts():
    sizes = get_texts(build_table(ACTOR_RECORDS, "published-datasets"))["actor"]
    assert (sizes["Measured Edges"], sizes["Published Edges"]) == ("5,000", "34,259a")


@pytest.mark.parametrize(
    ("dataset", "model", "mode", "expected"),
    [
        (make_dataset("actor", **PAPER), "ld2", "full", "33.35"),
        (make_dataset("actor", **PAPER | {"metric": "accuracy"}), "ld2", "minibatch", "33.04"),
        (make_dataset("wiki", **PAPER), "pprgo", "minibatch", "(>12h)"),
        (make_dataset("tolokers", **STANDARD), "resgcn", "full", "83.64 ± 0.67"),
        (make_dataset("actor", **PAPER | {"origin": "user"}), "ld2", "full", None),
        (make_dataset("actor", **PAPER | {"origin": "generated"}), "ld2", "full", None),
        (make_dataset("tolokers", **PAPER | {"metric": "roc_auc"}), "ld2", "minibatch", None),
        (make_dataset("tolokers", **STANDARD), "ld2", "minibatch", None),
        (make_dataset("tolokers", **STANDARD), "gcn", "full", None),
        (make_dataset("tolokers", **STANDARD | {"official_splits": 0}), "resgcn", "full", None),
    ],
)
def test_published_score_requires_equal_conditions(dataset, model, mode, expected):
    tables = build_tables([make_record(model, dataset=dataset, mode=mode)], "published-scores")
    assert [table.rows[0][2].text for table in tables] == ([expected] if expected else [])


def test_best_published_table_selects_model_by_validation_score():
    dataset = make_dataset("minesweeper", **STANDARD)
    records = [
        make_record("mlp", 0.6, dataset=dataset, val_score=0.7),
        make_record("sgc", 0.9, dataset=dataset, val_score=0.65),
    ]
    row = get_texts(build_table(records, "published-best"))["minesweeper"]
    assert list(row.values()) == ["MLP", "CSNN", "60.00", "99.07 ± 0.25", "-39.07"]
