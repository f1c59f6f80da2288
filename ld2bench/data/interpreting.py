"""The one path from a reader's labels, splits and extra data to their meaning for a task."""

from dataclasses import replace

import numpy as np
from scipy import sparse

from ld2bench.data import splits
from ld2bench.data.cleaning import bin_by_quantile
from ld2bench.data.dataset import ColumnRole
from ld2bench.data.description import DatasetDescription
from ld2bench.data.features import check_feature_count
from ld2bench.data.labels import interpret_labels
from ld2bench.data.leaks import LabelCopyDetector
from ld2bench.data.matching import match_graph
from ld2bench.data.raw import RawGraph, RowBlocks
from ld2bench.errors import InputError
from ld2bench.utils.hashing import derive_seed

# The share of the training nodes that validates, if a split has only train and test nodes.
_VALIDATION_FRACTION = 0.2


def interpret_graph(raw: RawGraph, description: DatasetDescription) -> RawGraph:
    """Return `raw` with its classes and its split resolved. A second call has no effect."""
    if raw.is_interpreted:
        return raw
    raw = replace(raw, notes=list(raw.notes), columns=list(raw.columns), is_interpreted=True)
    if description.fitted_encoding:
        return _interpret_with_encoding(raw, description)
    if description.quantiles:
        raw.labels, thresholds = bin_by_quantile(raw.labels, description.quantiles)
        raw.update_schema(label_thresholds=thresholds)
    elif not description.is_builtin or description.unlabeled is not None:
        raw.labels, raw.class_names, notes = interpret_labels(raw, description)
        raw.notes += notes
    _resolve_split(raw, description)
    if not description.is_builtin:
        if raw.split_assignments is not None and description.split_by is None:
            _unlabel_classes_outside_splits(raw)
        _check_array_leaks(raw)
    elif raw.edge_weights is not None or raw.edge_types is not None:
        # The published results on these graphs use neither.
        raw.edge_weights = raw.edge_types = None
        raw.notes.append("Edge weights are ignored.")
    return raw


def _interpret_with_encoding(raw: RawGraph, description: DatasetDescription) -> RawGraph:
    """Apply the fitted thresholds and names. The labels may be absent."""
    encoding = description.fitted_encoding
    assert encoding is not None
    if description.quantiles:
        thresholds = encoding.source.label_thresholds
        raw.labels, _ = bin_by_quantile(raw.labels, description.quantiles, thresholds)
    split_feature_index = encoding.source.split_feature_index
    if split_feature_index is not None and raw.features is not None:
        check_feature_count(raw.features, encoding.feature_count + 1)
        _take_split_values(raw, split_feature_index)
    return match_graph(raw, description)


def _get_labeled_mask(raw: RawGraph) -> np.ndarray:
    return (raw.labels.reshape(len(raw.labels), -1) >= 0).any(axis=1)


def _resolve_split(raw: RawGraph, description: DatasetDescription) -> None:
    """Apply the split keys of `description`, and complete a split without validation nodes."""
    if description.split_by is not None or description.split_fractions:
        if raw.split_assignments is not None:
            key = "split_fractions" if description.split_by is None else "split_by"
            raw.notes.append(f"`{key}` replaces the split of the source.")
        raw.split_assignments = None
    if description.split_by is not None:
        values = _take_split_values(raw, description.split_by)
        thresholds = description.split_at or splits.find_split_thresholds(
            values[_get_labeled_mask(raw)], description.split_fractions or splits.DEFAULT_FRACTIONS
        )
        raw.split_assignments = splits.assign_splits_by_value(values, thresholds)[None]
        if missing_count := np.isnan(values).sum():
            raw.notes.append(
                f"{missing_count:,} nodes have no value of {description.split_by!r}, "
                "so they are in no split."
            )
    elif raw.split_assignments is not None:
        _add_validation_nodes(raw)
    elif description.paper_split == "official" and not description.split_fractions:
        raise InputError(
            f'paper_split must be "random" for {description.name}, which has no official split; '
            'got "official".'
        )


