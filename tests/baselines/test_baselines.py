"""Behavior that is specific to individual baselines."""

import sys

import numpy as np
import pytest
import torch
from helpers.graphs import make_random_adjacency, make_sparse_matrix
from helpers.model_harness import ModelHarness, load_builtin_model, make_random_features
from helpers.oracles import get_oracle
from pydantic import ValidationError
from torch.nn import functional
from torch_geometric.nn.attention import PolynormerAttention

from ld2bench import Shape

# Node, feature and class counts, from Table 4 of the LD² paper.
DATASET_SIZES = {
    "tolokers": (11_758, 10, 2),
    "penn94": (41_536, 4_814, 2),
    "arxiv-year": (169_343, 128, 5),
    "genius": (421_858, 12, 2),
    "twitch-gamers": (168_114, 7, 2),
    "pokec": (1_632_803, 65, 2),
    "snap-patents": (2_738_035, 269, 5),
    "wiki": (1_770_981, 600, 5),
}
# Widths, depths and the parameter counts of Table 8 (in millions), in the order of DATASET_SIZES.
PUBLISHED_NETWORKS = {
    "mlp": ([512] * 8, [3, 4, 4, 4, 4, 4, 3, 4], [0.27, 2.99, 0.60, 0.54, 0.53, 0.56, 0.41, 0.84]),
    "sgc": ([256] * 8, [2] * 8, [0.00, 1.23, 0.03, 0.00, 0.00, 0.02, 0.07, 0.16]),
    "gcnjk": (
        [512] * 8,
        [3, 2, 4, 4, 3, 3, 2, 4],
        [0.54, 2.73, 0.87, 0.80, 0.53, 0.56, 0.41, 1.11],
    ),
    "mixhop": (
        [512] * 8,
        [3, 2, 4, 3, 3, 4, 3, 3],
        [2.39, 7.41, 4.95, 2.40, 2.39, 4.84, 2.80, 3.31],
    ),
    "linkx": (
        [256, 128, 512, 512, 256, 256, 256, 256],
        [1, 2, 1, 1, 1, 3, 1, 1],
        [3.14, 5.98, 87.30, 216.52, 43.17, 418.28, 701.14, 453.66],
    ),
}


def make_initial_harness(name, **settings):
    """Return a harness whose network has its initial parameters."""
    adjacency = make_random_adjacency(24, isolated=1)
    return ModelHarness(name, adjacency, make_random_features(24), perturb=False, **settings)


@pytest.mark.parametrize("name", PUBLISHED_NETWORKS)
def test_parameter_counts_match_published_values(name):
    model = load_builtin_model(name)
    widths, depths, expected_millions = PUBLISHED_NETWORKS[name]
    actual_millions = []
    for sizes, hidden, layers in zip(DATASET_SIZES.values(), widths, depths, strict=True):
        with torch.device("meta"):
            network = model(model.Config(hidden=hidden, layers=layers), Shape(*sizes, False, {}))
        parameter_count = sum(parameter.numel() for parameter in network.parameters())
        actual_millions.append(round(parameter_count / 1e6, 2))
    assert actual_millions == expected_millions


def test_gprgnn_equals_appnp_at_initialization():
    torch.testing.assert_close(
        make_initial_harness("gprgnn").compute_logits(),
        make_initial_harness("appnp").compute_logits(),
    )


@pytest.mark.parametrize("hops", [1, 10, 200])
@pytest.mark.parametrize("name", ["bernnet", "chebnetii"])
def test_spectral_filter_is_identity_at_initialization(name, hops):
    harness = make_initial_harness(name, hops=hops)
    expected = harness.network.mlp(harness.make_batch()["x"])
    torch.testing.assert_close(harness.compute_logits(), expected)


def test_resgat_logits_are_finite_with_large_attention_scores():
    harness = make_initial_harness("resgat", layers=1)
    with torch.no_grad():
        harness.network.blocks[0].conv.neighbor_attention.weight.mul_(1e4)
    assert harness.compute_logits().isfinite().all()


def test_glognn_config_rejects_zero_regularization():
    with pytest.raises(ValidationError, match=r"alpha \+ beta must be greater than 0"):
        load_builtin_model("glognn").Config(alpha=0, beta=0)


@pytest.mark.parametrize("name", ["polynormer", "nagphormer"])
def test_attention_config_rejects_heads_that_do_not_divide_hidden(name):
    with pytest.raises(ValidationError, match=r"heads must be a divisor of hidden \(10\); got 4"):
        load_builtin_model(name).Config(hidden=10, heads=4)


