"""The GraphLand reader on generated files, against PyG's loader."""

import runpy
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from torch_geometric.datasets import GraphLandDataset

from ld2bench.data.catalog import get_base_names, get_dataset_names, load_description
from ld2bench.data.loading import load, load_with_encoding
from ld2bench.errors import DatasetUnavailable, InputError

# As in the real datasets, there are more training nodes than the 1,000 quantiles.
NAME, NODE_COUNT = "tolokers-2", 2200
SMALL_SIZE = {"nodes": NODE_COUNT, "edges": 0, "classes": 2}


@pytest.fixture(scope="module")
def generated_directory(tmp_path_factory):
    script = runpy.run_path(str(Path(__file__).parents[3] / "benchmarks/scripts/graphland.py"))
    return script["write_graphland_files"](tmp_path_factory.mktemp("graphland"), NODE_COUNT).parent


@pytest.fixture
def directory(generated_directory, tmp_path, monkeypatch):
    """Return a copy of the files that both PyG and the catalog find."""
    monkeypatch.setenv("LD2BENCH_DATA", str(tmp_path / NAME / "raw"))
    monkeypatch.setattr("ld2bench.data.readers.graphland._CHUNK_ROW_COUNT", 400)
    monkeypatch.delattr(GraphLandDataset, "download")
    monkeypatch.setattr(GraphLandDataset, "_download", lambda _: None)
    return shutil.copytree(generated_directory, tmp_path / NAME / "raw" / NAME)


def edit_table(path, edit):
    frame = pd.read_csv(path, index_col=0)
    edit(frame)
    frame.to_csv(path)


def assert_same_graph(dataset, nodes, expected):
    """Compare the subgraph that `nodes` induce with a PyG graph."""
    np.testing.assert_allclose(dataset.features[nodes], expected.x, atol=1e-4)
    np.testing.assert_array_equal(dataset.labels[nodes], expected.y.nan_to_num(-1))
    arcs = np.column_stack(dataset.adjacency()[nodes][:, nodes].nonzero())
    expected_arcs = expected.edge_index.T.numpy()
    expected_arcs = expected_arcs[expected_arcs[:, 0] != expected_arcs[:, 1]]
    assert sorted(arcs.tolist()) == sorted(expected_arcs.tolist())


@pytest.mark.parametrize(("suffix", "split_name"), [("", "RL"), ("-rh", "RH"), ("-th", "TH")])
def test_transductive_dataset_equals_pyg(directory, tmp_path, suffix, split_name):
    dataset = load(NAME + suffix, size=SMALL_SIZE)
    expected = GraphLandDataset(str(tmp_path), NAME, split_name)[0]
    assert_same_graph(dataset, np.arange(NODE_COUNT), expected)
    masks = [expected.train_mask, expected.val_mask, expected.test_mask]
    for nodes, mask in zip(dataset.split(run=3, seed=1), masks, strict=True):
        np.testing.assert_array_equal(nodes, np.flatnonzero(mask))
    assert (dataset.info.metric, dataset.info.positive_class) == ("average_precision", "1")


@pytest.mark.filterwarnings("ignore:Found unknown categories")
def test_inductive_snapshots_equal_pyg(directory, tmp_path):
    dataset = load(f"{NAME}-thi", size=SMALL_SIZE)
    split, hidden_nodes = dataset.split(run=0, seed=0), dataset.get_hidden_nodes(run=0)
    assert dataset.info.inductive
    assert dataset.info.features < load(f"{NAME}-th", size=SMALL_SIZE).info.features
    for index, snapshot in enumerate(GraphLandDataset(str(tmp_path), NAME, "THI")):
        later_nodes = np.concatenate([[], *split[index + 1 :], *hidden_nodes[index:]])
        nodes = np.setdiff1d(np.arange(NODE_COUNT), later_nodes)
        np.testing.assert_array_equal(nodes, snapshot.cross_snapshot_node_id)
        np.testing.assert_array_equal(split[index], nodes[snapshot.mask.numpy()])
        assert_same_graph(dataset, nodes, snapshot)


def test_inductive_dataset_isolates_nodes_of_no_snapshot(directory):
    def unassign_nodes(masks):
        masks.iloc[:50] = False

    edit_table(directory / "split_masks_TH.csv", unassign_nodes)
    dataset = load(f"{NAME}-thi", size=SMALL_SIZE)
    assert dataset.indptr[50] == 0
    assert set(range(50)) <= set(dataset.get_hidden_nodes(run=0)[1])


@pytest.mark.filterwarnings("ignore:invalid value encountered in cast")
def test_missing_category_has_own_column_as_in_pyg(directory, tmp_path):
    def remove_categories(features):
        features["flag_1"] = features["flag_1"].mask(features.index < 9)

    edit_table(directory / "features.csv", remove_categories)
    features = load(NAME, size=SMALL_SIZE).features
    np.testing.assert_array_equal(np.flatnonzero(features[:, -3]), np.arange(9))
    assert features.shape == GraphLandDataset(str(tmp_path), NAME, "RL")[0].x.shape


def test_local_archive_replaces_download(directory):
    with zipfile.ZipFile(directory / f"{NAME}.zip", "w") as archive:
        for path in [*directory.glob("*.csv"), directory / "info.yaml"]:
            archive.write(path, f"{NAME}/{path.name}")
            path.unlink()
    assert load(f"{NAME}-thi", size=SMALL_SIZE).info.nodes == NODE_COUNT


def test_catalog_rejects_other_node_count(directory):
    with pytest.raises(DatasetUnavailable, match=r"found 2,200 nodes.* expected 11,758 nodes"):
        load(NAME)


@pytest.mark.parametrize(
    ("file_name", "old", "new", "message"),
    [
        ("info.yaml", "binary_classification", "regression", "task must be a classification"),
        ("info.yaml", "task:", "task: [", "Cannot read .*info.yaml"),
        ("features.csv", "\n7,", "\n7\n7,", "must have 2,200 rows, one per label; got 2,201"),
        ("features.csv", "amount_4", "other", "Cannot read .*amount_4"),
    ],
)
def test_invalid_file_is_rejected(directory, file_name, old, new, message):
    path = directory / file_name
    path.write_text(path.read_text().replace(old, new, 1))
    with pytest.raises(InputError, match=message):
        load(directory / "generated.toml")


def test_encoding_applies_to_another_split_with_equal_statistics(directory):
    encoding = load(NAME, size=SMALL_SIZE).read_encoding()
    dataset = load_with_encoding(f"{NAME}-th", encoding, size=SMALL_SIZE)
    np.testing.assert_array_equal(dataset.features, load(NAME, size=SMALL_SIZE).features)


def test_encoding_is_rejected_if_reader_fitted_other_statistics(directory):
    encoding = load(NAME, size=SMALL_SIZE).read_encoding()
    with pytest.raises(InputError, match="differ from the statistics of the training data"):
        load_with_encoding(f"{NAME}-thi", encoding, size=SMALL_SIZE)


def test_catalog_variants_select_their_split_file():
    descriptions = [load_description(name) for name in get_dataset_names()]
    descriptions = [item for item in descriptions if item.reader == "graphland"]
    assert len(descriptions) == 26  # city-reviews has no temporal split
    for description in descriptions:
        base_name = [description.name, *get_base_names(description.name)][-1]
        setting = description.name.removeprefix(base_name).lstrip("-").upper() or "RL"
        url = description.files[description.columns.split].url
        assert url.endswith(f"/{base_name}.zip#split_masks_{setting[:2]}.csv")
        assert description.inductive == (setting == "THI")
