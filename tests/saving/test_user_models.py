"""`predict` with users' models: finding their code, and their node-indexed state."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from helpers.saved_models import Tables, assert_equal_probabilities, train_and_save
from sklearn.linear_model import LogisticRegression
from torch import nn
from torch_geometric.nn import GCNConv, RGCNConv, SAGEConv

from ld2bench import InputError, Model, Rows

EXAMPLE_PATH = Path(__file__).parents[2] / "examples" / "pyg_model.py"


class LazyTiedNet(nn.Module):
    def __init__(self, out_channels):
        super().__init__()
        self.conv, self.first = SAGEConv(-1, 8), nn.Linear(8, 8)
        self.second, self.output = self.first, nn.Linear(8, out_channels)

    def forward(self, x, edge_index):
        return self.output(self.second(self.first(self.conv(x, edge_index)).relu()))


class SamplingNet(nn.Module):
    def __init__(self, in_channels, out_channels):
        super().__init__()
        self.conv = GCNConv(in_channels, out_channels)

    def forward(self, x, edge_index):
        return self.conv(nn.functional.dropout(x, training=True), edge_index)


class LabelNet(nn.Module):
    def __init__(self, out_channels):
        super().__init__()
        self.embedding, self.conv = nn.Embedding(out_channels + 1, 4), GCNConv(4, out_channels)

    def forward(self, x, edge_index, y):
        return self.conv(self.embedding(y + 1), edge_index)


class DegreeNet(nn.Module):
    def __init__(self, in_channels, out_channels):
        super().__init__()
        self.linear = nn.Linear(in_channels, out_channels)

    def precompute(self, x, edge_index):
        self.register_buffer("degree", edge_index[0].bincount(minlength=len(x)).float())

    def forward(self, x, edge_index, n_id):
        return self.linear(x * self.degree[n_id, None])


class EmbeddingNet(nn.Module):
    def __init__(self, num_nodes, out_channels):
        super().__init__()
        self.embedding = nn.Embedding(num_nodes, out_channels)

    def forward(self, x, edge_index, n_id):
        return self.embedding(n_id)


class RandomFeatureNet(nn.Module):
    def __init__(self, out_channels):
        super().__init__()
        self.linear = nn.Linear(3, out_channels)

    def precompute(self, x, edge_index):
        return {"noise": torch.tensor(np.random.default_rng().random((len(x), 3), np.float32))}

    def forward(self, noise):
        return self.linear(noise)


class RelationalNet(nn.Module):
    def __init__(self, in_channels, out_channels):
        super().__init__()
        self.conv = RGCNConv(in_channels, out_channels, 2)

    def forward(self, x, edge_index, edge_type):
        return self.conv(x, edge_index, edge_type)


class EigenvectorModel(Model):
    @staticmethod
    def precompute(graph, config):
        _, vectors = np.linalg.eigh(graph.adjacency.to_scipy().toarray())
        return {"vectors": Rows(vectors[:, -24:]).standardized()}  # the signs are arbitrary

    def __init__(self, config, shape):
        super().__init__(config, shape)
        self.linear = nn.Linear(shape.widths["vectors"], shape.classes)

    def forward(self, vectors):
        return self.linear(vectors)


class FittedModel(EigenvectorModel):
    @staticmethod
    def precompute(graph, config):
        rng = np.random.default_rng()
        scale = graph.fit_values("scale", lambda: rng.random(4))
        rows = graph.fit_rows("noise", lambda: rng.random((graph.nodes, 4)), lambda rows: rows)
        return {"vectors": Rows(rows.values * scale)}


@pytest.mark.parametrize(
    "model", [LazyTiedNet, LabelNet, DegreeNet, FittedModel, LogisticRegression()], ids=str
)
def test_model_predicts_for_grown_graph(model, dataset, tables, tmp_path):
    settings = {"epochs": 2} if isinstance(model, type) else {}
    trial = train_and_save(dataset, model, tmp_path, **settings)
    actual = tables.grow().shuffle().predict(trial.directory, model=model)
    assert_equal_probabilities(actual, trial.predictions)


def test_sampling_at_inference_repeats_saved_predictions(dataset, tables, tmp_path):
    trial = train_and_save(dataset, SamplingNet, tmp_path, epochs=2)
    actual = tables.predict(trial.directory, model=SamplingNet)
    assert_equal_probabilities(actual, trial.predictions)


@pytest.fixture(
    scope="module",
    params=[
        (EmbeddingNet, "weights 'module.embedding.weight'"),
        (RandomFeatureNet, "input 'noise'"),
        (EigenvectorModel, "input 'vectors'"),
    ],
    ids=lambda parameter: parameter[0].__name__,
)
def node_indexed(request, tables, tmp_path_factory):
    """A model with state for each node, trained on `tables` and two more isolated nodes."""
    model, cause = request.param
    directory = tmp_path_factory.mktemp("model")
    return model, cause, train_and_save(tables.grow().load(), model, directory, epochs=2)


def test_node_indexed_state_is_aligned_by_id(node_indexed, tables):
    model, _, trial = node_indexed
    expected = trial.predictions.drop(["a new", "n010 new"])
    assert_equal_probabilities(tables.predict(trial.directory, model=model), expected)


def test_new_node_error_names_node_indexed_state(node_indexed, tables):
    model, cause, trial = node_indexed
    grown = tables.grow()
    renamed = Tables(grown.edges, grown.nodes.replace("a new", "other"))
    with pytest.raises(InputError, match=f"{cause}.*got 1 new node"):
        renamed.predict(trial.directory, model=model)


@pytest.fixture(scope="module")
def typed_tables(tables):
    types = np.resize(["calls", "pays"], len(tables.edges))
    return Tables(tables.edges.assign(type=types), tables.nodes)


def add_unseen_edge_type(tables):
    edge = pd.DataFrame({"source": ["n001"], "target": ["n050"], "type": ["owns"]})
    return Tables(pd.concat([tables.edges, edge]), tables.nodes)


def test_edge_types_follow_reordered_nodes(typed_tables, tmp_path):
    trial = train_and_save(typed_tables.load(), RelationalNet, tmp_path, epochs=2)
    actual = typed_tables.grow().predict(trial.directory, model=RelationalNet)
    assert_equal_probabilities(actual, trial.predictions)


def test_unseen_edge_type_is_rejected_if_model_uses_types(typed_tables, tmp_path):
    trial = train_and_save(typed_tables.load(), RelationalNet, tmp_path, epochs=1)
    with pytest.raises(InputError, match=r"\(calls, pays\); got owns"):
        add_unseen_edge_type(typed_tables).predict(trial.directory, model=RelationalNet)


def test_unseen_edge_type_is_accepted_if_model_ignores_types(typed_tables, tmp_path):
    trial = train_and_save(typed_tables.load(), "mlp", tmp_path, epochs=1)
    actual = add_unseen_edge_type(typed_tables).predict(trial.directory)
    assert_equal_probabilities(actual, trial.predictions)


@pytest.fixture(scope="module")
def file_trial(dataset, tmp_path_factory):
    return train_and_save(dataset, EXAMPLE_PATH, tmp_path_factory.mktemp("file"), epochs=2)


def test_stored_source_is_not_executed_unless_named(file_trial, tables, tmp_path):
    directory = shutil.copytree(file_trial.directory, tmp_path / "model")
    (directory / "source" / "pyg_model.py").write_text("raise SystemExit('executed')")
    with pytest.raises(InputError, match=r"--model .*model/source/pyg_model\.py"):
        tables.predict(directory)


def test_stored_source_reproduces_predictions(file_trial, tables):
    source_path = file_trial.directory / "source" / "pyg_model.py"
    actual = tables.predict(file_trial.directory, model=source_path)
    assert_equal_probabilities(actual, file_trial.predictions)


def write_edited_example(directory, old, new):
    path = directory / "edited.py"
    path.write_text(EXAMPLE_PATH.read_text().replace(old, new))
    return path


def test_changed_source_is_rejected(file_trial, tables, tmp_path):
    path = write_edited_example(tmp_path, ".relu()", ".tanh()")
    with pytest.raises(InputError, match="differs from the code that was trained"):
        tables.predict(file_trial.directory, model=path)


def test_changed_source_is_accepted_on_request(file_trial, tables, tmp_path):
    path = write_edited_example(tmp_path, "An ordinary", "A plain")
    actual = tables.predict(file_trial.directory, model=path, allow_changed_source=True)
    assert_equal_probabilities(actual, file_trial.predictions)


def test_changed_architecture_error_names_weights(file_trial, tables, tmp_path):
    path = write_edited_example(tmp_path, "self.second", "self.last")
    with pytest.raises(InputError, match=r"saved weights .* Missing key.*module\.last"):
        tables.predict(file_trial.directory, model=path, allow_changed_source=True)
