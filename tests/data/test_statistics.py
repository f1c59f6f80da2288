import json

import numpy as np
import pytest

from ld2bench.data.loading import load
from ld2bench.data.statistics import compute_statistics

FILES_WITH_SELF_LOOP = {
    "nodes.csv": "id,label\n0,a\n1,a\n2,b\n3,b\n",
    "edges.csv": "u,v\n0,1\n1,2\n2,2\n",
}


@pytest.mark.parametrize(
    ("label", "split_name", "leaked_count"), [("a", "test", 1), ("b", "test", 0), ("a", "train", 0)]
)
def test_stats_counts_leaves_of_one_hub_without_warning(
    write_files, run_cli_in_process, label, split_name, leaked_count
):
    node_table = f"id,label,split\n0,a,train\n1,{label},{split_name}\n2,b,val\n3,b,test\n"
    directory = write_files({"nodes.csv": node_table, "edges.csv": "u,v\n0,2\n1,2\n2,3\n3,3\n"})
    result = run_cli_in_process("data", "stats", directory, "--json")
    assert json.loads(result.stdout)[0]["leaked_test_nodes"] == leaked_count
    assert "leak across splits" not in result.stderr


@pytest.mark.parametrize(
    ("hub_count", "degree", "expected_fraction"), [(200, 6, 0.4), (3, 3, None), (20, 1, None)]
)
def test_duplicates_are_flagged_unless_degrees_explain_them(hub_count, degree, expected_fraction):
    rng = np.random.default_rng(0)
    neighbors = np.array([rng.choice(hub_count, degree, replace=False) for _ in range(500)])
    labels = np.arange(500) % 2
    neighbors[400:] = neighbors[300:400]
    edges = np.column_stack([np.arange(500).repeat(degree), neighbors.ravel()])
    statistics = compute_statistics(load(edges, labels=labels, directed=True))
    assert statistics["duplicated_nodes"] >= 200
    assert statistics["duplicate_fraction"] == expected_fraction
    assert bool(statistics["warnings"]) == (expected_fraction is not None)


def test_stats_prints_table_and_cleaning_counts(write_files, run_cli_in_process):
    result = run_cli_in_process("data", "stats", write_files(FILES_WITH_SELF_LOOP, "a|b"))
    cells = [cell.strip() for cell in result.stdout.splitlines()[2].split(" | ")]
    assert cells[:7] == ["| a\\|b", "4", "2", "1.00", "1", "2", "0"]
    assert cells[7:11] == ["0.500", "0.000", "-0.333", "50.00%"]
    assert "dropped 1 self-loops" in result.stdout


def test_stats_continues_after_unavailable_dataset(
    write_files, run_cli_in_process, monkeypatch, tmp_path
):
    monkeypatch.setenv("LD2BENCH_DATA", str(tmp_path))
    result = run_cli_in_process("data", "stats", "pokec", write_files(FILES_WITH_SELF_LOOP))
    assert result.returncode == 1
    assert "pokec is unavailable" in result.stderr
    assert "dropped 1 self-loops" in result.stdout


def test_single_label_statistics_are_undefined_for_multilabel_dataset():
    dataset = load([(0, 1), (1, 2), (2, 0)], labels=[[1, 1], [0, 1], [0, 0]])
    statistics = compute_statistics(dataset)
    for key in ("homophily_1hop", "homophily_2hop", "majority_accuracy"):
        assert statistics[key] is None


def test_stats_counts_positives_of_each_split(write_files, run_cli_in_process):
    rows = ["0,ok,train", "1,fraud,train", "2,ok,train", "3,ok,val", "4,fraud,test", "5,,test"]
    files = {"nodes.csv": "\n".join(["id,label,split", *rows]), "edges.csv": "u,v\n0,1\n"}
    assert (
        "split: 3 train (1 positive), 1 val (0 positive), 1 test (1 positive); "
        "the positive class is 'fraud'"
    ) in run_cli_in_process("data", "stats", write_files(files)).stdout
