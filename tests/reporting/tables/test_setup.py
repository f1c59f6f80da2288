"""The tables of datasets, settings and failures."""

from helpers.records import make_dataset, make_record, make_runs
from helpers.report_tables import build_table, get_texts


def test_tables_show_failure_status_and_reason():
    records = [
        make_record("mlp", status="oom"),
        make_record("pprgo", status="timeout"),
        make_record("sgc", status="timeout", timeout_s=90),
        *make_runs("gcn", [0.5, 0.7]),
        make_record("gcn", run=2, status="error"),
        make_record("linkx", None, notes=["The test nodes have one class."]),
    ]
    assert [row["graph"] for row in get_texts(build_table(records, "scores")).values()][:5] == [
        "(OOM)",
        "(>12h)",
        "(>90s)",
        "60.00 ± 14.14 (n=2, 1 error)",
        "(undefined)",
    ]
    assert get_texts(build_table(records, "efficiency"))["MLP"]["graph Learn"] == "(OOM)"
    reasons = get_texts(build_table(records, "failures"), key_count=2)
    assert list(reasons["graph", "GCN"].values()) == [
        "1 of 3",
        "(error)",
        "train",
        "ended in error",
    ]
    assert reasons["graph", "LINKX"]["Reason"] == "The test nodes have one class."


def test_settings_tables_show_values_with_source():
    settings = {"lr": 0.001, "hops": 4, "channels": ["spectral", "identity"]}
    record = make_record(settings=settings, settings_source="search, 40 trials")
    assert get_texts(build_table([record], "settings"), key_count=2)["graph", "MLP"] == {
        "lr": "0.001",
        "Source": "search, 40 trials",
    }
    assert (
        build_table([record], "other-settings").rows[0][2].text
        == "channels=[spectral, identity], hops=4"
    )


def test_tables_mark_generated_datasets():
    records = [make_record(dataset=make_dataset("synth", origin="generated"))]
    assert "Generated, not real data: synth." in build_table(records, "scores").notes
    row = get_texts(build_table(records, "datasets"))["synth"]
    assert (row["Notes"], row["Degree"], row["H1"], row["H2"]) == (
        "generated",
        "10.00",
        "0.250",
        "–",
    )


def test_datasets_table_shows_split_sizes():
    records = [make_record(run=run, train_count=1200 + run, test_count=9) for run in range(2)]
    row = get_texts(build_table(records, "datasets"))["graph"]
    assert (row["Train"], row["Validation"], row["Test"]) == ("1,200–1,201", "–", "9")


def test_report_states_ignored_inputs_warnings_and_versions():
    records = [make_record(dataset_notes=["Unused: id2."], notes=["NaN."], versions={"torch": "2"})]
    assert get_texts(build_table(records, "dataset-notes")) == {"graph": {"Note": "Unused: id2."}}
    assert get_texts(build_table(records, "warnings"))["graph"]["Warning"] == "NaN."
    assert build_table(records, "environments").rows[0][-1].text == "torch 2"
