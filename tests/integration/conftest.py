import pytest
from helpers.processes import build_experiment

from ld2bench.data.generators import block_model
from ld2bench.executors.local import LocalExecutor
from ld2bench.ipc.requests import ResourceLimits
from ld2bench.runner.experiment import Runner
from ld2bench.system.resources import LINUX


@pytest.fixture(autouse=True)
def _require_linux():
    if not LINUX:
        pytest.skip("needs Linux signals and /proc")


@pytest.fixture(scope="session")
def tiny_dataset():
    return block_model(nodes=200, edges=800, features=8, classes=3)


@pytest.fixture(scope="session")
def local_executor():
    """One executor for all tests, since a new one takes seconds to import torch."""
    with LocalExecutor(ResourceLimits(device="cpu", threads=1)) as local_executor:
        yield local_executor


@pytest.fixture
def build_runner(local_executor, tiny_dataset, tmp_path):
    def build_runner(dataset=tiny_dataset, out=tmp_path / "results", **options):
        experiment = build_experiment(dataset, out, **options)
        local_executor.limits = experiment.limits
        return Runner(experiment, local_executor, local_executor)

    return build_runner


@pytest.fixture
def run(build_runner):
    """A function that runs an experiment and returns its records. Calls share one directory."""

    def run(**options):
        trial_runner = build_runner(**options)
        return trial_runner.run(trial_runner.plan()).records

    return run
