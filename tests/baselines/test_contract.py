"""The contract of every built-in model. A new model fails here until it has an oracle."""

from itertools import product

import numpy as np
import pytest
import torch
from helpers.graphs import compute_relative_error, make_random_adjacency
from helpers.model_harness import (
    CLASS_COUNT,
    MODELS,
    ModelHarness,
    compute_gradients,
    load_builtin_model,
    make_random_features,
    select_supported_settings,
)
from helpers.oracles import get_oracle

from ld2bench.layers import NodeTable
from ld2bench.settings import MessagePassingConfig
from ld2bench.utils.iterables import map_nested

NODE_COUNT = 24
FEATURES = make_random_features(NODE_COUNT)
GRAPHS = {
    "undirected": make_random_adjacency(NODE_COUNT, isolated=2),
    "directed": make_random_adjacency(NODE_COUNT, 2.5, directed=True, isolated=2),
}
ROW_MODELS = [
    name for name in MODELS if not issubclass(load_builtin_model(name).Config, MessagePassingConfig)
]

# Settings under which a model's output is a closed-form function of the graph.
EXACT_SETTINGS = {
    "ld2": {"channels": "identity,two_hop,high_pass"},  # the signs of eigenvectors are not unique
    "gamlp": {"activation": "sigmoid"},  # where ReLU is linear, the softmax cancels the term of R
    "nagphormer": {"rank": 3},  # the eigenvectors of a repeated eigenvalue are not unique
    "pprgo": {"epsilon": 1e-9},
    "sigma": {"epsilon": 1e-9},
}
RESIDUAL_VARIANTS = [
    {"norm": "batch"},
    {"norm": "none"},
    {"block": "plain", "norm": "batch"},
    {"block": "plain", "input_map": True},
]
MODEL_VARIANTS = {
    "acm": [{"output_relu": False, "layers": 3}],
    "cognn": [
        {"aggregation": "sum", "action_layers": 3},
        {"action_aggregation": "sum", "action_layers": 2, "action_hidden": 3},
    ],
    "fabernet": [
        {"alpha": 0.3, "zero_order": True, "activation": "relu", "jump": "cat", "hops": 3},
        {"alpha": 0.0, "exponent": 0.5, "unit_rows": False},
    ],
    "gamlp": [
        {"attention": "recursive", "residual": True},
        {"attention": "recursive", "activation": "relu", "hops": 1},
        {"attention": "recursive", "activation": "leaky_relu", "hops": 1},
        {"layers": 4, "alpha": 0.2, "hidden": 5, "hops": 2},
    ],
    "nagphormer": [{"layers": 2, "hops": 2, "heads": 2}],
    "polynormer": [
        {"beta": 0.3, "pre_norm": True, "global_layers": 2, "heads": 4, "layers": 2},
        {"large_graph": True, "beta": 0.9, "global_layers": 0},
    ],
    "sgformer": [{"initial_input": False, "attention_relu": True, "graph_weight": 0.8}],
    "sigma": [{"delta": 0.8, "decay": 0.3}],
    "dirgnn": [{"conv": "gcn", "alpha": 0.3}, {"alpha": 1.0, "jump": "max", "unit_rows": True}],
    "gcnjk": [{"jump": "max", "layers": 3}],
    "ggcn": [{"layers": 4, "kappa": 0.8}],
    "glognn": [{"layers": 2, "hops": 3, "alpha": 1.0, "beta": 0.1, "gamma": 0.3, "delta": 0.2}],
    "bernnet": [{"hops": 1}],
    "mixhop": [{"layers": 3, "hops": 3}],
    "resgat": [*RESIDUAL_VARIANTS, {"heads": 3}],
    "resgcn": RESIDUAL_VARIANTS,
    "ressage": RESIDUAL_VARIANTS,
}

parametrize_models = pytest.mark.parametrize("name", MODELS)
parametrize_graphs = pytest.mark.parametrize("graph", GRAPHS)
parametrize_feature_layouts = pytest.mark.parametrize(
    "sparse", [False, True], ids=["dense", "sparse"]
)


def list_variants(name):
    """Return the settings to test: defaults, one layer, a width below the feature count, and the
    model's MODEL_VARIANTS."""
    common_variants = [
        settings
        for settings in ({"layers": 1}, {"hidden": 4})
        if select_supported_settings(name, **settings)
    ]
    variants = [{}, *common_variants, *MODEL_VARIANTS.get(name, [])]
    return [EXACT_SETTINGS.get(name, {}) | settings for settings in variants]


def make_exact_harness(name, adjacency, features=FEATURES):
    return ModelHarness(name, adjacency, features, **EXACT_SETTINGS.get(name, {}))


def assert_close(actual, expected, tolerance, context=""):
    error = compute_relative_error(actual.detach().double(), expected.detach().double().numpy())
    assert error < tolerance, context


def assert_finite_gradients(harness, logits):
    for key, gradient in harness.compute_gradients(logits).items():
        assert gradient.isfinite().all(), key


def cast_to_float64(value):
    is_float_tensor = isinstance(value, torch.Tensor) and value.is_floating_point()
    return value.double() if is_float_tensor else value


