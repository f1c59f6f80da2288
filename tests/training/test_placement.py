"""Trials on a device, against the same trials on the host."""

import math
from functools import cache, partial

import numpy as np
import pytest
import scipy.sparse
import torch
from helpers.devices import EMULATED_DEVICE, HostDraws, on_devices, run_trial_on, use_torch_kernels
from helpers.graphs import make_random_adjacency, make_sparse_matrix
from helpers.model_harness import MODELS, load_builtin_model, make_random_features
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

import ld2bench
from ld2bench.sparse.workspace import Workspace
from ld2bench.training import samplers
from ld2bench.training.capture_checks import describe_host_state

NODE_COUNT = 90


@cache
def load_dataset(is_sparse=False, **options):
    """Return a directed graph with dense features, or an undirected one with sparse features."""
    adjacency = make_random_adjacency(NODE_COUNT, 5, directed=not is_sparse, isolated=1)
    features = make_random_features(NODE_COUNT, 6)
    if is_sparse:
        features = scipy.sparse.random_array((NODE_COUNT, 300), density=0.03, rng=0).tocsr()
    labels = np.arange(NODE_COUNT) % 3
    return ld2bench.load(
        scipy.sparse.csr_array(adjacency), features=features, labels=labels, **options
    )


def draw_fixed_uniforms(shape, device):
    """Replace `torch.rand` with values that are equal on every device."""
    return (torch.arange(math.prod(shape), device=device) * 40503 % 65536 / 65536).view(shape)


@pytest.fixture
def compare_with_host(monkeypatch):
    monkeypatch.setattr(samplers, "make_generator", HostDraws)
    # With its default epsilon, Adam turns the rounding error of a zero gradient into a full step.
    for name in ("Adam", "AdamW"):
        monkeypatch.setattr(torch.optim, name, partial(getattr(torch.optim, name), eps=1e-4))

    def compare(device, dataset, model, max_gpu_bytes=None, **options):
        """Assert that the losses on `device` equal the host's. Return the device's response."""
        fields = load_builtin_model(model).Config.model_fields if model in MODELS else ()
        settings = {"hidden": 8, "rank": 4, "steps_per_epoch": 2, "epochs": 3, "batch_size": 24}
        settings["local_epochs"] = 1
        if model == "cognn":  # it draws without dropout too
            monkeypatch.setattr(torch, "rand", draw_fixed_uniforms)
        options = {
            name: settings.get(name, 0.0)
            for name in fields
            if name in settings or "dropout" in name
        } | options
        expected = run_trial_on("cpu", dataset, model, **options)
        actual = run_trial_on(device, dataset, model, max_gpu_bytes=max_gpu_bytes, **options)
        assert actual.history.loss == pytest.approx(expected.history.loss, rel=2e-4)
        assert actual.history.val_score == pytest.approx(expected.history.val_score, abs=0.1)
        return actual

    return compare


@on_devices
@pytest.mark.parametrize(("mode", "is_sparse"), [("full", False), ("minibatch", True)])
@pytest.mark.parametrize("model", MODELS)
def test_resident_losses_match_host(compare_with_host, device, mode, is_sparse, model):
    response = compare_with_host(device, load_dataset(is_sparse), model, mode=mode)
    assert response.placement == "resident"


@on_devices
@pytest.mark.parametrize("is_sparse", [False, True], ids=["dense", "sparse"])
@pytest.mark.parametrize("model", ["ld2", "pprgo", "linkx", "fagcn", "sigma"])
def test_streamed_losses_match_host(compare_with_host, device, is_sparse, model):
    response = compare_with_host(device, load_dataset(is_sparse), model, max_gpu_bytes=1)
    assert response.placement == "streamed"


@on_devices
def test_losses_match_host_if_precomputation_spills(compare_with_host, device):
    response = compare_with_host(device, load_dataset(True), "ld2", max_gpu_bytes=300_000)
    assert response.placement == "streamed"
    assert not any("ran on the CPU" in note for note in response.measures.notes)


@on_devices
@pytest.mark.parametrize("features", ["standard", "row_sum"])
@pytest.mark.parametrize("model", ["ld2", "gcn"])
def test_inductive_losses_match_host(compare_with_host, device, model, features):
    compare_with_host(device, load_dataset(inductive=True), model, features=features)


