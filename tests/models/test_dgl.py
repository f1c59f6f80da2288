"""DGL modules and graphs. tox's `dgl` environment runs this file."""

import os
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers.graphs import make_random_adjacency, make_sparse_matrix
from helpers.trials import run_cli, run_trial_in_process

import ld2bench
from ld2bench.models.adapters import adapt_module
from ld2bench.records.store import RecordStore

os.environ.setdefault("DGLBACKEND", "pytorch")
dgl = pytest.importorskip("dgl", reason="needs DGL: python examples/install_dgl.py")

pytestmark = pytest.mark.user_models

EXAMPLE = Path(__file__).parents[2] / "examples" / "dgl_model.py"


class NeighborSum(torch.nn.Module):
    def forward(self, g, features):
        return dgl.ops.copy_u_sum(g, features)


@pytest.mark.integration
def test_dgl_example_learns_in_both_modes(easy_dataset, tmp_path):
    modes = "--mode", "minibatch", "--mode", "full"
    options = "--runs", 1, "--set", "epochs=15", "--threads", 1, "--out", tmp_path
    process = run_cli(
        "run", "--dataset", easy_dataset.directory, "--model", EXAMPLE, *modes, *options
    )
    assert process.returncode == 0, process.stderr
    records, _ = RecordStore(tmp_path).load_records()
    assert sorted(record.label for record in records) == ["dgl_model", "dgl_model-GS"]
    assert min(record.measures.score for record in records) > 0.9


def test_dgl_module_aggregates_over_batch_edges():
    adjacency = make_random_adjacency(12, directed=True, isolated=2)
    x = np.random.default_rng(0).normal(size=(12, 3)).astype(np.float32)
    model = adapt_module(NeighborSum)
    inputs = model.precompute(ld2bench.Graph(make_sparse_matrix(adjacency), x), model.Config())
    network = model(model.Config(), ld2bench.Shape(12, 3, 3, True, {}))
    for nodes in (np.arange(12), np.array([0, 2, 3, 5, 8, 11])):
        summed = network(**{name: value.take(nodes) for name, value in inputs.items()})
        np.testing.assert_allclose(summed, adjacency[nodes][:, nodes].T @ x[nodes], atol=1e-6)


def test_load_reads_dgl_features_labels_and_masks():
    adjacency = make_random_adjacency(60, directed=True, isolated=2)
    graph = dgl.graph(adjacency.nonzero(), num_nodes=60)
    labels, split_index = torch.arange(60) % 2, torch.arange(60) // 20
    graph.ndata.update({"feat": torch.eye(2)[labels], "label": labels})
    for number, name in enumerate(["train", "val", "test"]):
        graph.ndata[f"{name}_mask"] = split_index == number

    dataset = ld2bench.load(graph, directed=True)
    np.testing.assert_array_equal(dataset.indices, adjacency.nonzero()[1])
    np.testing.assert_array_equal(np.diff(dataset.indptr), adjacency.sum(axis=1))
    np.testing.assert_array_equal(dataset.labels, labels)
    np.testing.assert_array_equal(dataset.split(0, 0), np.arange(60).reshape(3, 20))
    assert run_trial_in_process(dataset, EXAMPLE, mode="full", epochs=30).measures.score > 0.9
