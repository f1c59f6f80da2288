"""Edge weights and types stay aligned with the adjacency."""

from collections import defaultdict

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

from ld2bench.data.deriving import derive
from ld2bench.data.loading import load
from ld2bench.errors import InputError

IDS = np.arange(60)


def get_edge_values(dataset, values):
    """Map the ids of every arc to its entry in `values`."""
    ids = dataset.read_node_ids()
    sources = np.repeat(ids, np.diff(dataset.indptr))
    return dict(zip(zip(sources, ids[dataset.indices], strict=True), values, strict=True))


@settings(max_examples=25)
@given(
    rows=st.lists(st.tuples(*[st.integers(0, 6)] * 4), max_size=25),
    directed=st.booleans(),
    reduction=st.sampled_from(["mean", "sum", "max"]),
    protocol=st.sampled_from(["standard", "paper"]),
)
def test_edge_values_equal_dictionary_oracle(rows, directed, reduction, protocol):
    rows = [*rows, (3, 4, 20, 0), (4, 5, 2, 1)]
    groups = defaultdict(list)
    for source, target, weight, edge_type in rows:
        if source != target and weight:
            for arc in [(source, target)] if directed else [(source, target), (target, source)]:
                groups[arc].append((weight, edge_type))
    dataset = load(
        pd.DataFrame(rows, columns=["source", "target", "weight", "type"]),
        nodes=pd.DataFrame({"id": range(7), "label": np.arange(7) % 2}),
        directed=directed,
        merge_weights=reduction,
        protocol=protocol,
    )
    weights = {arc: getattr(np, reduction)(np.array(group)[:, 0]) for arc, group in groups.items()}
    assert get_edge_values(dataset, dataset.edge_weights) == pytest.approx(weights)
    types = {arc: min(edge_type for _, edge_type in group) for arc, group in groups.items()}
    assert get_edge_values(dataset, dataset.edge_types) == types


def test_adjacency_matrix_entries_are_weights():
    matrix = np.triu(np.arange(25).reshape(5, 5), 1)
    dataset = load(sparse.csr_array(matrix), labels=[0, 1, 0, 1, 0])
    actual = sparse.csr_array((dataset.edge_weights, dataset.indices, dataset.indptr))
    assert np.array_equal(actual.toarray(), matrix + matrix.T)


def test_weights_change_the_digest(load_arrays):
    assert load_arrays({"edge_weight": IDS + 1}).info.digest != load_arrays({}).info.digest


def test_zero_weight_rows_are_dropped_and_counted(load_frames, node_frame, edge_frame):
    dataset = load_frames(node_frame, edge_frame.assign(weight=IDS % 2))
    assert (dataset.info.edges, dataset.manifest.dropped.zero_weight_edges) == (30, 30)
    assert dataset.edge_weights is None


def test_derive_retains_values_of_existing_edges(load_frames, node_frame, edge_frame):
    edges = edge_frame.assign(weight=IDS + 2, type=np.resize(["pays", "owns"], 60))
    dataset = derive(load_frames(node_frame, edges), "derived", edges=[(1, 0), (5, 6), (0, 9)])
    assert dataset.edge_weights.tolist() == [2, 1, 2, 7, 7, 1]
    names = np.array(dataset.manifest.edge_type_names)[dataset.edge_types]
    assert names.tolist() == ["pays", "added", "pays", "owns", "owns", "added"]


@pytest.mark.parametrize(
    ("weights", "message"),
    [(np.ones(59), "one value for each of 60 edges"), (np.full(60, np.nan), "must be finite")],
)
def test_invalid_weights_are_rejected(load_arrays, weights, message):
    with pytest.raises(InputError, match=message):
        load_arrays({"edge_weight": weights})


def test_edges_to_unlisted_nodes_are_counted_in_the_error(load_frames, node_frame):
    with pytest.raises(InputError, match=r"2 of 60 edges.*`drop_unlisted_edges = true`"):
        load_frames(node_frame[1:])


def test_edges_to_unlisted_nodes_are_dropped_on_request(load_frames, node_frame, edge_frame):
    dataset = load_frames(
        node_frame[1:], edge_frame.assign(weight=IDS + 1), drop_unlisted_edges=True
    )
    assert (dataset.info.edges, dataset.manifest.dropped.unlisted_edges) == (58, 2)
    assert get_edge_values(dataset, dataset.edge_weights)[1, 2] == 2
