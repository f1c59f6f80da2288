"""Columns that would leak labels are not features by default."""

import numpy as np
import pytest

from ld2bench.errors import InputError

IDS = np.arange(60)
NAMES = np.array(["cat", "dog", "eel"])[IDS % 3]
SHUFFLED_IDS = np.random.default_rng(1).permutation(60)


@pytest.mark.parametrize(
    "copy",
    [NAMES, 7.5 - IDS % 3, IDS % 3 == 1, np.where(IDS % 4, NAMES, ""), np.where(IDS % 3, "", "x")],
)
def test_label_copy_is_rejected(load_frames, node_frame, copy):
    with pytest.raises(InputError, match=r"'copy' only renames.*`ignore`.*`features`"):
        load_frames(node_frame.assign(copy=copy))


def test_label_copy_is_detected_on_training_nodes_only(load_frames, node_frame):
    split = np.array(["train", "val", "test"])[IDS // 20]
    with pytest.raises(InputError, match="'copy' only renames"):
        load_frames(node_frame.assign(split=split, copy=np.where(IDS < 20, NAMES, "cat")))


def test_copy_of_binned_target_is_rejected(load_frames, node_frame):
    with pytest.raises(InputError, match="'x' only renames"):
        load_frames(node_frame.assign(label=node_frame.x), quantiles=2)


@pytest.mark.parametrize(("key", "feature_count"), [("ignore", 1), ("features", 3)])
def test_listed_label_copy_is_accepted(load_frames, node_frame, key, feature_count):
    dataset = load_frames(node_frame.assign(copy=NAMES), columns={key: ["copy"]})
    assert dataset.info.features == feature_count


def test_informative_column_is_a_feature(load_frames, node_frame):
    assert load_frames(node_frame.assign(kind=np.roll(NAMES, 1)[IDS // 2])).info.features == 4


def test_label_copy_in_feature_matrix_is_noted(load_arrays, caplog):
    load_arrays({"x": np.column_stack([IDS / 7, IDS % 3])})
    assert "Feature 1 only renames" in caplog.text


@pytest.mark.parametrize(
    ("name", "values", "expected_column_role"),
    [
        ("legacy", SHUFFLED_IDS + 1000, "unused"),
        ("serial", IDS**2 + IDS, "unused"),
        ("accountId", SHUFFLED_IDS**3, "unused"),
        ("income", SHUFFLED_IDS**3, "feature"),
        ("city_id", IDS % 4, "feature"),
    ],
)
def test_identifier_is_no_feature(
    load_frames, node_frame, get_column_roles, name, values, expected_column_role
):
    assert (
        get_column_roles(load_frames(node_frame.assign(**{name: values})))[name]
        == expected_column_role
    )


def test_listed_identifier_is_a_feature(load_frames, node_frame):
    dataset = load_frames(node_frame.assign(rank=SHUFFLED_IDS), columns={"features": ["rank"]})
    assert np.array_equal(dataset.features[:, 0], SHUFFLED_IDS)
