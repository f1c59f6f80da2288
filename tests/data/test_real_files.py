"""Tests on original files in LD2BENCH_DATA and in its sibling directory `samples`."""

import json

import numpy as np
import pandas as pd
import pytest
from helpers.trials import run_trial_in_process
from sklearn.metrics import f1_score

from ld2bench.data.catalog import load_description
from ld2bench.data.loading import load
from ld2bench.data.readers.pickles import read_linkx_splits
from ld2bench.data.statistics import compute_statistics

pytestmark = pytest.mark.integration

COUNT_KEYS = ("nodes", "edges", "features", "classes", "unlabelled")
# Arguments -> COUNT_KEYS, 1-hop and 2-hop homophily, and the majority class percentage.
EXPECTED_STATISTICS = {
    "actor": (7600, 26659, 932, 5, 0, 0.220, 0.214, 25.86),
    "chameleon": (2277, 31371, 2325, 5, 0, 0.247, 0.254, 22.88),
    "squirrel": (5201, 198353, 2089, 5, 0, 0.217, 0.214, 20.03),
    "chameleon-filtered": (890, 8854, 2325, 5, 0, 0.244, 0.271, 27.19),
    "squirrel-filtered": (2223, 46998, 2089, 5, 0, 0.190, 0.223, 34.01),
    "minesweeper": (10000, 39402, 7, 2, 0, 0.683, 0.680, 80.00),
    "tolokers": (11758, 519000, 10, 2, 0, 0.634, 0.651, 78.18),
    "texas": (183, 279, 1703, 5, 0, 0.057, 0.551, 55.19),
    "cornell": (183, 277, 1703, 5, 0, 0.111, 0.407, 44.81),
    "cora": (2708, 5278, 1433, 7, 0, 0.825, 0.728, 30.21),
    "cora --protocol paper": (2485, 5069, 1433, 7, 0, 0.814, 0.720, 29.22),
    "citeseer": (3327, 4552, 3703, 6, 0, 0.717, 0.676, 21.07),
    "pubmed": (19717, 44324, 500, 3, 0, 0.792, 0.742, 39.94),
    "reed98": (962, 18812, 745, 2, 97, 0.526, 0.519, 58.27),
    "amherst41": (2235, 90954, 1193, 2, 203, 0.542, 0.503, 50.05),
    "cornell5": (18660, 790777, 4735, 2, 1838, 0.559, 0.508, 51.64),
    "deezer-europe": (28281, 92752, 31241, 2, 0, 0.530, 0.528, 55.67),
}
# Sample name -> its TOML description, and the expected values of COUNT_KEYS.
SAMPLES = {
    "linkx-mat": (
        'reader = "arrays"\nfiles = {graph = "texas.mat", splits = "texas-splits.npy"}',
        (183, 279, 1703, 5, 0),
    ),
    "graphsaint-arxiv-no-features": (
        'reader = "graphsaint"\ndirected = true\n'
        'files = {adjacency = "adj_full.npz", labels = "class_map.json", splits = "role.json"}',
        (169343, 1166243, 2, 40, 0),
    ),
    "twitch-de": (
        'files = {edges = "musae_DE_edges.csv", nodes = "musae_DE_target.csv"}\n'
        'columns = {id = "new_id", label = "mature", ignore = ["id"]}',
        (9498, 153138, 3, 2, 0),
    ),
    "pcg-multilabel": (
        'files = {edges = "edges_undir.csv", features = "features.csv", labels = "labels.csv"}\n'
        "format = {header = false}",
        (3233, 37351, 32, 15, 0),
    ),
    "blogcatalog": (
        'reader = "arrays"\nfiles = {graph = "blogcatalog.mat"}',
        (10312, 333983, 1, 39, 0),
    ),
    "cora-directed-csr": (
        'reader = "arrays"\ndirected = true\nfiles = {graph = "cora.npz"}',
        (2708, 5429, 1433, 7, 0),
    ),
}
SAMPLE_HOMOPHILY = {"twitch-de": 0.596, "graphsaint-arxiv-no-features": 0.635}


@pytest.fixture
def require_dataset(real_data):
    """Return a function that returns a dataset name, or skips the test if its files are absent."""

    def require_dataset(name):
        if not (real_data / load_description(name).directory_names[-1]).is_dir():
            pytest.skip(f"requires the files of {name}")
        return name

    return require_dataset


