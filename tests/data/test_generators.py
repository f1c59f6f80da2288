import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

from ld2bench.data.catalog import load_description
from ld2bench.data.generators import block_model
from ld2bench.data.loading import load
from ld2bench.errors import InputError

# Nodes, edges, features and classes in the paper's Table 4, which counts tolokers' edges twice.
PUBLISHED_SIZES = {
    "tolokers": (11_758, 1_038_000 // 2, 10, 2),
    "penn94": (41_536, 1_362_220, 4_814, 2),
    "arxiv-year": (169_343, 1_157_799, 128, 5),
    "genius": (421_858, 922_864, 12, 2),
    "twitch-gamers": (168_114, 6_797_557, 7, 2),
    "pokec": (1_632_803, 22_301_964, 65, 2),
    "snap-patents": (2_738_035, 13_967_949, 269, 5),
    "wiki": (1_770_981, 242_507_069, 600, 5),
}
DIRECTED_DATASETS = {"arxiv-year", "snap-patents"}


@pytest.mark.parametrize("name", PUBLISHED_SIZES)
def test_size_matched_description_has_published_counts(name):
    size = load_description(f"synth-{name}").size
    assert (size.nodes, size.edges, size.features, size.classes) == PUBLISHED_SIZES[name]


@pytest.mark.parametrize("name", PUBLISHED_SIZES)
def test_scale_changes_only_node_count_edge_count_and_name(name):
    node_count, edge_count, feature_count, class_count = PUBLISHED_SIZES[name]
    scale = 300 / node_count
    info = load(f"synth-{name}", scale=scale, protocol="paper").info
    assert (info.name, info.origin) == (f"synth-{name}-x{scale:g}", "generated")
    assert (info.nodes, info.features, info.classes) == (300, feature_count, class_count)
    assert info.directed == (name in DIRECTED_DATASETS)
    assert info.edges == min(round(edge_count * scale), 300 * 299 // (8 * class_count))


@pytest.mark.parametrize("directed", [False, True])
@pytest.mark.parametrize("homophily", [0, 0.3, 1])
class TestBlockModel:
    @pytest.fixture
    def dataset(self, homophily, directed):
        return block_model(nodes=3001, edges=20_001, homophily=homophily, directed=directed)

    def test_edge_count_is_exact(self, dataset, directed):
        assert dataset.adjacency().count_nonzero() == 20_001 * (1 if directed else 2)

    def test_edge_homophily_matches_argument(self, dataset, homophily):
        sources, targets = dataset.adjacency().nonzero()
        same_label = dataset.labels[sources] == dataset.labels[targets]
        assert same_label.mean() == pytest.approx(homophily, abs=0.02)

    def test_degrees_are_positive_and_skewed(self, dataset):
        adjacency = dataset.adjacency()
        degrees = (adjacency + adjacency.T).sum(axis=1)
        assert degrees.min() > 0
        assert degrees.max() > 10 * np.median(degrees)

    def test_node_indices_have_no_locality(self, dataset):
        sources, targets = dataset.adjacency().nonzero()
        # Two uniformly random indices differ by a third of the node count on average.
        assert np.abs(sources - targets).mean() == pytest.approx(1000, rel=0.1)


def test_homophily_affects_neither_features_nor_labels():
    heterophilous, homophilous = block_model(homophily=0.1), block_model(homophily=0.9)
    assert np.array_equal(heterophilous.features, homophilous.features)
    assert np.array_equal(heterophilous.labels, homophilous.labels)


def test_seed_determines_graph(tmp_path, monkeypatch):
    expected = block_model(homophily=0.1).info
    monkeypatch.setenv("LD2BENCH_CACHE", str(tmp_path))
    assert block_model(homophily=0.1).info == expected
    assert block_model(homophily=0.1, seed=1).info.digest != expected.digest


@pytest.mark.parametrize("name", ["synth-hetero", "synth-binary"])
def test_propagation_improves_accuracy_without_saturating_it(name):
    dataset = load(name)
    features, labels, split = dataset.features, dataset.labels, dataset.split(0, 0)

    def compute_accuracy(inputs):
        classifier = LogisticRegression(max_iter=500).fit(inputs[split.train], labels[split.train])
        return classifier.score(inputs[split.test], labels[split.test])

    mean_operator = dataset.adjacency() / np.diff(dataset.indptr)[:, None]
    one_hop = mean_operator @ features
    propagated = np.hstack([features, one_hop, mean_operator @ one_hop])
    assert compute_accuracy(features) + 0.04 < compute_accuracy(propagated) < 0.9


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"nodes": 100, "edges": 4000}, "edges must be at most 247 .*; got 4,000"),
        ({"nodes": 10}, "nodes must be between 41 and .*; got 10"),
        ({"homophily": 1.5}, "homophily = 1.5"),
        ({"nodes": 10**9, "edges": 10**13}, "GiB"),
    ],
)
def test_block_model_rejects_invalid_arguments(arguments, message):
    with pytest.raises(InputError, match=message):
        block_model(**arguments)
