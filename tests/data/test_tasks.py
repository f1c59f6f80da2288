"""The metric of a dataset, and the positive class of a binary task."""

import numpy as np
import pytest

import ld2bench
from ld2bench.data.tasks import select_positive_index
from ld2bench.errors import InputError
from ld2bench.runner.options import RunOptions
from ld2bench.runner.selection import load_datasets


@pytest.mark.parametrize(
    ("names", "sizes", "expected"),
    [
        (["fraud", "ok"], [1, 99], "fraud"),
        (["good", "spam"], [99, 1], "spam"),
        (["1", "2"], [1, 99], "1"),
        (["0", "1"], [1, 99], "1"),
        (["-1", "1"], [1, 99], "1"),
        (["False", "True"], [1, 99], "True"),
        (["No", "Yes"], [1, 99], "Yes"),
        (["Fraud", "Not fraud"], [99, 1], "Fraud"),
        (["non-toxic", "toxic"], [1, 99], "toxic"),
        (["a", "b"], [50, 50], "b"),
    ],
)
def test_positive_class_follows_names_or_else_is_smaller(names, sizes, expected):
    assert names[select_positive_index("binary", names, sizes)] == expected


@pytest.mark.parametrize(("names", "requested"), [(["0", "1"], 0), (["false", "true"], False)])
def test_requested_positive_class_overrides_names(names, requested):
    assert select_positive_index("binary", names, [9, 1], requested) == 0


@pytest.mark.parametrize(
    ("task", "message"), [("binary", "must be 'a' or 'b'; got 'c'"), ("multilabel", "omitted")]
)
def test_invalid_positive_class_is_rejected(task, message):
    with pytest.raises(InputError, match=message):
        select_positive_index(task, ["a", "b"], [1, 1], "c")


def load_ring(labels, **options):
    nodes = np.arange(len(labels))
    return ld2bench.load(np.array([nodes, np.roll(nodes, 1)]), labels=np.array(labels), **options)


@pytest.mark.parametrize("protocol", ["standard", "paper"])
@pytest.mark.parametrize(("requested", "expected"), [(None, ("fraud", 0)), ("ok", ("ok", 1))])
def test_loaded_dataset_names_positive_class(protocol, requested, expected):
    info = load_ring(["fraud"] * 8 + ["ok"] * 24, protocol=protocol, positive_class=requested).info
    assert (info.positive_class, info.positive_index) == expected


def load_with_metric(dataset, **options):
    suite = RunOptions(datasets=[dataset], **options).build_experiment().suite
    return load_datasets(suite, log_level=0).datasets[0]


@pytest.mark.parametrize("protocol", ["standard", "paper"])
def test_metric_option_replaces_metric_of_protocol(protocol):
    dataset = load_with_metric(load_ring([0, 1] * 16), metric="f1", protocol=protocol)
    assert dataset.info.metric == "f1"


def test_metric_option_is_rejected_for_other_task():
    message = "three: metric must be accuracy, macro_f1 or micro_f1 for a multiclass task; got f1"
    with pytest.raises(InputError, match=message):
        load_with_metric(load_ring([0, 1, 2] * 8, name="three"), metric="f1")
