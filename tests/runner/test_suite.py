import pytest

from ld2bench.data.catalog import get_dataset_names
from ld2bench.registry.builtin import get_builtin_model_paths
from ld2bench.runner.options import RunOptions
from ld2bench.runner.suite import load_suite
from ld2bench.utils.paths import get_suite_paths


@pytest.mark.parametrize("name", get_suite_paths())
def test_builtin_suite_names_existing_datasets_and_models(name):
    suite = load_suite(name)
    assert set(suite.datasets) <= set(get_dataset_names())
    assert set(suite.models) <= {*get_builtin_model_paths(), *suite.variants}


def test_suite_paths_are_relative_to_suite_file(tmp_path):
    (tmp_path / "graph").mkdir()
    path = tmp_path / "suite.toml"
    path.write_text('datasets = ["graph", "cora"]\nmodels = ["net.py", "mlp"]\n')
    suite = load_suite(path)
    assert suite.datasets == [str(tmp_path / "graph"), "cora"]
    assert suite.models == [str(tmp_path / "net.py"), "mlp"]


def test_suite_resolves_classes_and_variants_relative_to_suite_file(tmp_path):
    path = tmp_path / "suite.toml"
    path.write_text(
        'datasets = ["cora"]\nmodels = ["net.py:Net"]\n'
        '[variants]\na = "Net"\nb = "other.py"\nc = "mlp"\n'
    )
    suite = load_suite(path)
    assert suite.models == [str(tmp_path / "net.py:Net")]
    assert suite.variants == {"a": suite.models[0], "b": str(tmp_path / "other.py"), "c": "mlp"}


@pytest.mark.parametrize(("tune", "expected"), [(None, 16), (4, 4), (0, None)])
def test_suite_declares_search_budget_that_option_overrides(tune, expected):
    assert RunOptions(suite="leaderboard", tune=tune).build_experiment().candidate_count == expected