@on_devices
@pytest.mark.parametrize(
    "setting", [{"factored": True}, {"class_weight": "balanced"}, {"features": "quantile"}], ids=str
)
def test_losses_match_host_with_setting(compare_with_host, device, setting):
    compare_with_host(device, load_dataset("factored" in setting), "ld2", **setting)


class LabelReadingModule(nn.Module):
    def __init__(self, in_channels, out_channels):
        super().__init__()
        self.linear = nn.Linear(in_channels + 1, out_channels)

    def forward(self, x, edge_index, y, train_mask):
        x = torch.column_stack([x, y * train_mask])
        return self.linear(x.index_add(0, edge_index[0], x[edge_index[1]]))


@on_devices
@pytest.mark.parametrize("mode", ["full", "minibatch"])
def test_module_with_label_input_matches_host(compare_with_host, device, mode):
    compare_with_host(device, load_dataset(), LabelReadingModule, mode=mode, epochs=6)


@on_devices
def test_rows_values_are_writable_host_array(device):
    adjacency, x = make_sparse_matrix(1 - np.eye(3)), np.ones((3, 2), np.float32)
    graph = ld2bench.Graph(adjacency, x, workspace=Workspace(device))
    rows = graph.propagate(graph.adjacency, [0, 1]).standardized()
    assert isinstance(rows.storage, Tensor)
    np.negative(rows.values, out=rows.values)
    assert rows.move(device).take(np.array([0])).tolist() == [[-2, -2]]


@on_devices
def test_tensor_generator_samples_depend_on_seed_only(device):
    adjacency = make_sparse_matrix(make_random_adjacency(200)).to(device)
    first, second, third = (
        samplers.sample_walk_nodes(adjacency, 20, 2, samplers.make_generator(seed, device)).tolist()
        for seed in (0, 0, 1)
    )
    assert first == second != third
    assert first == sorted(set(first))


class SynchronizationCounter(TorchFunctionMode):
    """Counts the calls on CPU tensors that would wait for a GPU."""

    NAMES = {"item", "tolist", "numpy", "cpu", "__bool__", "__int__", "__float__", "__index__"}
    NAMES |= {"nonzero", "unique", "masked_select", "equal", "bincount"}
    count = 0

    def __torch_function__(self, func, types, args=(), kwargs=None):
        name = func.__name__
        is_masking = name == "__getitem__" and getattr(args[1], "dtype", None) == torch.bool
        self.count += name in self.NAMES or is_masking or (name == "where" and len(args) == 1)
        return func(*args, **(kwargs or {}))


def count_epoch_synchronizations(monkeypatch, model, **options):
    use_torch_kernels(monkeypatch)
    counts = []
    for epochs in (2, 3):
        with SynchronizationCounter() as counter:
            run_trial_on(EMULATED_DEVICE, load_dataset(), model, epochs=epochs, **options)
        counts.append(counter.count)
    return counts[1] - counts[0]


@pytest.mark.parametrize(("model", "mode"), [("gcn", "full"), ("ld2", "minibatch")])
def test_epoch_of_fixed_shapes_synchronizes_once(monkeypatch, model, mode):
    assert count_epoch_synchronizations(monkeypatch, model, mode=mode, batch_size=8) == 1


def test_sampled_subgraph_synchronizes_four_times(monkeypatch):
    # The counts of its nodes, of its training nodes, of its nodes' entries and of its edges.
    assert (
        count_epoch_synchronizations(monkeypatch, "gcn", batch_size=16, steps_per_epoch=3)
        == 1 + 3 * 4
    )


@pytest.mark.parametrize(
    "change_state",
    [
        lambda module: setattr(module, "step_count", module.step_count + 1),
        lambda module: module.history.append(0),
        lambda module: setattr(module, "average", module.average + 0),
        lambda module: module.average.add_(1),
        lambda module: module.generator.random(),
        lambda _: np.random.rand(),
        lambda _: torch.rand(()),
    ],
    ids=["counter", "list", "new tensor", "host tensor", "generator", "numpy", "torch"],
)
def test_host_state_reflects_change(change_state):
    module = nn.Linear(1, 1)
    module.step_count, module.history, module.average = 0, [], torch.zeros(1)
    module.generator = np.random.default_rng(0)
    network = nn.Sequential(module)
    state = describe_host_state(network)
    network(torch.ones(1))
    assert describe_host_state(network) == state
    change_state(module)
    assert describe_host_state(network) != state
