"""Label and split columns."""

import numpy as np
import pytest

from ld2bench.errors import InputError

INDICATOR_NODES = "id,p,q\na,1,0\nb,0,1\nc,1,1\nd,,\ne,1,0\nf,0,1\n"
INDICATOR_TOML = '[columns]\nlabel = ["p", "q"]'


@pytest.mark.parametrize(
    ("cells", "toml", "expected_names", "expected_labels"),
    [
        (["ham", "spam", "ham", "", "spam", "ham"], None, ["ham", "spam"], [0, 1, 0, -1, 1, 0]),
        (["10", "2", "2.0", "", "NA", "-1"], None, ["2", "10"], [1, 0, 0, -1, -1, -1]),
        (["-1", "1"] * 3, None, ["-1", "1"], [0, 1] * 3),
        (["True", "False", "true"] * 2, None, ["False", "true"], [1, 0, 1] * 2),
        (["None", "NA", "Some"] * 2, None, ["None", "Some"], [0, -1, 1] * 2),
        (
            ["a", "A", "NA"] * 2,
            '[columns]\ncategorical = ["label"]',
            ["A", "NA", "a"],
            [2, 0, 1] * 2,
        ),
        ([0.1, 0.2, 0.3, 5, 9, ""], "quantiles = 2", ["0", "1"], [0, 0, 1, 1, 1, -1]),
    ],
)
def test_label_cells_map_to_classes(load_column, cells, toml, expected_names, expected_labels):
    dataset = load_column("123456", labels=cells, toml=toml)
    assert dataset.manifest.class_names == expected_names
    assert dataset.labels.tolist() == expected_labels


def test_indicator_columns_give_a_multilabel_task(load_tables):
    dataset = load_tables(INDICATOR_NODES, toml=INDICATOR_TOML)
    info = dataset.info
    assert (info.task, info.metric, info.unlabelled) == ("multilabel", "micro_f1", 1)
    assert dataset.labels.tolist() == [[1, 0], [0, 1], [1, 1], [0, 0], [1, 0], [0, 1]]
    assert 3 not in np.concatenate(dataset.split(0, 0))


def test_label_lists_equal_indicator_columns(load_tables):
    nodes = "id,label\na,p\nb,q\nc,q | p\nd,\ne,p\nf,q\n"
    dataset = load_tables(nodes, toml='[columns]\nlabel_separator = "|"')
    assert dataset.info.digest == load_tables(INDICATOR_NODES, toml=INDICATOR_TOML).info.digest


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (["ham", "spam", "ham", "", "spam", "Ham"], "row 7.*another spelling of 'ham'"),
        ([0.5, 1] * 3, "row 2.*`quantiles`"),
        ("aaaaaa", "every labell?ed node has the class"),
    ],
)
def test_reader_rejects_invalid_labels(load_column, labels, message):
    with pytest.raises(InputError, match=message):
        load_column("123456", labels=labels)


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["train", "tset"] * 3, "row 3.*not train, val or test"),
        (["train", "val"] * 3, "no labell?ed test node"),
    ],
)
def test_reader_rejects_invalid_split_column(load_column, cells, message):
    with pytest.raises(InputError, match=message):
        load_column(cells, "split")