@pytest.fixture
def link_sample(real_data, tmp_path):
    """Return a function that links a sample into `tmp_path` and returns its description's path."""

    def link_sample(name):
        directory = real_data.parent / "samples" / name
        if not directory.is_dir():
            pytest.skip(f"requires the sample {name}")
        for path in directory.iterdir():
            (tmp_path / path.name).symlink_to(path)
        description, _ = SAMPLES[name]
        (tmp_path / f"{name}.toml").write_text(description)
        return tmp_path / f"{name}.toml"

    return link_sample


@pytest.mark.parametrize("arguments", EXPECTED_STATISTICS)
def test_statistics_match_reference_values(require_dataset, run_cli_in_process, arguments):
    name, *flags = arguments.split()
    result = run_cli_in_process("data", "stats", require_dataset(name), "--json", *flags)
    (row,) = json.loads(result.stdout)
    actual = [row[key] for key in COUNT_KEYS]
    actual += [round(row["homophily_1hop"], 3), round(row["homophily_2hop"], 3)]
    actual.append(round(100 * row["majority_accuracy"], 2))
    assert tuple(actual) == EXPECTED_STATISTICS[arguments]


@pytest.mark.parametrize(
    ("name", "expected_count"),
    [
        ("chameleon", 1830),
        ("squirrel", 4134),
        ("chameleon-filtered", 70),
        ("squirrel-filtered", 35),
    ],
)
def test_statistics_count_duplicate_nodes(require_dataset, name, expected_count):
    statistics = compute_statistics(load(require_dataset(f"{name}-directed")))
    assert statistics["duplicated_nodes"] == expected_count
    assert bool(statistics["warnings"]) == (not name.endswith("-filtered"))


def test_minesweeper_splits_preserve_class_balance(require_dataset):
    dataset = load(require_dataset("minesweeper"), protocol="paper")
    assert len(dataset.indices) == 78_804
    splits = [dataset.split(run, seed) for run in range(3) for seed in range(3)]
    assert {dataset.labels[subset].mean() for split in splits for subset in split} == {0.2}


def test_texas_split_handles_singleton_class(require_dataset):
    dataset = load(require_dataset("texas"), protocol="paper")
    assert np.bincount(dataset.labels).min() == 1
    assert list(map(len, dataset.split(0, 0))) == [91, 46, 46]


@pytest.mark.parametrize("name", SAMPLES)
def test_sample_matches_reference_values(link_sample, name):
    info = load(link_sample(name)).info
    _, expected_counts = SAMPLES[name]
    assert tuple(getattr(info, key) for key in COUNT_KEYS) == expected_counts
    if name in SAMPLE_HOMOPHILY:
        assert round(info.homophily_1hop, 3) == SAMPLE_HOMOPHILY[name]


def test_penn94_split_file_assigns_expected_node_count(link_sample):
    path = link_sample("linkx-mat").with_name("fb100-Penn94-splits.npy")
    assignments = read_linkx_splits({"splits": path}, 41_554)
    assert (assignments >= 0).sum(axis=1).tolist() == [38_815] * 5


def test_multilabel_score_equals_sklearn_on_saved_predictions(
    link_sample, run_cli_in_process, tmp_path
):
    output_directory = tmp_path / "out"
    arguments = ["--dataset", link_sample("pcg-multilabel"), "--model", "ld2", "--runs", 1]
    arguments += ["--set", "epochs=3", "--set", "ld2.rank=16"]
    arguments += ["--save-predictions", "--out", output_directory]
    assert not run_cli_in_process("run", *arguments).returncode
    (row,) = json.loads(run_cli_in_process("export", output_directory, "--format", "json").stdout)
    (path,) = (output_directory / "predictions").glob("*.csv")
    predictions = pd.read_csv(path, dtype={"predicted": str}).query("split == 'test'")
    labels = np.loadtxt(tmp_path / "labels.csv", delimiter=",")[predictions.node]
    class_names = [str(number) for number in range(1, 16)]
    indicators = predictions.predicted.str.get_dummies("|")
    indicators = indicators.reindex(columns=class_names, fill_value=0)
    assert np.array_equal(indicators, predictions.filter(like="p_") > 0.5)
    assert 0 < row["score"] == pytest.approx(f1_score(labels, indicators, average="micro"))


def test_mlp_scores_at_chance_on_minesweeper(require_dataset):
    dataset = load(require_dataset("minesweeper"), protocol="paper")
    measures = run_trial_in_process(dataset, "mlp", hidden=32, epochs=10).measures
    assert measures.accuracy == pytest.approx(0.8, abs=0.01)
    assert measures.roc_auc == pytest.approx(0.5, abs=0.04)
