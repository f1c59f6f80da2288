"""Labels have the same meaning in tables, array files and in-memory graphs."""

import numpy as np
import pytest

from ld2bench.data.loading import load
from ld2bench.errors import InputError

IDS = np.arange(60)


@pytest.fixture(params=["table", "arrays", "memory"])
def load_labels(request, load_frames, load_arrays, node_frame, edge_frame):
    def load_labels(labels, **options):
        if request.param == "table":
            return load_frames(node_frame.assign(label=labels), **options)
        if request.param == "arrays":
            return load_arrays({"y": labels}, **options)
        return load(edge_frame.to_numpy(), labels=labels, **options)

    return load_labels


@pytest.mark.parametrize(
    ("values", "options", "expected_names", "expected_labels"),
    [
        ([-1, 1], {}, ["-1", "1"], [0, 1]),
        ([-1, 0, 1], {}, ["0", "1"], [-1, 0, 1]),
        ([-100, 0, 1], {}, ["0", "1"], [-1, 0, 1]),
        ([-1, 0, 1], {"unlabeled": []}, ["-1", "0", "1"], [0, 1, 2]),
        ([0.0, 1.0, 2.0], {"unlabeled": [0]}, ["1", "2"], [-1, 0, 1]),
        ([-2, -1, 1, 2], {}, ["-2", "-1", "1", "2"], [0, 1, 2, 3]),
        ([np.nan, 10, 2], {}, ["2", "10"], [-1, 1, 0]),
        (["unknown", "1", "2"], {}, ["1", "2"], [-1, 0, 1]),
        (["known", "unknown"], {}, ["known", "unknown"], [0, 1]),
    ],
)
def test_label_values_map_to_classes(load_labels, values, options, expected_names, expected_labels):
    dataset = load_labels(np.resize(values, 60), **options)
    assert dataset.manifest.class_names == expected_names
    assert np.array_equal(dataset.labels, np.resize(expected_labels, 60))


def test_label_read_as_unlabeled_is_named(load_labels, caplog):
    load_labels(IDS % 3 - 1)
    assert "'-1' is read as unlabeled" in caplog.text


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (np.array([f"Item {index}" for index in IDS]), r"60 distinct labels.*`label` under"),
        (np.maximum(IDS - 40, 0), "names or counts.*`quantiles`"),
        (np.resize([-9, -1, 0, 1], 60), "several negative labels.*`unlabeled`"),
    ],
)
def test_ambiguous_labels_are_rejected(load_labels, labels, message):
    with pytest.raises(InputError, match=message):
        load_labels(labels)


def test_categorical_key_accepts_distinct_labels(load_labels):
    assert load_labels(IDS, columns={"categorical": ["label"]}).info.classes == 60


def test_one_hot_matrix_equals_class_indices(load_arrays):
    one_hot = np.eye(3)[IDS % 3]
    assert load_arrays({"y": one_hot}).info.digest == load_arrays({}).info.digest


def test_multilabel_key_retains_one_hot_matrix(load_arrays):
    assert load_arrays({"y": np.eye(3)[IDS % 3]}, multilabel=True).info.task == "multilabel"


def test_one_hot_columns_give_named_classes(load_frames, node_frame):
    nodes = node_frame.drop(columns="label").assign(cat=IDS % 2, dog=1 - IDS % 2)
    dataset = load_frames(nodes, columns={"label": ["dog", "cat"]})
    assert dataset.manifest.class_names == ["dog", "cat"]
    assert np.array_equal(dataset.labels, IDS % 2)


def test_class_outside_splits_is_unlabeled(load_arrays):
    masks = {
        f"{name}_mask": (code == IDS // 20) & (IDS % 3 < 2)
        for code, name in enumerate(["train", "val", "test"])
    }
    info = load_arrays(masks).info
    assert (info.classes, info.unlabelled, info.metric) == (2, 20, "roc_auc")
