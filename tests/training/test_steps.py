"""Captured steps against eager steps. A CPU replays recorded torch operations."""

import random
import warnings

import pytest
import torch
from helpers.devices import on_devices, run_trial_on, use_torch_kernels
from helpers.model_harness import load_builtin_model
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from ld2bench.data.generators import block_model
from ld2bench.training import steps


class OperationRecorder(TorchDispatchMode):
    """A `GraphRecorder` for the CPU. Its replay reuses the same tensors, and runs no step code."""

    is_capturing = False

    def __init__(self, _device):
        super().__init__()

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        if func.namespace != "aten":  # the optimizer's profiler range
            return func(*args, **(kwargs or {}))
        dense_tensors = list_dense_tensors([args, kwargs])
        self._copies += [(tensor, tensor.clone()) for tensor in dense_tensors]
        output = func(*args, **(kwargs or {}))
        if not func.is_view:
            self._calls.append((func, args, kwargs or {}, output))
        return output

    def has_spare_memory(self):
        return True

    def save_random_state(self):
        return lambda after_failure: None

    def capture_call(self, function):
        calls = self._calls = []
        self._copies, self.is_capturing = [], True
        try:
            with self:
                output = function()
        finally:
            self.is_capturing = False
            for tensor, copy in reversed(self._copies):  # a capture has no effect
                if not torch.equal(tensor, copy):
                    tensor.data.copy_(copy)

        @torch.no_grad()
        def replay_calls():
            for func, args, kwargs, recorded in calls:
                results = list_dense_tensors(func(*args, **kwargs))
                for buffer, result in zip(list_dense_tensors(recorded), results, strict=True):
                    buffer.copy_(result)
            return output

        return replay_calls


def list_dense_tensors(value):
    return steps._list_tensors([leaf for leaf in tree_leaves(value) if torch.is_tensor(leaf)])


@pytest.fixture(autouse=True)
def _record_without_gpu(device, monkeypatch):
    if device.type == "cpu":
        use_torch_kernels(monkeypatch)
        monkeypatch.setattr(torch.cuda, "get_sync_debug_mode", lambda: 0)
        monkeypatch.setattr(torch.cuda, "set_sync_debug_mode", lambda _: None)
        monkeypatch.setattr(steps, "make_graph_recorder", OperationRecorder)


@on_devices
@pytest.mark.parametrize(
    ("model", "mode", "max_gpu_bytes"),
    [("gcn", "full", None), ("ld2", "minibatch", None), ("ld2", "minibatch", 1)],
    ids=["full batch", "resident rows", "streamed rows"],
)
def test_captured_trial_equals_eager_trial(device, model, mode, max_gpu_bytes, monkeypatch):
    # Without signal, validation stalls, and the learning rate is halved.
    dataset = block_model(nodes=240, edges=2000, features=8, classes=3, homophily=0.33, signal=0)
    options = {"mode": mode, "max_gpu_bytes": max_gpu_bytes, "epochs": 12, "halve_lr_after": 1}
    options |= {"hidden": 8, "batch_size": 18, "lr": 0.03, "dropout": 0.5 * (device.type == "cuda")}
    captured = run_trial_on(device, dataset, model, **options)
    monkeypatch.setattr(steps, "_MAX_STATE_BYTES", 0)
    eager = run_trial_on(device, dataset, model, **options)
    assert (captured.step_type, eager.step_type) == ("captured", "eager")
    assert eager.history.lr[-1] < eager.history.lr[1]
    assert captured.history.loss == pytest.approx(eager.history.loss, rel=1e-3)
    assert captured.history.val_score == eager.history.val_score


@on_devices
@pytest.mark.parametrize(
    ("model", "settings"),
    [("polynormer", {"mode": "full", "local_epochs": 4}), ("nagphormer", {"batch_size": 60})],
    ids=["two stages", "learning rate schedule"],
)
def test_captured_trial_follows_changes_between_steps(
    device, easy_dataset, model, settings, monkeypatch
):
    fields = load_builtin_model(model).Config.model_fields
    options = {name: 0.0 for name in fields if "dropout" in name} | settings
    captured = run_trial_on(device, easy_dataset, model, epochs=9, hidden=8, **options)
    monkeypatch.setattr(steps, "_MAX_STATE_BYTES", 0)
    eager = run_trial_on(device, easy_dataset, model, epochs=9, hidden=8, **options)
    assert (captured.step_type, eager.step_type) == ("captured", "eager")
    assert captured.history.loss == pytest.approx(eager.history.loss, rel=1e-3)


def fail_in_capture(x, is_capturing):
    if is_capturing:
        x.sum().item()  # invalidates a CUDA graph
        raise RuntimeError("unsupported operation")
    return x


def train_network(device, transform, *, capturable=True):
    """Return the losses of six steps on `transform(x, is_capturing)`, and the eager reason."""
    torch.manual_seed(0)
    network = nn.Sequential(nn.Linear(4, 4), nn.Dropout(0.5 * (device.type == "cuda"))).to(device)
    network.capturable = capturable
    optimizer = torch.optim.Adam(network.parameters(), 0.125, fused=True)
    runner = steps.StepRunner(network, optimizer, device)
    runner.upload_learning_rates()

    def step(x):
        optimizer.zero_grad()
        loss = network(transform(x, runner._recorder.is_capturing)).square().sum()
        loss.backward()
        runner.step_optimizer()
        return (loss.detach(),)

    batches = torch.arange(6.0, device=device)[:, None, None].repeat(1, 9, 4)
    return [runner.run_step("train", step, x)[0].item() for x in batches], runner.eager_reason


@on_devices
@pytest.mark.parametrize(
    ("transform", "reason"),
    [
        (lambda x, _: x * (random.random() < 2), "random numbers"),
        (lambda x, is_capturing: x * (1 + is_capturing), "differs"),
        (fail_in_capture, "capture failed"),
    ],
)
def test_uncapturable_step_keeps_eager_results(device, transform, reason):
    actual, eager_reason = train_network(device, transform)
    assert reason in eager_reason
    assert actual == train_network(device, transform, capturable=False)[0]


@on_devices
@pytest.mark.filterwarnings("ignore:called a synchronizing")
def test_step_that_reads_tensor_value_is_not_captured(device):
    def scale_by_sum(x, _):
        if x.is_cpu:  # torch's warning on a GPU
            warnings.warn("called a synchronizing CUDA operation", stacklevel=1)
        return x * x.sum().item()

    actual, eager_reason = train_network(device, scale_by_sum)
    assert "synchronizes" in eager_reason
    assert actual == train_network(device, scale_by_sum, capturable=False)[0]
