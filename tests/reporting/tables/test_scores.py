"""The tables of test scores."""

from helpers.records import make_dataset, make_record
from helpers.report_tables import build_table, get_texts, join_notes

from ld2bench.reporting.report import render_summary

DATASET_A, DATASET_B = make_dataset("a"), make_dataset("b")


def test_scores_table_marks_best_two_in_paper_order():
    scores = {"mine": 0.5, "resgcn": 0.4, "linkx": 0.8, "mlp": 0.6, "sgc": 0.7}
    text = render_summary([make_record(model, score) for model, score in scores.items()])
    rows = [line.replace(" ", "").split("|")[1:3] for line in text.splitlines()[4:10]]
    assert rows == [
        ["MLP", "60.00"],
        ["SGC", "_70.00_"],
        ["LINKX", "**80.00**"],
        ["RESGCN", "40.00"],
        ["MINE", "50.00"],
        ["Majorityclass", "30.00"],
    ]


def test_score_tables_mark_majority_level_scores():
    imbalanced = make_dataset(task="binary")
    majority = {"majority_score": 0.8, "majority_accuracy": 0.8}
    records = [
        make_record("mlp", 0.8, dataset=imbalanced, roc_auc=0.5, **majority),
        make_record("sgc", 0.81, dataset=imbalanced, roc_auc=0.7, **majority),
    ]
    scores = build_table(records, "scores")
    assert [row["graph"] for row in get_texts(scores).values()] == ["80.00†", "81.00", "80.00"]
    assert "majority-class baseline" in join_notes(scores)
    two_class = get_texts(build_table(records, "two-class"))
    assert two_class["MLP"] == {
        "graph Accuracy": "80.00†",
        "graph ROC-AUC": "50.00†",
        "graph Avg. precision": "–",
    }
    assert two_class["SGC"] == {
        "graph Accuracy": "81.00",
        "graph ROC-AUC": "70.00",
        "graph Avg. precision": "–",
    }
    assert two_class["Majority class"] == {
        "graph Accuracy": "80.00",
        "graph ROC-AUC": "50.00",
        "graph Avg. precision": "–",
    }


def test_rank_column_excludes_datasets_with_missing_cells():
    records = [
        make_record(model, score, dataset=dataset)
        for model, score in (("mlp", 0.6), ("sgc", 0.5))
        for dataset in (DATASET_A, DATASET_B)
    ]
    records += [
        make_record("gcn", 0.9, dataset=DATASET_A),
        make_record("gcn", 0.4, dataset=DATASET_B),
    ]
    scores = build_table([*records, make_record("sgc", 0.9, dataset=make_dataset("c"))], "scores")
    assert [row["Rank"] for row in get_texts(scores).values()] == ["1.50", "2.50", "2.00", "–"]
    assert "over a, b," in join_notes(scores)


def test_validation_table_shows_validation_scores():
    table = build_table([make_record(score=0.7, val_score=0.8)], "validation")
    assert get_texts(table) == {"MLP": {"graph": "80.00"}}


def test_row_labels_mark_label_inputs_and_training_mode():
    records = [make_record("mine", uses_labels=True), make_record("gcn", training_mode="full")]
    table = build_table(records, "scores")
    assert list(get_texts(table))[:2] == ["GCN [full batch]", "MINE [uses labels]"]
    assert "[uses labels]: training labels are an input of the model." in table.notes


def test_row_label_omits_training_mode_after_errors_only():
    records = [
        make_record("broken", status="error", training_mode="full"),
        make_record("large", status="oom", training_mode="full"),
    ]
    assert list(get_texts(build_table(records, "scores")))[:2] == ["BROKEN", "LARGE [full batch]"]
