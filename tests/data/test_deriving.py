import numpy as np
import pytest

from ld2bench.data.deriving import derive
from ld2bench.data.loading import load


@pytest.mark.parametrize(
    ("node_filter", "expected_nodes"),
    [
        ("largest_component", [3, 4, 5, 6]),
        ("connected", [1, 2, 3, 4, 5, 6]),
        ("all", [0, 1, 2, 3, 4, 5, 6]),
    ],
)
@pytest.mark.parametrize("directed", [False, True])
def test_paper_protocol_induces_subgraph(get_arcs, node_filter, expected_nodes, directed):
    split = ([0, 3, 4], [1, 5], [2, 6])
    standard = load(
        [(1, 2), (3, 4), (5, 4), (5, 6)],
        features=np.arange(1, 8),
        labels=np.arange(7) % 2,
        split=split,
        directed=directed,
        paper_nodes=node_filter,
        paper_split="official",
    )
    paper = load(standard, protocol="paper")
    ids = paper.read_node_ids()
    assert ids.tolist() == expected_nodes
    assert np.array_equal(paper.features[:, 0], ids + 1)
    assert np.array_equal(paper.labels, ids % 2)
    expected_arcs = {(u, v) for u, v in get_arcs(standard) if u in expected_nodes}
    assert {(ids[u], ids[v]) for u, v in get_arcs(paper)} == expected_arcs
    for subset, original_subset in zip(paper.split(0, 0), split, strict=True):
        assert ids[subset].tolist() == [node for node in original_subset if node in expected_nodes]
    assert paper.info.metric == "micro_f1"
    assert paper.manifest.dropped.nodes == 7 - len(expected_nodes)
    assert load(paper).info == standard.info


@pytest.fixture
def original():
    return load("synth-binary", protocol="paper", scale=0.1)


@pytest.fixture
def rewired(original):
    return derive(original, "rewired", edges=[(0, 1), (2, 1), (5, 6)])


@pytest.fixture
def shifted(original):
    return derive(original, "shifted", features=original.features + 1)


def test_derive_retains_features_when_replacing_edges(original, rewired):
    assert (rewired.info.name, rewired.info.edges) == ("rewired", 3)
    assert np.array_equal(rewired.features, original.features)


def test_derive_retains_edges_when_replacing_features(original, shifted, get_arcs):
    assert get_arcs(shifted) == get_arcs(original)


def test_derive_changes_digest(original, rewired, shifted):
    assert len({dataset.info.digest for dataset in (original, rewired, shifted)}) == 3


def test_derive_retains_protocol_metric_and_splits(original, rewired, shifted):
    for dataset in (rewired, shifted):
        assert (dataset.info.protocol, dataset.info.metric) == ("paper", "micro_f1")
        assert all(map(np.array_equal, dataset.split(2, 1), original.split(2, 1)))
        assert load(dataset, protocol="paper") is dataset
