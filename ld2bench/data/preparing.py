"""Conversion of a RawGraph to the files and manifest of a prepared dataset."""

import json
from typing import Any

import numpy as np

from ld2bench.data import cleaning
from ld2bench.data.cache import DatasetWriter
from ld2bench.data.dataset import CleaningCounts, ColumnRole, Homophily, Manifest, describe_encoding
from ld2bench.data.description import DatasetDescription, DatasetSize
from ld2bench.data.duplicates import compute_duplicate_fraction, group_duplicate_nodes
from ld2bench.data.edge_data import align_edge_data, drop_zero_weight_edges
from ld2bench.data.edges import symmetrize_adjacency
from ld2bench.data.encoding import ENCODING_FILE_NAME, SourceSchema
from ld2bench.data.features import CleanFeatures, clean_features
from ld2bench.data.homophily import compute_homophily
from ld2bench.data.interpreting import interpret_graph
from ld2bench.data.raw import RawGraph, RowBlocks
from ld2bench.data.splits import TRAIN
from ld2bench.data.tasks import select_metric, select_positive_index
from ld2bench.errors import InputError
from ld2bench.records import DatasetInfo, Task

# The keys of a description that also apply to data that is read with its encoding.
_ENCODED_KEYS: dict[str, Any] = {
    **dict.fromkeys(["inductive", "standardize", "metric", "paper_nodes"], True),
    **dict.fromkeys(["quantiles", "unlabeled", "merge_weights", "drop_unlisted_edges"], True),
    "columns": {"id", "label_separator"},
}


def prepare_dataset(
    raw: RawGraph, description: DatasetDescription, writer: DatasetWriter
) -> Manifest:
    """Clean `raw`, write it under the standard protocol, and return its manifest."""
    node_count, directed = len(raw.labels), description.directed
    source_edge_count, fitted_encoding = len(raw.sources), description.fitted_encoding
    raw = drop_zero_weight_edges(interpret_graph(raw, description))
    if fitted_encoding:
        labels = cleaning.convert_matched_labels(raw.labels, fitted_encoding.class_names)
    else:
        labels = cleaning.clean_labels(raw.labels, raw.class_names)
    task = _infer_task(labels)
    metric = select_metric(task, description.metric)
    class_count = len(labels.class_names)
    class_sizes = []
    if task != "multilabel":
        class_sizes = np.bincount(labels.values[labels.labeled_mask], minlength=2).tolist()
    positive_index = select_positive_index(
        task, labels.class_names, class_sizes, description.positive_class
    )
    _write_node_data(raw, labels, writer)
    split_fractions = None if raw.split_assignments is not None else description.split_fractions
    if split_fractions:
        writer.write_array("fractions", np.array(split_fractions))  # to enter the digest
    if description.inductive:
        _write_hidden_assignments(raw, labels, writer)

    adjacency, self_loop_count, duplicate_count = cleaning.clean_edges(raw, directed)
    self_loop_nodes = np.unique(raw.sources[raw.sources == raw.targets]).astype(np.int64)
    writer.write_array("indptr", adjacency.indptr)
    writer.write_array("indices", adjacency.indices)
    writer.write_array("looped", self_loop_nodes)
    edge_data = align_edge_data(raw, adjacency, description)
    for stem, values in {"edge_weights": edge_data.weights, "edge_types": edge_data.types}.items():
        if values is not None:
            writer.write_array(stem, values)
    features = clean_features(raw, adjacency, description)
    _write_features(features, writer)
    feature_count = features.matrix.shape[1]
    notes = raw.notes + edge_data.notes + _describe_unused_columns(raw.columns) + features.notes
    if description.size:
        is_split_by_feature = description.split_by is not None and raw.split_values is None
        _check_size(description.size, node_count, feature_count + is_split_by_feature, class_count)

    labeled_count = int(labels.labeled_mask.sum())
    homophily, majority_accuracy, duplicate_fraction = Homophily(), None, None
    if not fitted_encoding:  # prediction needs no statistics of the labels
        duplicate_nodes, _ = group_duplicate_nodes(
            adjacency, self_loop_nodes, labels.values, labels.labeled_mask
        )
        duplicate_fraction = compute_duplicate_fraction(adjacency, duplicate_nodes, labeled_count)
        if task != "multilabel":
            homophily = compute_homophily(
                symmetrize_adjacency(adjacency) if directed else adjacency, labels.values
            )
            majority_accuracy = max(class_sizes) / labeled_count
    manifest = Manifest(
        info=DatasetInfo(
            name=description.name,
            digest=writer.compute_digest(),
            origin=description.origin,
            protocol="standard",
            task=task,
            metric=metric,
            nodes=node_count,
            edges=len(adjacency.indices) // (1 if directed else 2),
            features=feature_count,
            classes=class_count,
            unlabelled=node_count - labeled_count,
            directed=directed,
            inductive=description.inductive,
            official_splits=0 if raw.split_assignments is None else len(raw.split_assignments),
            standardize=description.standardize,
            homophily_1hop=homophily.one_hop,
            homophily_2hop=homophily.two_hop,
            majority_accuracy=majority_accuracy,
            positive_class=None if positive_index is None else labels.class_names[positive_index],
            positive_index=positive_index,
            duplicate_fraction=duplicate_fraction,
        ),
        checksums=writer.checksums,
        class_names=labels.class_names,
        homophily=homophily,
        dropped=CleaningCounts(
            self_loops=self_loop_count,
            repeated_edges=duplicate_count,
            repeated_rows=raw.duplicate_row_count,
            zero_weight_edges=source_edge_count - len(raw.sources),
            unlisted_edges=raw.unlisted_edge_count,
        ),
        notes=list(dict.fromkeys(notes)),  # a derived graph has its parent's notes
        edge_type_names=edge_data.type_names,
        attribute_names=list(raw.node_attributes),
        columns=raw.columns,
        split_fractions=split_fractions,
        paper_nodes=description.paper_nodes,
        keeps_official_split=description.keeps_official_split,
        has_fitted_encoding=fitted_encoding is not None,
    )
    encoding = fitted_encoding or describe_encoding(
        manifest,
        is_weighted=raw.edge_weights is not None,
        features=features.encoding,
        source=_complete_schema(raw.schema, description),
    )
    writer.write_text(ENCODING_FILE_NAME, encoding.model_dump_json())
    return manifest.model_copy(update={"checksums": writer.checksums})


