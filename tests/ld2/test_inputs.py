"""The scaling and the storage of LD²'s channels."""

import numpy as np
import pytest
import scipy.sparse
import torch
from helpers.graphs import make_random_adjacency
from helpers.records import make_dataset

from ld2bench import Graph, Shape, SparseMatrix, SparseRows
from ld2bench.kernels.arrays import HOST, move_array
from ld2bench.ld2 import CHANNELS
from ld2bench.ld2.channels import is_spectral
from ld2bench.ld2.model import LD2, Config
from ld2bench.sparse.fitted_state import FittedState, Recording

NODES = np.arange(200)
TRAINING_NODES = np.arange(0, 200, 2)
ADJACENCY = make_random_adjacency(200, 6)
_generator = np.random.default_rng(0)
RARE = (_generator.random((200, 30)) < 0.02).astype(np.float32)
FEATURES = np.hstack([RARE, _generator.random((200, 1)) < 0.5, 5 * RARE[:, :1]], dtype=np.float32)


def fit_inputs(features, adjacency=ADJACENCY, **settings):
    graph = Graph(SparseMatrix.as_adjacency(scipy.sparse.csr_array(adjacency)), features)
    inputs = LD2.precompute(graph, Config(**settings))
    return {name: rows.fit_scaler(TRAINING_NODES) for name, rows in inputs.items()}


def take_dense(rows, nodes=NODES):
    batch = rows.take(nodes)
    return (batch.to_dense() if isinstance(batch, SparseRows) else batch).numpy()


@pytest.mark.parametrize("convert", [np.asarray, scipy.sparse.csr_array])
def test_identity_standardizes_all_but_rare_indicator_columns(convert):
    actual = take_dense(fit_inputs(convert(FEATURES), channels="identity")["identity"])
    np.testing.assert_array_equal(actual[:, :30], 1.5 * RARE)
    np.testing.assert_allclose(actual[TRAINING_NODES, 30:].std(axis=0), 1, 1e-5)


def test_identity_of_saved_model_with_boolean_mask_keeps_rare_columns_unscaled():
    recording = Recording({"values/rare_indicators": np.ones(30, bool)}, is_complete=True)
    adjacency = SparseMatrix.as_adjacency(scipy.sparse.csr_array(ADJACENCY))
    graph = Graph(adjacency, RARE, fitted_state=FittedState(recording))
    rows = LD2.precompute(graph, Config(channels="identity"))["identity"]
    np.testing.assert_array_equal(take_dense(rows.fit_scaler(TRAINING_NODES)), RARE)


def test_identity_standardizes_rare_indicator_columns_if_they_are_few():
    features = (NODES[:, None] < 6).astype(np.float32)
    actual = take_dense(fit_inputs(features, channels="identity")["identity"])
    assert actual[TRAINING_NODES].std() == pytest.approx(1)


def test_identity_of_rare_indicators_stays_sparse_under_dropout():
    rows = fit_inputs(scipy.sparse.csr_array(RARE), channels="identity")["identity"]
    assert isinstance(torch.nn.functional.dropout(rows.take(NODES), 0.5), SparseRows)


@pytest.mark.parametrize("hops", [1, 4, 64])
def test_high_pass_scales_rare_columns_to_quarter_of_feature_norm(hops):
    actual = take_dense(fit_inputs(FEATURES, channels="high_pass", hops=hops)["high_pass"])
    assert 0.2 < np.linalg.norm(actual[:, :30]) / np.linalg.norm(RARE) < 0.3


@pytest.mark.parametrize("device", [HOST, torch.device("cpu:0")])
@pytest.mark.parametrize("is_directed", [False, True])
def test_factored_channels_give_logits_and_gradients_of_dense_channels(is_directed, device):
    adjacency = np.triu(ADJACENCY) if is_directed else ADJACENCY
    channels = [name for name in CHANNELS if not is_spectral(name)]
    shape = Shape(200, 32, 3, is_directed, dict.fromkeys(channels, 32))
    torch.manual_seed(0)
    network = LD2(Config(hidden=8, layers=1), shape)
    nodes = move_array(np.array([7, 3, 150, 42, 199]), device)
    results = []
    for factored in (False, True):
        features = scipy.sparse.csr_array(FEATURES)
        inputs = fit_inputs(features, adjacency, channels=channels, factored=factored)
        assert isinstance(inputs["two_hop"].storage, SparseMatrix) == factored
        logits = network(**{name: rows.move(device).take(nodes) for name, rows in inputs.items()})
        results.append([logits, *torch.autograd.grad(logits.square().sum(), network.parameters())])
    torch.testing.assert_close(results[1], results[0], rtol=1e-3, atol=1e-3)


def test_factored_batch_converts_to_dense_rows():
    expected, actual = (
        take_dense(
            fit_inputs(scipy.sparse.csr_array(FEATURES), factored=factored, rank=2)["two_hop"]
        )
        for factored in (False, True)
    )
    np.testing.assert_allclose(actual, expected, atol=1e-4)


@pytest.mark.parametrize(
    ("sizes", "settings", "expected"),
    [
        ({"nodes": 28_281, "edges": 92_752, "features": 31_241}, {}, True),
        ({"nodes": 28_281, "edges": 92_752, "features": 31_241}, {"input_dropout": 0.3}, False),
        ({"nodes": 28_281, "edges": 9_275_200, "features": 31_241}, {}, False),
        ({"nodes": 3_327, "edges": 4_552, "features": 3_703}, {}, False),
    ],
)
def test_auto_factors_only_large_channels_of_sparse_graphs(sizes, settings, expected):
    info = make_dataset("graph").model_copy(update=sizes)
    assert Config(**settings).for_dataset(info).factored is expected


def test_factored_rejects_input_dropout():
    with pytest.raises(ValueError, match="factored must be auto or false"):
        Config(factored=True, input_dropout=0.5)
