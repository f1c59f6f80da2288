"""Every file format gives the same dataset as CSV tables, with no description."""

import gzip
import json

import networkx as nx
import numpy as np
import pandas as pd
import pytest
import torch
from scipy import io as scipy_io
from scipy import sparse

from ld2bench.data.loading import load
from ld2bench.errors import InputError

NODE_COUNT = 12
IDS = np.arange(NODE_COUNT)
LABELS = IDS % 3
FEATURES = np.random.default_rng(0).integers(1, 99, (NODE_COUNT, 3)) / 4
EDGES = np.array([(node, (node + step) % NODE_COUNT) for step in (3, 1) for node in IDS])
ADJACENCY = sparse.coo_array((np.ones(len(EDGES)), EDGES.T))
EDGE_FRAME = pd.DataFrame(EDGES, columns=["source", "target"])
NODE_FRAME = pd.DataFrame(FEATURES, columns=["a", "b", "c"]).assign(id=IDS, label=LABELS)


def write_nodes(directory):
    NODE_FRAME.to_csv(directory / "nodes.csv", index=False)


def write_edges(directory):
    EDGE_FRAME.to_csv(directory / "edges.csv", index=False)


def write_edgelist(directory):
    write_nodes(directory)
    nx.write_edgelist(nx.DiGraph(EDGES.tolist()), directory / "ring.edgelist")
    return directory / "ring.edgelist"


def write_snap(directory):
    write_nodes(directory)
    np.savetxt(directory / "ring.txt.gz", EDGES, "%d", "\t", header="Ring\nFromNodeId\tToNodeId")
    (directory / "README.txt").write_text("A ring.")


def write_savetxt_arrays(directory):
    for name, array in {"edges": EDGES, "features": FEATURES, "labels": LABELS}.items():
        np.savetxt(directory / f"{name}.txt", array)


def write_savetxt_node_table(directory):
    write_edges(directory)
    np.savetxt(directory / "nodes.txt", NODE_FRAME, header=" ".join(NODE_FRAME))


def write_npy_arrays(directory):
    for name, array in {"edge_index": EDGES.T, "features": FEATURES, "labels": LABELS}.items():
        np.save(directory / name, array)


def write_matrix_market(directory):
    scipy_io.mmwrite(directory / "ring.mtx", ADJACENCY + ADJACENCY.T, symmetry="symmetric")
    scipy_io.mmwrite(directory / "features.mtx", sparse.coo_array(FEATURES))
    scipy_io.mmwrite(directory / "labels.mtx", LABELS[:, None])


def write_workbook(directory):
    with pd.ExcelWriter(directory / "ring.xlsx") as writer:
        pd.DataFrame({"about": ["A ring"]}).to_excel(writer, sheet_name="Notes")
        NODE_FRAME.to_excel(writer, sheet_name="Nodes", index=False, startrow=2, startcol=1)
        EDGE_FRAME.to_excel(writer, sheet_name="Edge list")
    return directory / "ring.xlsx"


def write_two_workbooks(directory):
    with pd.ExcelWriter(directory / "nodes.xlsx") as writer:
        pd.DataFrame({"about": ["A ring"]}).to_excel(writer, sheet_name="Notes")
        NODE_FRAME.to_excel(writer, index=False)
    EDGE_FRAME.to_excel(directory / "edges.xlsx", index=False, header=False, startcol=2)


def build_networkx_graph(label_name):
    graph = nx.Graph()
    nodes = NODE_FRAME.set_index("id").rename(columns={"label": label_name})
    graph.add_nodes_from(nodes.to_dict("index").items())
    graph.add_edges_from(EDGES.tolist())
    return graph


def write_graphml(directory):
    nx.write_graphml(build_networkx_graph("label"), directory / "ring.graphml")


def write_gml(directory):
    nx.write_gml(build_networkx_graph("class"), directory / "ring.gml.gz")
    return directory / "ring.gml.gz"


def write_torch_dictionary(directory):
    arrays = {"x": FEATURES, "y": LABELS, "edge_index": EDGES.T}
    torch.save({key: torch.tensor(array) for key, array in arrays.items()}, directory / "ring.pt")
    return directory / "ring.pt"


def write_geom_gcn(directory, feature_name="feature", vectors=FEATURES):
    cells = [",".join(map(str, vector)) for vector in vectors]
    nodes = pd.DataFrame({"node_id": IDS, feature_name: cells, "label": LABELS})[::-1]
    nodes.to_csv(directory / "out1_node_feature_label.txt", sep="\t", index=False)
    edge_path = directory / "out1_graph_edges.txt"
    EDGE_FRAME.to_csv(edge_path, sep="\t", index=False, header=["node_id", "node_id"])


def write_musae(directory, vectors=None):
    EDGE_FRAME.to_csv(directory / "ring_edges.csv", index=False, header=["node_1", "node_2"])
    pd.DataFrame({"id": IDS, "target": LABELS}).to_csv(directory / "ring_target.csv", index=False)
    items = list(enumerate(vectors or FEATURES.tolist()))
    (directory / "ring_features.json").write_text(json.dumps(dict(reversed(items))))