def _complete_schema(schema: SourceSchema, description: DatasetDescription) -> SourceSchema:
    """Add the options of `description`. A derived graph retains those of its parent."""
    options = schema.options or description.model_dump(mode="json", include=_ENCODED_KEYS)
    return schema.model_copy(update={"options": options})


def _infer_task(labels: cleaning.CleanLabels) -> Task:
    if labels.values.ndim == 2:
        return "multilabel"
    return "binary" if len(labels.class_names) == 2 else "multiclass"


def _write_node_data(raw: RawGraph, labels: cleaning.CleanLabels, writer: DatasetWriter) -> None:
    """Write the labels, split assignments, node attributes and node ids."""
    writer.write_array("labels", labels.values)
    writer.write_array("labelled", labels.labeled_mask)
    if raw.split_assignments is not None:
        assignments = cleaning.clean_split_assignments(raw.split_assignments, labels.labeled_mask)
        writer.write_array("roles", assignments)
    for index, array in enumerate(raw.node_attributes.values()):
        writer.write_array(f"attribute_{index}", array)
    node_ids: np.ndarray = np.arange(len(raw.labels)) if raw.ids is None else raw.ids
    if node_ids.dtype.kind == "i":
        writer.write_array("ids", node_ids.astype(np.int64))
    else:
        writer.write_text("ids.json", json.dumps(node_ids.tolist()))


def _write_hidden_assignments(
    raw: RawGraph, labels: cleaning.CleanLabels, writer: DatasetWriter
) -> None:
    """Write the split codes of all nodes, if an unlabeled one is marked val or test."""
    assignments = raw.split_assignments
    if assignments is not None and (assignments[:, ~labels.labeled_mask] > TRAIN).any():
        writer.write_array("hidden", assignments.astype(np.int8))


def _describe_unused_columns(columns: list[ColumnRole]) -> list[str]:
    """Return one note for each source and reason."""
    names: dict[tuple[str, str], list[str]] = {}
    for column in columns:
        if column.role == "unused":
            names.setdefault((column.source, column.detail), []).append(repr(column.name))
    return [
        f"In {source}, {', '.join(group)} {'is' if len(group) == 1 else 'are'} ignored"
        + (f" ({detail})." if detail else ".")
        for (source, detail), group in names.items()
    ]


def _write_features(features: CleanFeatures, writer: DatasetWriter) -> None:
    matrix = features.matrix
    if isinstance(matrix, RowBlocks):
        writer.write_blocks("features", np.float32, matrix.shape, matrix.blocks)
    else:
        writer.write_array("features_data", matrix.data)
        writer.write_array("features_indices", matrix.indices)
        writer.write_array("features_indptr", matrix.indptr)


def _check_size(size: DatasetSize, node_count: int, feature_count: int, class_count: int) -> None:
    actual = (node_count, feature_count, class_count)
    expected = (size.nodes, size.features or feature_count, size.classes)
    if actual != expected:
        template = "{:,} nodes, {:,} features and {:,} classes"
        raise InputError(
            f"found {template.format(*actual)}, but expected {template.format(*expected)}."
        )