@pytest.mark.integration
@parametrize_feature_layouts
@parametrize_graphs
@parametrize_models
def test_logits_and_gradients_match_oracle(name, graph, sparse):
    oracle = get_oracle(name)
    for settings in list_variants(name):
        harness = ModelHarness(name, GRAPHS[graph], FEATURES, sparse=sparse, **settings)
        state = {key: tensor.double() for key, tensor in harness.network.state_dict().items()}
        parameters = {
            key: state[key].requires_grad_() for key, _ in harness.network.named_parameters()
        }
        expected_logits = oracle(
            state, harness.config, torch.tensor(FEATURES).double(), torch.tensor(GRAPHS[graph])
        )
        logits = harness.compute_logits()
        assert_close(logits, expected_logits, 1e-5, settings)
        gradients = harness.compute_gradients(logits)
        for key, expected_gradient in compute_gradients(expected_logits, parameters).items():
            assert_close(gradients[key], expected_gradient, 1e-3, (settings, key))


@parametrize_graphs
@parametrize_models
def test_gradients_reach_every_parameter(name, graph):
    harness = make_exact_harness(name, GRAPHS[graph])
    unreached = dict(harness.network.named_parameters()).keys()
    # In training mode, batch statistics cancel the gradient of a preceding bias. In evaluation
    # mode, the temperature of a sampling step has none.
    for stage, training in product(harness.stages, (True, False)):
        harness.network.train(training).start_stage(stage)
        gradients = harness.compute_gradients(harness.compute_logits())
        assert all(gradient.isfinite().all() for gradient in gradients.values())
        unreached -= {key for key, gradient in gradients.items() if gradient.any()}
    assert not unreached


@parametrize_graphs
@parametrize_models
def test_parameter_groups_contain_every_parameter_once(name, graph):
    network = ModelHarness(name, GRAPHS[graph], FEATURES).network
    grouped = [parameter for group in network.parameter_groups() for parameter in group["params"]]
    assert sorted(map(id, grouped)) == sorted(map(id, network.parameters()))


@parametrize_feature_layouts
@parametrize_models
def test_outputs_are_finite_with_no_edges_and_zero_rows(name, sparse):
    features = FEATURES.copy()
    features[::3] = 0
    harness = ModelHarness(name, np.zeros((NODE_COUNT, NODE_COUNT)), features, sparse=sparse)
    for training in (True, False):
        harness.network.train(training)
        logits = harness.compute_logits()
        assert logits.isfinite().all()
        assert_finite_gradients(harness, logits)


@parametrize_graphs
@parametrize_models
def test_logits_are_permutation_equivariant(name, graph):
    permutation = np.random.default_rng(0).permutation(NODE_COUNT)
    adjacency = GRAPHS[graph]
    harness = make_exact_harness(
        name, adjacency[permutation][:, permutation], FEATURES[permutation]
    )
    for module in harness.network.modules():
        if isinstance(module, NodeTable):
            module.weight.data = module.weight.data[permutation]
    expected = make_exact_harness(name, adjacency).compute_logits()[permutation]
    assert_close(harness.compute_logits(), expected, 1e-5)


@parametrize_graphs
@pytest.mark.parametrize("name", ROW_MODELS)
def test_minibatch_logits_match_full_batch(name, graph):
    harness = ModelHarness(name, GRAPHS[graph], FEATURES)
    batches = np.split(harness.nodes, [9, NODE_COUNT - 1])
    actual = torch.cat([harness.compute_logits(nodes) for nodes in batches])
    assert_close(actual, harness.compute_logits(), 1e-5)


@parametrize_models
def test_training_step_is_finite_with_single_node_batch(name):
    for settings in list_variants(name):
        harness = ModelHarness(name, GRAPHS["undirected"], FEATURES, **settings)
        harness.network.train()
        logits = harness.compute_logits(np.array([3]))
        assert logits.shape == (1, CLASS_COUNT)
        assert_finite_gradients(harness, logits)
        assert harness.network.eval()(**harness.make_batch()).isfinite().all()


@parametrize_feature_layouts
@parametrize_models
def test_bfloat16_approximates_float32(name, sparse):
    for settings in list_variants(name):
        harness = ModelHarness(name, GRAPHS["directed"], FEATURES, sparse=sparse, **settings)
        expected = harness.compute_logits()
        with torch.autocast("cpu", torch.bfloat16):
            actual = harness.compute_logits()
            training_logits = harness.network.train()(**harness.make_batch())
        assert_close(actual, expected, 0.05, settings)
        assert_finite_gradients(harness, training_logits)


@pytest.mark.filterwarnings("ignore:Sparse")
@parametrize_models
def test_torch_kernels_match_cpu_kernels(name):
    # In float64 every product uses torch's kernels, as it does on a GPU.
    harness = make_exact_harness(name, GRAPHS["directed"])
    expected_logits = harness.compute_logits()
    expected_gradients = harness.compute_gradients(expected_logits)
    logits = harness.network.double()(**map_nested(cast_to_float64, harness.make_batch()))
    assert_close(logits, expected_logits, 1e-5)
    for key, gradient in harness.compute_gradients(logits).items():
        assert_close(gradient, expected_gradients[key], 1e-3, key)