def test_polynormer_logits_are_finite_with_large_attention_scores():
    harness = make_initial_harness("polynormer", layers=1)
    with torch.no_grad():
        harness.network.local_layers[0].conv.attention.mul_(1e4)
    assert harness.compute_logits().isfinite().all()


def test_polynormer_global_layer_matches_pyg():
    network = make_initial_harness("polynormer", heads=2, beta=0.9).network
    layer, x = network.global_layers[0], torch.randn(24, 8)
    order = torch.arange(8).view(2, 4).T.flatten()  # PyG interleaves the channels of the heads
    modules = {"h_lins": layer.gate, "k": layer.key, "v": layer.value, "lns": layer.norm}
    state = {
        f"{name}.{key}": tensor[order]
        for name, module in modules.items()
        for key, tensor in module.state_dict().items()
    }
    projection = network.global_projection[0]
    state |= {"lin_out.weight": projection.weight[:, order], "lin_out.bias": projection.bias}
    expected = PolynormerAttention(8, heads=2, head_channels=4, qkv_bias=True)
    expected.load_state_dict(state)
    torch.testing.assert_close(network.global_projection(layer(x)), expected(x[None])[0])


def test_fabernet_of_first_order_equals_dirgnn():
    adjacency, x = make_random_adjacency(24, directed=True, isolated=1), make_random_features(24)
    settings = {"hidden": 8, "layers": 1, "alpha": 0.3, "jump": "max", "unit_rows": False}
    harness = ModelHarness(
        "fabernet", adjacency, x, hops=1, exponent=0.5, activation="relu", **settings
    )
    state = {key: tensor.double() for key, tensor in harness.network.state_dict().items()}
    for direction in ("out", "in"):
        state[f"layers.0.convs.{direction}.weight"] = state[f"convs.0.linears.{direction}.0.weight"]
        state[f"layers.0.convs.{direction}.bias"] = state["convs.0.bias"]
    config = load_builtin_model("dirgnn").Config(conv="gcn", **settings)
    expected = get_oracle("dirgnn")(
        state, config, torch.tensor(x).double(), torch.tensor(adjacency)
    )
    torch.testing.assert_close(harness.compute_logits(), expected.float())


def test_cognn_actions_match_gumbel_softmax_in_mean_and_gradient():
    choose_actions = sys.modules[load_builtin_model("cognn").__module__].choose_actions
    torch.manual_seed(0)
    log_odds = torch.tensor([-1.5, 0.0, 2.0], requires_grad=True)
    inverse_temperature = torch.tensor([0.3, 1.0, 2.0], requires_grad=True)
    repeated = log_odds.expand(100_000, 3)
    actual = choose_actions(repeated, inverse_temperature)
    logits = torch.stack([repeated, torch.zeros_like(repeated)], dim=2)
    expected = functional.gumbel_softmax(logits, 1 / inverse_temperature[:, None], hard=True)

    def compute_statistics(actions):
        gradients = torch.autograd.grad(actions.mean(0).sum(), [log_odds, inverse_temperature])
        return actions.mean(0), *gradients

    assert actual.unique().tolist() == [0, 1]
    torch.testing.assert_close(
        compute_statistics(actual), compute_statistics(expected[:, :, 0]), atol=0.01, rtol=0
    )


@pytest.fixture
def h2gcn_module(monkeypatch):
    """Return the H2GCN module, with a block size that splits a small graph into many blocks."""
    module = sys.modules[load_builtin_model("h2gcn").__module__]
    monkeypatch.setattr(module, "_PATHS_PER_BLOCK", 50)
    return module


def make_two_hop_case(directed):
    """Return a sparse adjacency matrix and the dense mask of its pairs at distance two."""
    adjacency = make_random_adjacency(60, directed=directed, isolated=3)
    expected = (adjacency @ adjacency > 0) & (adjacency + np.eye(60) == 0)
    return make_sparse_matrix(adjacency), expected


@pytest.mark.parametrize("directed", [False, True])
def test_h2gcn_two_hop_adjacency_matches_dense_formula(directed, h2gcn_module):
    adjacency, expected = make_two_hop_case(directed)
    actual = h2gcn_module.build_two_hop_adjacency(adjacency, expected.sum())
    np.testing.assert_array_equal(actual.to_scipy().toarray(), expected)


@pytest.mark.parametrize("directed", [False, True])
def test_h2gcn_raises_memory_error_above_max_pairs(directed, h2gcn_module):
    adjacency, expected = make_two_hop_case(directed)
    with pytest.raises(MemoryError, match="max_pairs"):
        h2gcn_module.build_two_hop_adjacency(adjacency, expected.sum() - 1)
