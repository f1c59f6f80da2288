"""Datasets derived from a prepared dataset: renamed, modified, or under the paper protocol."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from ld2bench.data.cache import DatasetWriter, compute_array_digest, load_or_build_dataset
from ld2bench.data.dataset import Dataset, Manifest
from ld2bench.data.description import DatasetDescription
from ld2bench.data.edge_data import select_edges
from ld2bench.data.edges import Adjacency
from ld2bench.data.encoding import DatasetEncoding, FeatureEncoding
from ld2bench.data.matching import match_graph
from ld2bench.data.raw import BLOCK_BYTES, RawGraph, RowBlocks, build_raw_graph
from ld2bench.errors import InputError
from ld2bench.records import Protocol
from ld2bench.utils.iterables import iter_row_slices

_REPLACED_SPLIT_NOTE = (
    "The paper protocol draws random splits. To use the graph's own split, set "
    '`paper_split = "official"`.'
)


def derive(dataset: Dataset, name: str, *, edges: Any = None, features: Any = None) -> Dataset:
    """Copy a dataset under a new name, optionally replacing its edges or features.

    Args:
        dataset: Provides the nodes, labels, splits, direction, protocol and metric.
        name: The name of the new dataset in results and reports.
        edges: An adjacency matrix of shape (nodes, nodes), or an edge list of shape (2, edges) or
            (edges, 2). An undirected edge may be listed in one direction. None retains the edges.
            An edge of `dataset` retains its weight and type, and a new one gets the weight 1 and
            the type "added". The entries of a matrix that is not binary replace all weights.
        features: A dense or SciPy sparse matrix of shape (nodes, features). None retains the
            features.

    Returns:
        The derived dataset, prepared in the cache.

    Raises:
        InputError: If `edges` or `features` is invalid for the nodes of `dataset`.
    """

    def build_dataset(writer: DatasetWriter) -> Manifest:
        if edges is None and features is None:
            return _replace_info(_link_files(dataset, writer), name=name)
        raw = _convert_to_raw_graph(dataset)
        replacement = build_raw_graph(
            np.empty((2, 0)) if edges is None else edges, features, raw.labels
        )
        if edges is not None:
            _replace_edges(raw, replacement, dataset)
        if features is not None:
            raw.features, raw.feature_encoding = replacement.features, FeatureEncoding()
        manifest = _prepare_derived_graph(dataset, raw, writer)
        return _replace_info(manifest, name=name, protocol=dataset.info.protocol)

    cache_key = [dataset.manifest.model_dump(), compute_array_digest(edges, features)]
    return load_or_build_dataset(name, cache_key, build_dataset)


def _replace_edges(raw: RawGraph, replacement: RawGraph, parent: Dataset) -> None:
    """Give `raw` the edges of `replacement`, with the weights and types they have in `parent`."""
    raw.sources, raw.targets = replacement.sources, replacement.targets
    raw.edge_weights, raw.edge_types = replacement.edge_weights, None
    if parent.edge_weights is None and parent.edge_types is None:
        return
    parent_sources = Adjacency(parent.indptr, parent.indices).compute_sources()
    parent_keys = parent_sources.astype(np.int64) << 32 | parent.indices
    keys = raw.sources.astype(np.int64) << 32 | raw.targets.astype(np.int64)
    indices = np.minimum(np.searchsorted(parent_keys, keys), len(parent_keys) - 1)
    is_new = (parent_keys[indices] != keys) & (raw.sources != raw.targets)
    if raw.edge_weights is None and parent.edge_weights is not None:
        raw.edge_weights = np.where(is_new, 1, parent.edge_weights[indices])
    if parent.edge_types is not None:
        names = parent.manifest.edge_type_names
        raw.edge_type_names = list(dict.fromkeys([*names, "added"])) if is_new.any() else names
        added_code = raw.edge_type_names.index("added") if is_new.any() else 0
        raw.edge_types = np.where(is_new, added_code, parent.edge_types[indices])


def apply_protocol(
    dataset: Dataset, protocol: Protocol, standard_source: str | None = None
) -> Dataset:
    """Convert `dataset` from the standard protocol to `protocol`.

    `standard_source` is stored so that `load` can convert back. It defaults to `dataset.directory`.
    """
    if protocol == "standard":
        return dataset
    standard_source = standard_source or str(dataset.directory)
    keep_splits = dataset.manifest.keeps_official_split

    def build_dataset(writer: DatasetWriter) -> Manifest:
        node_mask = _select_paper_nodes(dataset)
        if node_mask.all():
            manifest = _link_files(dataset, writer, keep_splits)
        else:
            raw = _extract_components(_convert_to_raw_graph(dataset), node_mask)
            if not keep_splits:
                raw.split_assignments = None
            manifest = _prepare_derived_graph(dataset, raw, writer)
        removed_counts = {
            "nodes": dataset.info.nodes - manifest.info.nodes,
            "edges_of_dropped_nodes": dataset.info.edges - manifest.info.edges,
        }
        dropped = dataset.manifest.dropped.model_copy(update=removed_counts)
        notes = manifest.notes
        if dataset.info.origin == "user" and dataset.info.official_splits and not keep_splits:
            notes = [*notes, _REPLACED_SPLIT_NOTE]
        manifest = manifest.model_copy(
            update={"dropped": dropped, "standard": standard_source, "notes": notes}
        )
        return _replace_info(manifest, protocol="paper", metric="micro_f1")

    cache_key = [dataset.manifest.model_dump(), "paper", standard_source]
    return load_or_build_dataset(dataset.info.name, cache_key, build_dataset)


def apply_encoding(dataset: Dataset, encoding: DatasetEncoding) -> Dataset:
    """Convert the prepared `dataset` to the classes, edge types and features of `encoding`."""
    if dataset.read_encoding() == encoding:
        return dataset
    info = dataset.info
    if info.directed != encoding.directed:
        raise InputError(
            f"{info.name}: directed must be {str(encoding.directed).lower()}, as in the training "
            f"data; got {str(info.directed).lower()}."
        )

    def build_dataset(writer: DatasetWriter) -> Manifest:
        from ld2bench.data.preparing import prepare_dataset  # noqa: PLC0415  # imports numba

        description = DatasetDescription(name=info.name, origin=info.origin).with_encoding(encoding)
        try:
            raw = match_graph(_convert_to_raw_graph(dataset), description)
            return _replace_info(prepare_dataset(raw, description, writer), protocol=info.protocol)
        except InputError as error:
            raise InputError(f"{info.name}: {error}") from None

    cache_key = [dataset.manifest.model_dump(), encoding.model_dump()]
    return load_or_build_dataset(info.name, cache_key, build_dataset)


def _replace_info(manifest: Manifest, **info_fields: Any) -> Manifest:
    return manifest.model_copy(update={"info": manifest.info.model_copy(update=info_fields)})


def _link_files(dataset: Dataset, writer: DatasetWriter, keep_splits: bool = True) -> Manifest:
    for file_name in dataset.manifest.checksums:
        if keep_splits or file_name != "roles.npy":
            writer.link_file(dataset, file_name)
    return _replace_info(
        dataset.manifest.model_copy(update={"checksums": writer.checksums}),
        digest=writer.compute_digest(),
        official_splits=dataset.info.official_splits if keep_splits else 0,
    )


def _prepare_derived_graph(parent: Dataset, raw: RawGraph, writer: DatasetWriter) -> Manifest:
    from ld2bench.data.preparing import prepare_dataset  # noqa: PLC0415  # imports numba

    inherited_fields = {"name", "origin", "directed", "inductive", "metric", "standardize"}
    description = DatasetDescription(
        **parent.info.model_dump(include=inherited_fields),
        fitted_encoding=parent.read_encoding() if parent.manifest.has_fitted_encoding else None,
        positive_class=parent.info.positive_class,
        paper_nodes=parent.manifest.paper_nodes,
        paper_split="official" if parent.manifest.keeps_official_split else "random",
    ).model_copy(update={"split_fractions": parent.manifest.split_fractions})
    try:
        return prepare_dataset(raw, description, writer)
    except InputError as error:
        raise InputError(f"Dataset derived from {parent.info.name}: {error}") from None


def _convert_to_raw_graph(dataset: Dataset) -> RawGraph:
    sources = Adjacency(dataset.indptr, dataset.indices).compute_sources()
    entries = slice(None) if dataset.info.directed else sources < dataset.indices

    def list_edge_values(values: np.ndarray | None, loop_values: np.ndarray) -> Any:
        if values is None:
            return None
        return np.concatenate([values[entries], loop_values], dtype=values.dtype)

    loop_nodes, hidden_assignments = dataset.self_loop_nodes, dataset.hidden_assignments
    labels, encoding = dataset.labels, dataset.read_encoding()
    if labels.ndim == 2:
        labels = np.where(dataset.labeled_mask[:, None], labels.view(np.int8), np.int8(-1))
    return RawGraph(
        sources=list_edge_values(sources, loop_nodes),
        targets=list_edge_values(dataset.indices, loop_nodes),
        edge_weights=list_edge_values(dataset.edge_weights, np.ones_like(loop_nodes)),
        edge_types=list_edge_values(dataset.edge_types, np.zeros_like(loop_nodes)),
        edge_type_names=dataset.manifest.edge_type_names,
        labels=labels,
        features=dataset.features,
        split_assignments=dataset.split_assignments
        if hidden_assignments is None
        else hidden_assignments,
        ids=dataset.read_node_ids(),
        class_names=dataset.manifest.class_names,
        notes=dataset.manifest.notes,
        node_attributes=dataset.node_attributes,
        columns=dataset.manifest.columns,
        is_interpreted=True,
        feature_encoding=encoding.features,
        schema=encoding.source,
    )


def _select_paper_nodes(dataset: Dataset) -> np.ndarray:
    """Return a mask of the nodes that the paper protocol retains."""
    node_filter = dataset.manifest.paper_nodes
    if node_filter == "all":
        return np.ones(dataset.info.nodes, bool)
    if node_filter == "connected":
        node_mask = np.diff(dataset.indptr) > 0
        node_mask[dataset.indices] = True
        return node_mask
    return _select_largest_component(dataset)


def _select_largest_component(dataset: Dataset) -> np.ndarray:
    from scipy.sparse.csgraph import connected_components  # noqa: PLC0415  # unused on a cache hit

    # csgraph requires int32 indices and float64 weights. A broadcast scalar allocates nothing.
    weights = np.broadcast_to(1.0, dataset.indices.shape)
    indptr = dataset.indptr.astype(np.int32)
    shape = (dataset.info.nodes, dataset.info.nodes)
    adjacency = sparse.csr_array((weights, dataset.indices, indptr), shape)
    # In a symmetric graph, strong components equal weak components and need no transpose.
    _, component_ids = connected_components(
        adjacency, connection="weak" if dataset.info.directed else "strong"
    )
    # On a tie, select the component that contains the lowest node index.
    representative_node = np.bincount(component_ids)[component_ids].argmax()
    return component_ids == component_ids[representative_node]


def _extract_components(raw: RawGraph, node_mask: np.ndarray) -> RawGraph:
    """Return the subgraph induced by `node_mask`, which must select entire components."""
    assert raw.ids is not None
    new_indices = (np.cumsum(node_mask) - 1).astype(np.int32)
    edges = select_edges(raw, node_mask[raw.sources])  # both endpoints are in one component
    features = raw.features
    if sparse.issparse(features):
        features = features[node_mask]
    else:
        row_slices = iter_row_slices(features, BLOCK_BYTES)
        blocks = (raw.features[rows][node_mask[rows]] for rows in row_slices)
        features = RowBlocks((int(node_mask.sum()), features.shape[1]), blocks)
    return replace(
        edges,
        sources=new_indices[edges.sources],
        targets=new_indices[edges.targets],
        labels=raw.labels[node_mask],
        features=features,
        split_assignments=None
        if raw.split_assignments is None
        else raw.split_assignments[:, node_mask],
        ids=raw.ids[node_mask],
        node_attributes={name: array[node_mask] for name, array in raw.node_attributes.items()},
    )
