import pytest

from ld2bench.executors.debug import DebugExecutor
from ld2bench.ipc.requests import ResourceLimits
from ld2bench.runner.experiment import Runner
from ld2bench.runner.options import RunOptions


@pytest.fixture(scope="session")
def build_runner():
    """A function that returns a runner whose requests run in this process."""
    with DebugExecutor(ResourceLimits(device="cpu", threads=1)) as local_executor:

        def build_runner(datasets="synth-hetero", executor=local_executor, **options):
            defaults = {"scale": 0.1, "runs": 1, "device": "cpu", "threads": 1, "jobs": 1}
            experiment = RunOptions(datasets=datasets, **defaults | options).build_experiment()
            return Runner(experiment, local_executor, executor)

        yield build_runner
