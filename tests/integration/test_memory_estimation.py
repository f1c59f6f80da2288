"""Memory estimates, and their use in admission control and `--dry-run`."""

import pytest
from helpers.processes import MIB, build_arguments, read_fault_pids
from helpers.trials import run_cli

from ld2bench.data.generators import block_model
from ld2bench.executors import local

NODE_COUNT, ARC_COUNT = 40_000, 400_000
# The forward pass saves `width` floats for each arc.
PER_ARC_SOURCE = """
from torch import nn

class PerArc(nn.Module):
    def __init__(self, in_channels, out_channels, width=128):
        super().__init__()
        self.first, self.last = nn.Linear(in_channels, width), nn.Linear(width, out_channels)

    def forward(self, x, edge_index):
        messages = self.last(self.first(x[edge_index[0]]).relu_())
        return messages.new_zeros(len(x), messages.shape[1]).index_add(0, edge_index[1], messages)
"""
# Its similarity matrix is quadratic in the node count on the probe graphs only.
LANDMARKS_SOURCE = """
from torch import nn
from ld2bench import Model

class Landmarks(Model):
    def __init__(self, config, shape):
        super().__init__(config, shape)
        self.linear = nn.Linear(shape.features, shape.classes)

    def forward(self, x):
        z = self.linear(x)
        return (z @ z[:1000].T).relu_() @ z[:1000] / 1000
"""


@pytest.fixture(scope="module")
def medium_dataset():
    return block_model(nodes=NODE_COUNT, edges=ARC_COUNT // 2, features=8, classes=3)


@pytest.fixture
def write_model(tmp_path):
    def write(source):
        path = tmp_path / "user_model.py"
        path.write_text(source)
        return path

    return write


@pytest.mark.parametrize(
    ("model", "mode", "settings"),
    [
        ("linkx", "minibatch", {"hidden": 256, "batch_size": 8192}),
        ("mlp", "full", {"hidden": 1024}),
        (PER_ARC_SOURCE, "full", {}),
    ],
    ids=["weights", "rows", "arcs"],
)
def test_estimate_approximates_and_lower_bound_is_below_measured_peak(
    build_runner, medium_dataset, write_model, model, mode, settings
):
    model = write_model(model) if model == PER_ARC_SOURCE else model
    trial_runner = build_runner(medium_dataset, models=[model], modes=[mode], set=settings)
    executor = trial_runner.local_executor
    [request] = trial_runner.plan().jobs
    cpu_estimate = executor.estimate_memory(request, on_gpu=False)
    measures = executor.run(request).measures
    assert cpu_estimate.min_ram_bytes < measures.peak_ram_bytes
    assert cpu_estimate.ram_bytes == pytest.approx(measures.peak_anonymous_bytes, rel=0.3)

    gpu_estimate = executor.estimate_memory(request, on_gpu=True)
    assert gpu_estimate.gpu_bytes > 150 * MIB
    # Both sides count the network, which is built on the host.
    total_bytes = gpu_estimate.ram_bytes + gpu_estimate.gpu_bytes - measures.model_bytes
    assert total_bytes == pytest.approx(cpu_estimate.ram_bytes, rel=0.05)


@pytest.mark.parametrize(
    ("model", "settings", "min_bytes"),
    [
        (PER_ARC_SOURCE, {"width": 4096}, 4 * ARC_COUNT * 4096),
        ("linkx", {"hidden": 16_384}, 2 * 4 * NODE_COUNT * 16_384),
    ],
    ids=["activations", "weights"],
)
def test_trial_is_rejected_when_lower_bound_exceeds_max_ram(
    run, medium_dataset, write_model, model, settings, min_bytes
):
    model = write_model(model) if model == PER_ARC_SOURCE else model
    [record] = run(
        dataset=medium_dataset, models=[model], modes=["full"], set=settings, max_ram="2G"
    )
    assert (record.status, record.failure.phase) == ("oom", "setup")
    assert record.measures.peak_ram_bytes is None
    reported_gib = float(record.failure.message.split("at least ")[1].split()[0])
    assert reported_gib >= min_bytes / 2**30


def test_trial_runs_when_only_estimate_exceeds_max_ram(build_runner, medium_dataset, write_model):
    models = [write_model(LANDMARKS_SOURCE)]
    trial_runner = build_runner(medium_dataset, models=models, modes=["full"], max_ram="1G")
    [request] = trial_runner.plan().jobs
    assert trial_runner.local_executor.estimate_memory(request, on_gpu=False).ram_bytes > 1024 * MIB
    assert trial_runner.local_executor.run(request).status == "ok"


@pytest.mark.parametrize(("fault", "status"), [("segfault", "killed"), ("hang", "timeout")])
def test_fault_during_estimation_is_reported_in_phase_of_trial(run, medium_dataset, fault, status):
    settings = {"fault": fault, "fault_phase": "train"}
    [record] = run(dataset=medium_dataset, set=settings, max_ram="2G", timeout=2)
    assert (record.status, record.failure.phase) == (status, "train")


def test_estimation_is_skipped_for_small_trial(run, tmp_path):
    pid_file = tmp_path / "pids"
    run(set={"pid_file": pid_file})
    assert len(read_fault_pids(pid_file)) == 1


def test_estimation_does_not_change_results(run, tmp_path, monkeypatch):
    pid_file = tmp_path / "pids"
    [expected] = run(set={"pid_file": pid_file})
    monkeypatch.setattr(local, "_is_small", lambda *_: False)
    [actual] = run(set={"pid_file": pid_file}, out=tmp_path / "estimated")
    assert len(set(read_fault_pids(pid_file))) == 3  # two trials and one estimate
    assert actual.history.loss == expected.history.loss
    assert actual.measures.peak_ram_bytes == pytest.approx(
        expected.measures.peak_ram_bytes, abs=10 * MIB
    )


def test_dry_run_lists_trial_states_without_writing_files(run, medium_dataset, tmp_path):
    output_directory = tmp_path / "out"
    run(dataset=medium_dataset, out=output_directory)
    paths_before = sorted(output_directory.rglob("*"))
    flags = "--dry-run", "--model", "linkx", "--runs", 2, "--max-ram", "2G"
    process = run_cli(*build_arguments(medium_dataset, output_directory, *flags, hidden=16_384))
    assert process.returncode == 0, process.stderr
    header, completed, pending, *rejected = process.stdout.splitlines()
    assert header.split() == ["dataset", "model", "mode", "run", "state", "ram", "least_ram", "gpu"]
    assert "done (ok)" in completed
    assert "to run" in pending
    assert "MiB" in pending
    assert ["cannot fit" in line and "GiB" in line for line in rejected] == [True, True]
    assert sorted(output_directory.rglob("*")) == paths_before
