import pytest

from ld2bench.runner.experiment import open_runner
from ld2bench.runner.options import RunOptions
from ld2bench.runner.suite import PAPER_MODELS

pytestmark = pytest.mark.integration


def run_models(models, seed, output_directory):
    """Return the score and the loss history of every model, by name."""
    options = RunOptions(
        datasets="synth-hetero",
        scale=0.1,
        models=models,
        runs=1,
        seed=seed,
        set={"epochs": 3},
        threads=1,
        out=output_directory,
    )
    with open_runner(options.build_experiment()) as runner:
        records = runner.run(runner.plan()).records
    return {record.trial.model: (record.measures.score, record.history.loss) for record in records}


@pytest.fixture(scope="module")
def reference_results(tmp_path_factory):
    return run_models(PAPER_MODELS, 0, tmp_path_factory.mktemp("results"))


def test_results_are_independent_of_model_order(reference_results, tmp_path):
    assert run_models(PAPER_MODELS[::-1], 0, tmp_path) == reference_results


def test_results_depend_on_seed(reference_results, tmp_path):
    assert run_models(["mlp"], 1, tmp_path)["mlp"] != reference_results["mlp"]
