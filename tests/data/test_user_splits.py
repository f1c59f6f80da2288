"""Splits from columns, arrays and description keys."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ld2bench.data.deriving import derive
from ld2bench.data.loading import load
from ld2bench.data.splits import assign_stratified_splits
from ld2bench.errors import InputError

IDS = np.arange(60)
CODES = IDS // 20
WORDS = np.array(["train", "val", "test"])[CODES]
MASKS = [code == CODES for code in range(3)]
INDICES = list(map(np.flatnonzero, MASKS))


@pytest.mark.parametrize(
    "columns",
    [
        {"set": WORDS},
        {"Partition": np.char.upper(WORDS)},
        dict(zip(["train_mask", "val_mask", "test_mask"], MASKS, strict=True)),
        dict(zip(["is_train", "is_valid", "is_test"], np.array(MASKS, int), strict=True)),
        {"split": WORDS, "train": MASKS[0], "dev": MASKS[1], "test": MASKS[2]},
    ],
)
def test_split_columns_define_the_split_and_no_feature(load_frames, node_frame, columns):
    dataset = load_frames(node_frame.assign(**columns))
    assert np.array_equal(dataset.split_assignments, [CODES])
    assert dataset.info.features == 1


def test_numbered_columns_are_several_splits(load_frames, node_frame):
    dataset = load_frames(node_frame.assign(split_0=WORDS, split_1=WORDS[::-1]))
    assert np.array_equal(dataset.split_assignments, [CODES, CODES[::-1]])


def test_columns_that_resemble_a_split_remain_features(load_frames, node_frame):
    nodes = node_frame.assign(test=IDS / 7, is_valid=IDS % 2, mode=np.resize(["train", "car"], 60))
    info = load_frames(nodes).info
    assert (info.official_splits, info.features) == (0, 5)


@pytest.mark.parametrize(
    ("columns", "options", "message"),
    [
        ({"split": WORDS, "set": WORDS[::-1]}, {}, "different splits.*`split`"),
        ({"set": np.where(IDS == 5, "trian", WORDS)}, {}, "row 7.*not train, val or test"),
        ({"set": CODES}, {}, "not train, val or test.*`split_by`"),
        ({"train_mask": MASKS[0]}, {}, "no test nodes"),
        ({}, {"paper_split": "official"}, 'paper_split must be "random"'),
        ({}, {"split_fractions": (0.8, 0.2, 0.2)}, "sum to at most 1"),
        ({}, {"split_at": (1, 2)}, "requires split_by"),
        ({"year": IDS % 2}, {"split_by": "year"}, "at least 3 distinct values"),
    ],
)
def test_invalid_split_is_rejected(load_frames, node_frame, columns, options, message):
    with pytest.raises(InputError, match=message):
        load_frames(node_frame.assign(**columns), **options)


@pytest.mark.parametrize(
    ("names", "subsets"),
    [
        ("train_idx val_idx test_idx", INDICES),
        ("idx_train idx_val idx_test", np.array(INDICES)[:, :, None]),
        ("train valid test", INDICES),
        ("train_mask valid_mask test_mask", np.array(MASKS, np.uint8)),
        ("split", [WORDS]),
    ],
)
def test_split_arrays_define_the_split(load_arrays, names, subsets):
    dataset = load_arrays(dict(zip(names.split(), subsets, strict=True)))
    assert np.array_equal(dataset.split_assignments, [CODES])


@pytest.mark.parametrize(
    "split",
    [
        list(np.array(MASKS, np.uint8)),
        dict(zip(["train", "valid", "test"], INDICES, strict=True)),
    ],
)
def test_split_argument_accepts_integer_masks_and_dicts(edge_frame, split):
    dataset = load(edge_frame.to_numpy(), labels=IDS % 3, split=split)
    assert np.array_equal(dataset.split_assignments, [CODES])


def test_validation_nodes_come_from_train_if_absent(load_frames, node_frame):
    dataset = load_frames(node_frame.assign(set=np.where(IDS < 45, "train", "test")))
    _, val, test = dataset.split(0, 0)
    assert np.array_equal(test, IDS[45:])
    assert np.bincount(dataset.labels[val]).tolist() == [3, 3, 3]


@given(st.integers(3, 200), st.floats(0.01, 0.9), st.floats(0.1, 0.9))
def test_fractions_give_nonempty_stratified_subsets(node_count, train_fraction, val_fraction):
    val_fraction = (1 - train_fraction) * val_fraction
    fractions = np.array([train_fraction, val_fraction, 1 - train_fraction - val_fraction])
    labels = np.arange(node_count) % 3
    rng = np.random.default_rng(0)
    assignment = assign_stratified_splits(labels, labels >= 0, rng, fractions)
    assert np.bincount(assignment, minlength=3).min() >= 1
    for label in range(3):
        counts = np.bincount(assignment[labels == label], minlength=3)
        assert np.abs(counts - fractions * (labels == label).sum()).max() < 3


@pytest.mark.parametrize("protocol", ["standard", "paper"])
def test_fractions_apply_to_bundled_dataset(protocol):
    default = load("synth-binary", scale=0.1, protocol=protocol)
    dataset = load("synth-binary", scale=0.1, protocol=protocol, split=(0.1, 0.1, 0.5))
    for variant in (dataset, derive(dataset, "derived", edges=[(0, 1), (1, 2), (2, 3)])):
        sizes = np.array(list(map(len, variant.split(0, 0))))
        assert np.abs(sizes - np.array([0.1, 0.1, 0.5]) * dataset.info.nodes).max() <= 1
    assert dataset.info.digest != default.info.digest
    assert not np.array_equal(dataset.split(0, 0).test, dataset.split(1, 0).test)


@pytest.mark.parametrize(
    "options",
    [{"split_fractions": (0.33, 0.33, 0.34)}, {"split_at": ("2024-01-11", "2024-01-21")}],
)
@pytest.mark.parametrize("protocol", ["standard", "paper"])
def test_date_column_defines_the_split_and_no_feature(load_frames, node_frame, options, protocol):
    nodes = node_frame.assign(day=pd.Timestamp("2024-01-01") + pd.to_timedelta(IDS // 2, "D"))
    dataset = load_frames(nodes, split_by="day", protocol=protocol, **options)
    assert np.array_equal(dataset.split_assignments, [CODES])
    assert dataset.info.features == 1


@pytest.mark.parametrize("split_by", ["year", 1])
def test_number_splits_catalog_dataset(catalog_directory, ring_arrays, tmp_path, split_by):
    (catalog_directory / "ring.toml").write_text('reader = "arrays"\n[files]\ngraph = "ring.npz"')
    (tmp_path / "data/ring").mkdir(parents=True)
    np.savez(tmp_path / "data/ring/ring.npz", year=np.arange(12), **ring_arrays)
    dataset = load("ring", split_by=split_by)
    assert dataset.split_assignments.tolist() == [[0] * 6 + [1] * 3 + [2] * 3]
    assert dataset.info.features == (3 if split_by == "year" else 2)


@pytest.mark.parametrize("protocol", ["standard", "paper"])
def test_unlabeled_val_and_test_nodes_are_hidden_if_inductive(
    load_frames, node_frame, edge_frame, protocol
):
    nodes = node_frame.assign(split=WORDS, label=node_frame.label.mask(IDS % 10 == 5))
    # Node 0 is isolated, so the paper protocol renumbers the nodes.
    dataset = load_frames(nodes, edge_frame[1:-1], inductive=True, protocol=protocol)
    hidden_ids = [dataset.read_node_ids()[nodes].tolist() for nodes in dataset.get_hidden_nodes(0)]
    assert hidden_ids == [[25, 35], [45, 55]]