@pytest.mark.parametrize(
    "write_graph",
    [
        write_edgelist,
        write_snap,
        write_savetxt_arrays,
        write_savetxt_node_table,
        write_npy_arrays,
        write_matrix_market,
        write_workbook,
        write_two_workbooks,
        write_graphml,
        write_gml,
        write_torch_dictionary,
        write_geom_gcn,
        write_musae,
    ],
)
def test_file_format_gives_the_source_arrays(tmp_path, write_graph):
    dataset = load(write_graph(tmp_path) or tmp_path)
    assert np.array_equal(dataset.adjacency().toarray(), (ADJACENCY + ADJACENCY.T).toarray())
    assert np.array_equal(dataset.features, FEATURES)
    assert np.array_equal(dataset.labels, LABELS)
    assert dataset.manifest.class_names == ["0", "1", "2"]


@pytest.mark.parametrize(
    "write_graph",
    [write_musae, lambda path, lists: write_geom_gcn(path, "feature(feature_amount:13)", lists)],
    ids=["MUSAE", "Geom-GCN"],
)
def test_index_lists_give_binary_features(tmp_path, to_dense, write_graph):
    index_lists = [[node + 2, 0, 0][: 1 + node % 3] for node in range(NODE_COUNT)]
    write_graph(tmp_path, index_lists)
    expected = [[int(index in indices) for index in range(14)] for indices in index_lists]
    assert to_dense(load(tmp_path).features).tolist() == expected


@pytest.mark.parametrize("label_rows", [np.c_[IDS, (LABELS + 1) % 3], (LABELS + 1) % 3])
def test_integer_label_file_needs_no_header(tmp_path, label_rows):
    np.savetxt(tmp_path / "email.txt", EDGES, "%d")
    np.savetxt(tmp_path / "email-department-labels.txt", label_rows, "%d")
    assert np.array_equal(load(tmp_path).labels, (LABELS + 1) % 3)


def test_matrix_market_values_are_edge_weights(tmp_path):
    NODE_FRAME.assign(id=IDS + 1).to_csv(tmp_path / "nodes.csv", index=False)
    matrix = sparse.csr_array((np.arange(len(EDGES)) + 0.5, EDGES.T))
    scipy_io.mmwrite(tmp_path / "edges.mtx", matrix)
    dataset = load(tmp_path, directed=True)
    actual = sparse.csr_array((dataset.edge_weights, dataset.indices, dataset.indptr))
    assert np.array_equal(actual.toarray(), matrix.toarray())


def test_edgelist_attribute_dictionaries_give_weights_and_types(tmp_path):
    write_nodes(tmp_path)
    edges = [(0, 1, {"weight": np.float64(2.5), "type": "a b"}), (1, 2, {"type": "c"})]
    nx.write_edgelist(nx.DiGraph(edges), tmp_path / "path.edgelist")
    dataset = load(tmp_path, directed=True)
    assert (dataset.edge_weights.tolist(), dataset.edge_types.tolist()) == ([2.5, 1], [0, 1])
    assert dataset.manifest.edge_type_names == ["a b", "c"]


def test_graphml_key_default_applies_to_nodes_without_a_value(tmp_path):
    graph = nx.path_graph(4)
    graph.graph["node_default"] = {"label": "common"}
    graph.nodes[2]["label"] = "rare"
    nx.write_graphml(graph, tmp_path / "path.graphml")
    assert load(tmp_path / "path.graphml").labels.tolist() == [0, 0, 1, 0]


def test_graphml_with_two_graphs_is_rejected(tmp_path):
    writer = nx.GraphMLWriter()
    writer.add_graphs([build_networkx_graph("label")] * 2)
    (tmp_path / "rings.graphml").write_text(str(writer))
    with pytest.raises(InputError, match="one graph; got 2"):
        load(tmp_path)


def test_gml_with_names_values_and_duplicate_edges_is_read(tmp_path):
    nodes = [f'node [ id {node} label "Zoë {node}" value {node % 2} ]' for node in range(4)]
    edges = [f"edge [ source {node} target {node + 1} ]" for node in (0, 1, 1, 2)]
    text = "\n".join(['Creator "x"', "graph", "[", *nodes, *edges, "]"])
    (tmp_path / "path.gml").write_text(text, encoding="utf-8")
    dataset = load(tmp_path / "path.gml")
    assert (dataset.labels.tolist(), dataset.info.edges) == ([0, 1, 0, 1], 3)
    assert dataset.read_node_ids()[0] == "Zoë 0"


def test_unused_worksheet_is_logged(tmp_path, caplog):
    load(write_workbook(tmp_path))
    assert "Unused worksheets in ring.xlsx: 'Notes'" in caplog.text


def test_merged_worksheet_cell_applies_to_all_its_rows(tmp_path):
    write_edges(tmp_path)
    nodes = NODE_FRAME.sort_values("label").set_index(["label", "id"])
    nodes.to_excel(tmp_path / "nodes.xlsx", merge_cells=True)
    assert np.array_equal(load(tmp_path).labels, LABELS)


def test_torch_file_with_other_objects_is_rejected(tmp_path):
    torch.save({"edge_index": NODE_FRAME}, tmp_path / "ring.pt")
    with pytest.raises(InputError, match="objects other than tensors"):
        load(tmp_path / "ring.pt")


@pytest.mark.parametrize("content", [b"", b"graph [ <a", gzip.compress(b"1 2")[:12]], ids=len)
@pytest.mark.parametrize(
    "suffix", [".graphml", ".gml", ".xlsx", ".pt", ".mtx", ".npy", ".json", ".gml.gz"]
)
def test_corrupt_file_error_names_the_file(tmp_path, suffix, content):
    write_nodes(tmp_path)
    path = tmp_path / f"ring{suffix}"
    path.write_bytes(content)
    with pytest.raises(InputError, match=path.name):
        load(path)
