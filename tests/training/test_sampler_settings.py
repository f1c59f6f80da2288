"""The neighbor and partition samplers, in the loader and in trials."""

import numpy as np
import pytest
import torch
from helpers.devices import HostDraws, on_devices, run_trial_on
from helpers.model_harness import MODELS, load_builtin_model
from helpers.trials import make_trial_request

from ld2bench.settings import MessagePassingConfig
from ld2bench.training import samplers
from ld2bench.training.loader import BatchLoader
from ld2bench.training.placement import DeviceTransfer
from ld2bench.training.precompute import build_graph, get_input_shape, precompute_inputs

with_samplers = pytest.mark.parametrize("sampler", ["neighbor", "partition"])
MESSAGE_PASSING_MODELS = [
    name for name in MODELS if issubclass(load_builtin_model(name).Config, MessagePassingConfig)
]


def build_network_and_loader(dataset, **settings):
    model = load_builtin_model("ressage")
    config = model.Config(**settings).for_dataset(dataset.info)
    inputs = precompute_inputs(
        model, config, build_graph(dataset), dataset.split(0, 0), inductive=False, every_node=True
    ).train
    loader = BatchLoader(inputs, config, "minibatch", DeviceTransfer(torch.device("cpu")), 0, {})
    return model(config, get_input_shape(dataset.info, inputs)).eval(), loader


@with_samplers
def test_epoch_covers_each_training_node_once(easy_dataset, sampler):
    _, loader = build_network_and_loader(easy_dataset, sampler=sampler, batch_size=25, fanout=2)
    batches = list(loader.iter_training_batches())
    output_nodes = torch.cat([batch.nodes[batch.output_rows] for batch in batches])
    split_indices = torch.cat([batch.split_indices for batch in batches])
    training_nodes = easy_dataset.split(0, 0).train
    assert sorted(output_nodes.tolist()) == training_nodes.tolist()
    assert output_nodes.tolist() == training_nodes[split_indices].tolist()
    assert max(len(batch.nodes) for batch in batches) <= (25 * 7 if sampler == "neighbor" else 25)


def test_unlimited_fanout_equals_full_batch(easy_dataset):
    network, loader = build_network_and_loader(
        easy_dataset, sampler="neighbor", batch_size=2, fanout=240, layers=2
    )
    [full_batch] = loader.iter_evaluation_batches()
    batch = min(loader.iter_training_batches(), key=lambda batch: len(batch.nodes))
    assert len(batch.nodes) < len(full_batch.nodes)
    expected = network(**full_batch.inputs)[batch.nodes[batch.output_rows]]
    torch.testing.assert_close(network(**batch.inputs)[batch.output_rows], expected)


@on_devices
@with_samplers
def test_device_losses_equal_host_losses(easy_dataset, monkeypatch, device, sampler):
    monkeypatch.setattr(samplers, "make_generator", HostDraws)
    settings = {"sampler": sampler, "fanout": 2, "epochs": 2, "dropout": 0.0, "batch_size": 60}
    expected = run_trial_on("cpu", easy_dataset, "ressage", **settings)
    actual = run_trial_on(device, easy_dataset, "ressage", **settings)
    assert actual.history.loss == pytest.approx(expected.history.loss, rel=1e-3)


@pytest.mark.integration
@with_samplers
@pytest.mark.parametrize("name", MESSAGE_PASSING_MODELS)
def test_message_passing_models_reduce_their_loss(easy_dataset, name, sampler):
    response = run_trial_on("cpu", easy_dataset, name, sampler=sampler, fanout=3, epochs=5)
    assert np.mean(response.history.loss[-2:]) < response.history.loss[0]


@pytest.mark.parametrize(("sampler", "suffix"), [("neighbor", "-NS"), ("partition", "-RP")])
def test_label_names_the_sampler(easy_dataset, sampler, suffix):
    assert make_trial_request(easy_dataset, "gcn", sampler=sampler).label.endswith(suffix)
