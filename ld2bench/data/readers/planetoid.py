"""The Planetoid pickles (cora, citeseer, pubmed), which PyG's reader unpickles unrestricted."""

from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from ld2bench.data.description import DatasetDescription
from ld2bench.data.raw import RawGraph
from ld2bench.data.readers.pickles import load_pickle
from ld2bench.data.splits import assign_splits_from_indices

_VALIDATION_NODE_COUNT = 500


def read(paths: dict[str, Path], description: DatasetDescription) -> RawGraph:
    def load_file(file_role: str) -> Any:
        with paths[file_role].open("rb") as file:
            return load_pickle(file)

    test_nodes = np.loadtxt(paths["test_index"], np.int64, ndmin=1)
    node_count = int(test_nodes.max()) + 1
    stored_rows = sparse.vstack([load_file("allx"), load_file("tx")], format="coo")
    row_count, feature_count = stored_rows.shape
    row_to_node = np.concatenate([np.arange(row_count - len(test_nodes)), test_nodes])

    # Citeseer has 15 node ids without a row. As in PyG, they get zero features and class 0.
    entries = (stored_rows.data, (row_to_node[stored_rows.row], stored_rows.col))
    features = sparse.csr_array(entries, shape=(node_count, feature_count))
    labels = np.zeros(node_count, np.int64)
    labels[row_to_node] = np.vstack([load_file("ally"), load_file("ty")]).argmax(axis=1)

    adjacency_lists = load_file("graph").items()
    arcs = np.array([(source, target) for source, targets in adjacency_lists for target in targets])
    train_count = len(load_file("y"))
    val_nodes = np.arange(train_count, train_count + _VALIDATION_NODE_COUNT)
    split = [np.arange(train_count), val_nodes, test_nodes]
    split_assignment = assign_splits_from_indices([split], node_count)
    return RawGraph(arcs[:, 0], arcs[:, 1], labels, features, split_assignment)
