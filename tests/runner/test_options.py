import dataclasses
import inspect

import pytest

import ld2bench
from ld2bench.runner.options import RunOptions
from ld2bench.runner.suite import PAPER_MODELS, load_suite


def test_run_options_match_run_signature():
    parameters = inspect.signature(ld2bench.run).parameters
    expected = {name: parameter.default for name, parameter in parameters.items()}
    assert dataclasses.asdict(RunOptions()) == expected


def test_suite_defaults_to_quick_without_datasets():
    assert RunOptions().build_experiment().suite == load_suite("quick")


def test_datasets_without_suite_do_not_inherit_from_quick():
    suite = RunOptions(datasets="cora").build_experiment().suite
    assert (suite.datasets, suite.models, suite.runs, suite.set) == (["cora"], PAPER_MODELS, 5, {})


def test_options_override_suite_keys():
    options = RunOptions(suite="homo", models=("mlp", "sgc"), modes="full", seed=3)
    expected = {"models": ["mlp", "sgc"], "modes": ["full"], "seed": 3}
    assert options.build_experiment().suite == load_suite("homo").model_copy(update=expected)


def test_limits_are_parsed_from_strings():
    limits = (
        RunOptions(timeout="1h30m", max_ram="2G", max_gpu_memory="1G").build_experiment().limits
    )
    assert (limits.timeout_s, limits.max_ram_bytes, limits.max_gpu_bytes) == (
        5400,
        2 << 30,
        1 << 30,
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"device": "gpu"}, "device.*'gpu'"),
        ({"threads": 0}, "threads must be between 1 and 1024; got 0."),
        ({"scheduler": " "}, "scheduler must be an address"),
        ({"runs": 0}, "runs"),
        ({"datasets": []}, "datasets"),
        ({"timeout": "soon"}, "'soon'"),
        ({"max_ram": "16"}, "'16'"),
        ({"max_gpu_memory": "16"}, "max_gpu_memory must be a size"),
        ({"jobs": 0}, "jobs must be between 1 and 1024; got 0."),
        ({"jobs": 2, "scheduler": "tcp://host:8786"}, "jobs must be omitted with scheduler"),
        ({"tune": True}, "tune = True: Input should be a valid integer"),
        ({"sweep": {"mlp.hidden": []}}, "sweep of mlp.hidden must be a nonempty list"),
        ({"sweep": {"mlp.hidden": "8,16"}}, "sweep of mlp.hidden must be a nonempty list"),
        ({"sweep": {"lr": [0.1]}, "set": {"lr": 0.2}}, "lr must be either set or swept"),
    ],
)
def test_build_experiment_rejects_invalid_option(arguments, message):
    with pytest.raises(ld2bench.InputError, match=message):
        RunOptions(**arguments).build_experiment()
