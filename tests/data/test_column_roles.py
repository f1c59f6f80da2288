"""Ids, joined tables, in-memory tables, and the report of every column's role."""

import json

import networkx as nx
import numpy as np
import pytest

from ld2bench.data.loading import load
from ld2bench.errors import InputError

IDS = np.arange(60)


@pytest.fixture
def expected_digest(load_frames, node_frame):
    return load_frames(node_frame).info.digest


@pytest.mark.parametrize("names", [{"id": "node_id", "label": "Class"}, {"id": "user_id"}])
def test_conventional_headers_need_no_description(load_frames, node_frame, expected_digest, names):
    assert load_frames(node_frame[::-1].rename(columns=names)).info.digest == expected_digest


def test_row_index_is_the_id_without_id_column(load_frames, node_frame, expected_digest):
    assert load_frames(node_frame.drop(columns="id")).info.digest == expected_digest


def test_row_index_is_rejected_if_a_column_may_be_the_id(load_frames, node_frame):
    with pytest.raises(InputError, match=r"'member'. Set `id`"):
        load_frames(node_frame[::-1].rename(columns={"id": "member"}))


def test_saved_pandas_index_is_the_id(write_files, node_frame, edge_frame, expected_digest):
    nodes = node_frame[::-1].drop(columns="id").to_csv()
    dataset = load(write_files({"nodes.csv": nodes, "edges.csv": edge_frame.to_csv(index=False)}))
    assert (dataset.info.digest, dataset.manifest.notes) == (expected_digest, [])


@pytest.mark.parametrize("label_columns", [["label"], ["id", "label"]])
def test_feature_table_is_joined_on_its_ids(
    load_frames, node_frame, expected_digest, label_columns
):
    tables = {"features": node_frame[["id", "x"]][::-1], "labels": node_frame[label_columns]}
    assert load_frames(tables=tables).info.digest == expected_digest


def test_node_without_row_in_label_table_is_unlabeled(load_frames, node_frame):
    tables = {"features": node_frame[["id", "x"]], "labels": node_frame[["id", "label"]][:9:-1]}
    assert np.array_equal(load_frames(tables=tables).labels, np.where(IDS < 10, -1, IDS % 3))


def test_table_without_ids_is_rejected_beside_other_ids(load_frames, node_frame):
    tables = {"features": node_frame[["id", "x"]] + 1, "labels": node_frame[["label"]]}
    with pytest.raises(InputError, match="`id = false`"):
        load_frames(tables=tables)


@pytest.mark.parametrize(
    "rows",
    [
        [f"{index} {(index + 1) % 3}" for index in IDS],
        [f"{index} {'bca'[index % 3]}" for index in IDS[::-1]],
        [str((index + 1) % 3) for index in IDS],
        ["bca"[index % 3] for index in IDS],
    ],
)
def test_label_file_needs_no_header(write_files, edge_frame, rows):
    files = {"labels.txt": "\n".join(rows), "edges.csv": edge_frame.to_csv(index=False)}
    assert np.array_equal(load(write_files(files)).labels, (IDS + 1) % 3)


def test_frames_equal_files(node_frame, edge_frame, expected_digest):
    assert load(edge_frame, nodes=node_frame[::-1]).info.digest == expected_digest


def test_frames_with_other_class_names_are_not_a_cache_hit(node_frame, edge_frame):
    load(edge_frame, nodes=node_frame)
    dataset = load(edge_frame, nodes=node_frame.assign(label=node_frame.label + 1))
    assert dataset.manifest.class_names == ["1", "2", "3"]


def test_networkx_graph_equals_files(node_frame, edge_frame, expected_digest):
    graph = nx.from_pandas_edgelist(edge_frame[::-1])
    nx.set_node_attributes(graph, node_frame[["label", "x"]].to_dict("index"))
    assert load(graph).info.digest == expected_digest


def test_networkx_arguments_follow_the_node_order():
    graph = nx.path_graph("dcba")
    dataset = load(
        graph,
        labels=[0, 0, 1, 1],
        features=[[1, 2], [3, 4], [5, 6], [7, 8]],
        split=([0, 3], [1], [2]),
    )
    assert dataset.read_node_ids().tolist() == list("abcd")
    assert (dataset.labels.tolist(), dataset.features[:, 0].tolist()) == (
        [1, 1, 0, 0],
        [7, 5, 3, 1],
    )
    assert dataset.split_assignments.tolist() == [[0, 2, 1, 0]]


def test_array_names_match_in_any_case(load_arrays):
    assert load_arrays({"X": np.ones((60, 4))}).info.features == 4


def test_unused_array_is_named(load_arrays, caplog):
    load_arrays({"embedding": np.ones((60, 4))})
    assert "'embedding' is ignored" in caplog.text


@pytest.mark.parametrize("protocol", ["standard", "paper"])
def test_node_attributes_exclude_labels_and_masks(edge_frame, protocol):
    class Graph:
        edge_index = edge_frame[1:-1].to_numpy().T

        def to_dict(self):
            positions = np.column_stack([IDS / 7, IDS / 9])
            extra = {"kind": 5 - IDS % 3, "y_noisy": IDS % 2, "is_seed": IDS < 9, "pos": positions}
            return {"edge_index": self.edge_index, "y": IDS % 3, **extra}

    dataset = load(Graph(), protocol=protocol)
    assert list(dataset.node_attributes) == ["pos"]
    assert np.array_equal(dataset.node_attributes["pos"][:, 0], dataset.read_node_ids() / 7)


@pytest.fixture
def graph_directory(write_files, node_frame, edge_frame):
    nodes = node_frame.assign(name=[f"n{index}" for index in IDS])
    edges = edge_frame.assign(weight=2, time=IDS / 7)
    files = {"nodes.csv": nodes.to_csv(index=False), "edges.csv": edges.to_csv(index=False)}
    return write_files(files | {"dataset.json": '{"license": "CC0"}'})


def test_stats_json_lists_the_role_of_every_column(graph_directory, run_cli_in_process):
    (summary,) = json.loads(run_cli_in_process("data", "stats", graph_directory, "--json").stdout)
    assert {column["name"]: column["role"] for column in summary["columns"]} == {
        "id": "id",
        "label": "label",
        "x": "feature",
        "name": "unused",
        "source": "source",
        "target": "target",
        "weight": "edge weight",
        "time": "unused",
    }


@pytest.mark.parametrize(("command", "expected"), [("stats", "feature: x"), ("fetch", "graph\t")])
def test_data_command_continues_after_invalid_graph(
    graph_directory, write_files, run_cli_in_process, command, expected
):
    invalid = write_files({"nodes.csv": "id,x\n0,1\n", "edges.csv": "u,v\n0,0\n"}, "invalid")
    result = run_cli_in_process("data", command, invalid, graph_directory)
    assert result.returncode == 2
    assert "Unknown column 'label'" in result.stderr
    assert expected in result.stdout