def _take_split_values(raw: RawGraph, split_by: str | int) -> np.ndarray:
    """Return the values of `split_by` as float64. Remove them from `raw.features` if present."""
    values = raw.split_values
    if values is None:
        is_matrix = raw.features is not None and not isinstance(raw.features, RowBlocks)
        feature_count = raw.features.shape[1] if is_matrix else 0
        if isinstance(split_by, str) or not 0 <= split_by < feature_count:
            raise InputError(
                "split_by must be the name of a node array, or a feature index below "
                f"{feature_count}; got {split_by!r}."
            )
        is_sparse = sparse.issparse(raw.features)
        features = sparse.csr_array(raw.features) if is_sparse else raw.features
        values = features[:, [split_by]].toarray() if is_sparse else features[:, split_by]
        raw.features = features[:, np.delete(np.arange(feature_count), split_by)]
        raw.update_schema(split_feature_index=split_by)
    values = np.squeeze(values)
    if values.dtype.kind == "M":
        values = (values - np.datetime64(0, "s")) / np.timedelta64(1, "s")
    if values.shape != (len(raw.labels),) or values.dtype.kind not in "biuf":
        raise InputError(
            f"split_by must name one number or date for each of {len(raw.labels):,} nodes; "
            f"got shape {values.shape} and dtype {values.dtype}."
        )
    return values.astype(np.float64)


def _add_validation_nodes(raw: RawGraph) -> None:
    """In every split without labeled val nodes, move a stratified sample of train to val."""
    assert raw.split_assignments is not None
    labeled_mask = _get_labeled_mask(raw)
    is_incomplete = ~((raw.split_assignments == splits.VAL) & labeled_mask).any(axis=1)
    if not is_incomplete.any():
        return
    raw.split_assignments = raw.split_assignments.copy()
    fractions = (1 - _VALIDATION_FRACTION, _VALIDATION_FRACTION)
    for index in np.flatnonzero(is_incomplete).tolist():
        is_training = labeled_mask & (raw.split_assignments[index] == splits.TRAIN)
        rng = np.random.default_rng(derive_seed(index, "validation"))
        sample = splits.assign_stratified_splits(raw.labels, is_training, rng, fractions)
        raw.split_assignments[index, sample == splits.VAL] = splits.VAL
    raw.notes.append(
        f"The split has no validation nodes, so {_VALIDATION_FRACTION:.0%} of its training nodes "
        "are used for validation."
    )


def _unlabel_classes_outside_splits(raw: RawGraph) -> None:
    """Unlabel a class that occurs in no split, such as that of background nodes."""
    assert raw.split_assignments is not None
    if raw.labels.ndim == 2:
        return
    used_labels = raw.labels[(raw.split_assignments != splits.UNUSED).any(axis=0)]
    is_outside = (raw.labels >= 0) & ~np.isin(raw.labels, used_labels)
    if is_outside.any() and len(np.unique(used_labels[used_labels >= 0])) >= 2:
        names = [
            raw.class_names[label] if raw.class_names else str(label)
            for label in np.unique(raw.labels[is_outside]).tolist()
        ]
        raw.labels = np.where(is_outside, -1, raw.labels)
        raw.notes.append(
            f"A class that occurs in no split is read as unlabeled: {', '.join(map(repr, names))}."
        )


def _check_array_leaks(raw: RawGraph) -> None:
    """Remove the node attributes that copy the labels, and note the features that do.

    A feature matrix is the user's explicit list of features, so it is never altered.
    """
    if raw.labels.dtype.kind not in "biuf":
        return

    def find_copy(array: np.ndarray) -> int | None:
        matrix = array.reshape(len(array), -1)
        detector = LabelCopyDetector(raw.labels, raw.split_assignments, matrix.shape[1])
        copies = (
            index for index, column in enumerate(matrix.T) if detector.is_copy(column.__getitem__)
        )
        return next(copies, None)

    leaks = {name for name, array in raw.node_attributes.items() if find_copy(array) is not None}
    raw.node_attributes = {
        name: array for name, array in raw.node_attributes.items() if name not in leaks
    }
    raw.columns = [
        ColumnRole(source=column.source, name=column.name, role="unused", detail="a label copy")
        if column.name in leaks
        else column
        for column in raw.columns
    ]
    features = raw.features
    is_numeric = isinstance(features, np.ndarray) and features.dtype.kind in "biuf"
    is_aligned = is_numeric and features.size and len(features) == len(raw.labels)
    if is_aligned and (index := find_copy(features)) is not None:
        raw.notes.append(f"Feature {index} only renames the training labels, which may be a leak.")
