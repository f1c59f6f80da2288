"""The tables of time and memory."""

import pytest
from helpers.records import make_dataset, make_record, make_runs
from helpers.report_tables import build_table, build_tables, get_texts, join_notes

GPU_FIELDS = {"device": "cuda:0", "gpu": "Big GPU", "peak_gpu_bytes": 3 * 2**30}
MIXED_HARDWARE_RECORDS = [
    make_record(score=0.6, train_s=10),
    make_record(score=0.8, run=1, train_s=1, **GPU_FIELDS),
]


def test_scores_table_pools_runs_across_hardware():
    assert (
        get_texts(build_table(MIXED_HARDWARE_RECORDS, "scores"))["MLP"]["graph"] == "70.00 ± 14.14"
    )


def test_efficiency_table_is_split_by_hardware():
    on_gpu, on_cpu = build_tables(MIXED_HARDWARE_RECORDS, "efficiency")
    assert on_gpu.name != on_cpu.name
    assert list(get_texts(on_gpu)["MLP"].values()) == ["0.50+1.00", "1.70", "0.010", "3.00"]
    assert list(get_texts(on_cpu)["MLP"].values()) == ["0.50+10.00", "1.70", "0.010", "1.00"]
    assert "Big GPU" in join_notes(on_gpu)
    assert "Big GPU" not in join_notes(on_cpu)


def test_costs_table_shows_every_cost():
    costs = build_table([make_record(model_bytes=3 * 2**20)], "costs")
    assert get_texts(costs, key_count=2)["graph", "MLP"] == {
        "Precompute": "0.50",
        "Train": "2.00",
        "Validate": "0.25",
        "Infer": "0.010",
        "To best": "1.70",
        "Epochs": "3",
        "ms/epoch": "666.67",
        "Added RAM": "0.75",
        "RAM": "1.00",
        "Parameters": "1,234",
        "Size": "3.00",
    }


def test_inductive_and_directed_tables_select_matching_datasets():
    datasets = [
        make_dataset("web"),
        make_dataset("web-directed", directed=True),
        make_dataset("lone", directed=True),
        make_dataset("ppi-ind", inductive=True),
    ]
    records = [make_record(dataset=dataset) for dataset in datasets]
    assert build_table(records, "inductive").get_group_spans() == [("", 1), ("ppi-ind", 5)]
    assert build_table(records, "directed").get_group_spans() == [
        ("", 1),
        ("web", 5),
        ("web-directed", 5),
    ]


@pytest.mark.parametrize("overrides", [{"versions": {"torch": "9.9"}}, {"backend": "9.9"}])
def test_costs_are_split_by_versions_and_backend(overrides):
    records = [make_record(train_s=10), make_record(run=1, train_s=1, **overrides)]
    old, new = build_tables(records, "efficiency")
    assert get_texts(old)["MLP"]["graph Learn"] == "0.50+10.00"
    assert get_texts(new)["MLP"]["graph Learn"] == "0.50+1.00"
    assert "9.9" in join_notes(new)


def test_failure_without_backend_stays_in_table():
    records = [make_record(backend="numba"), make_record("sgc", status="oom")]
    assert get_texts(build_table(records, "efficiency"))["SGC"]["graph Learn"] == "(OOM)"


def test_execution_differs_between_models_but_not_within_cell():
    records = [
        *make_runs("mlp", [0.5, 0.5], placement="resident", step_type="captured"),
        make_record("mlp", run=2, train_s=99, placement="streamed", step_type="eager"),
        *make_runs("sgc", [0.5, 0.5], placement="streamed", step_type="eager"),
    ]
    table = build_table(records, "efficiency")
    assert get_texts(table)["MLP"]["graph Learn"] == "0.50+2.00"
    assert "Resident inputs, captured steps: MLP." in table.notes
    assert "Streamed inputs, eager steps: SGC." in table.notes


def test_runs_on_shared_device_are_not_counted_in_costs():
    shared = {"shared_device": True, "train_s": None}
    records = [make_record(), make_record(run=1, **shared), make_record("sgc", **shared)]
    table = build_table(records, "efficiency")
    assert [row["graph Learn"] for row in get_texts(table).values()] == ["0.50+2.00", "–"]
    assert "n=1" in join_notes(table)
    assert "shared the device: SGC." in join_notes(table)


def test_gpu_memory_separates_resident_inputs():
    table = build_table([make_record(resident_input_bytes=2**30, **GPU_FIELDS)], "efficiency")
    row = get_texts(table)["MLP"]
    assert (row["graph GPU working"], row["graph GPU inputs"]) == ("2.00", "1.00")


def test_costs_table_omits_step_type_on_cpu():
    table = build_table([make_record(step_type="eager")], "efficiency")
    assert not any("steps" in note for note in table.notes)
