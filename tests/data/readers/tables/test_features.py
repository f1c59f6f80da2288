"""The encoding of node columns as features."""

import numpy as np
import pandas as pd
import pytest

from ld2bench.data.loading import load
from ld2bench.errors import InputError


def test_default_description_is_derived_from_the_tables(load_tables):
    dataset = load_tables()
    assert dataset.info.name == "graph"
    assert (dataset.info.metric, dataset.info.standardize) == ("roc_auc", True)
    assert dataset.read_node_ids().tolist() == list("abcdef")


def test_encoder_handles_numbers_categories_booleans_and_dates(load_tables):
    score, is_missing, cologne, oslo, active, joined = load_tables().features.T
    assert score.tolist() == [1.5, 1234.25, -3, 7, 7, 8]
    assert is_missing.tolist() == [0, 0, 0, 1, 0, 0]
    assert (cologne.tolist(), oslo.tolist()) == ([1, 0, 1, 0, 1, 0], [0, 1, 0, 1, 0, 0])
    assert active.tolist() == [1, 0, 1, 0, 1, 1]
    assert np.diff(joined).tolist() == [86400] * 5


def test_encoder_expands_parquet_vectors(write_files, edges_csv):
    vectors = np.arange(1.0, 13).reshape(6, 2)
    nodes = pd.DataFrame({"id": list("abcdef"), "label": [0, 1] * 3, "text": list(vectors)})
    dataset = load(write_files({"nodes.parquet": nodes.to_parquet(), "edges.csv": edges_csv}))
    assert np.array_equal(dataset.features, vectors)


def test_log_degree_is_the_only_feature_if_free_text_is_ignored(load_column, caplog):
    dataset = load_column(["Ann", "Bo", "Cy", "Di", "Ed", "Flo"], "name")
    assert np.allclose(dataset.features[:, 0], np.log1p([1, 2, 2, 2, 2, 1]))
    assert dataset.info.features == 1
    assert "'name' is ignored" in caplog.text


def test_features_do_not_depend_on_labels(load_tables, nodes_csv):
    relabeled = load_tables(nodes_csv.replace("a,ham", "a,").replace("c,ham", "c,spam"))
    assert np.array_equal(relabeled.features, load_tables().features)


def load_inductive(load_tables, test_features):
    rows = ["id,label,split,x,category", "a,0,train,1,p", "b,1,train,,p", "c,0,train,3,p"]
    rows += ["d,1,val,0,p", f"e,0,test,{test_features}", f"f,1,test,{test_features}"]
    return load_tables("\n".join(rows), toml="inductive = true")


def test_inductive_encoder_is_fitted_on_training_nodes_only(load_tables):
    first, second = load_inductive(load_tables, "9,q"), load_inductive(load_tables, "0,p")
    assert np.array_equal(first.features[:3], second.features[:3])


def test_inductive_split_column_applies_to_every_run_and_protocol(load_tables):
    dataset = load_inductive(load_tables, "9,q")
    assert [nodes.tolist() for nodes in dataset.split(3, 7)] == [[0, 1, 2], [3], [4, 5]]
    assert load(dataset, protocol="paper").info.official_splits == 1


def test_inductive_encoder_rejects_missing_values_without_split_column(load_tables):
    nodes = "id,label,x\na,0,1\nb,1,\nc,0,3\nd,1,0\ne,0,9\nf,1,9"
    with pytest.raises(InputError, match="needs a `split` column"):
        load_tables(nodes, toml="inductive = true")
