"""GraphLand (Bazhenov et al. 2025), with the authors' default feature transforms."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import yaml
from scipy.special import ndtri

from ld2bench.data.cache import compute_array_digest
from ld2bench.data.description import DatasetDescription
from ld2bench.data.edge_data import select_edges
from ld2bench.data.encoding import FeatureEncoding
from ld2bench.data.quantiles import fit_quantiles, transform_quantiles
from ld2bench.data.raw import RawGraph, RowBlocks
from ld2bench.data.splits import SPLIT_NAMES, TEST, TRAIN, UNUSED, assign_splits_from_masks
from ld2bench.errors import InputError

_CHUNK_ROW_COUNT = 1 << 14
_MISSING_CATEGORY = np.iinfo(np.int32).min  # what the authors' cast to int32 makes of NaN


def read(paths: dict[str, Path], description: DatasetDescription) -> RawGraph:
    """`columns.split` names the file role of the split. If inductive, only train is fitted on."""
    info = _read_info(paths["info"])
    split_name = description.columns.split
    if split_name not in paths:
        raise InputError(
            f"columns.split must name a split under [files], such as RL; got {split_name!r}."
        )
    labels = pd.read_csv(paths["labels"], index_col=0)[info["target_name"]].to_numpy(np.float64)
    masks = pd.read_csv(paths[split_name], index_col=0)
    assignments = assign_splits_from_masks(
        [masks[name].to_numpy(bool) for name in SPLIT_NAMES], len(labels)
    )
    sources, targets = pd.read_csv(paths["edges"], usecols=[0, 1], dtype=np.int32).to_numpy().T
    raw = RawGraph(sources, targets, labels, split_assignments=assignments)
    fit_rows = assignments[0] == TRAIN if description.inductive else slice(None)
    raw.features, fit_digest = _read_features(paths["features"], info, fit_rows, len(labels))
    raw.feature_encoding = FeatureEncoding(fit_digest=fit_digest)
    return _remove_unassigned_nodes(raw) if description.inductive else raw


def _read_info(path: Path) -> dict[str, Any]:
    try:
        info = yaml.safe_load(path.read_bytes())
    except yaml.YAMLError as error:
        raise InputError(f"Cannot read {path}: {error}") from None
    if info["task"] == "regression":
        raise InputError(f"{path}: task must be a classification; got regression.")
    return info


def _remove_unassigned_nodes(raw: RawGraph) -> RawGraph:
    """Isolate the nodes that are in no snapshot, and hide them from training and validation."""
    assert raw.split_assignments is not None
    is_unassigned = raw.split_assignments[0] == UNUSED
    raw.split_assignments[0, is_unassigned] = TEST
    raw.labels = np.where(is_unassigned, np.nan, raw.labels)
    return select_edges(raw, ~(is_unassigned[raw.sources] | is_unassigned[raw.targets]))


def _read_features(
    path: Path, info: dict[str, Any], fit_rows: Any, node_count: int
) -> tuple[RowBlocks, str]:
    """Return quantile-normal numbers, fractions and one-hot categories, and a digest of the fit.

    Memory is 4 bytes for each cell of the file, because one-hot columns exist only in one block.
    """
    fraction_names = info["fraction_features_names"]
    # The numerical names include the fractions.
    number_names = [name for name in info["numerical_features_names"] if name not in fraction_names]
    numbers, codes = _read_columns(
        path, number_names + fraction_names, info["categorical_features_names"], node_count
    )
    statistics = []
    for index, column in enumerate(numbers):
        fit_values = column[fit_rows]
        mode = _find_mode(fit_values)
        is_transformed = index < len(number_names)
        # The quantiles are fitted before imputation, and applied after it.
        quantiles = fit_quantiles(fit_values[:, None]) if is_transformed else None
        column[np.isnan(column)] = mode
        if quantiles is not None:
            indices, unique_values = pd.factorize(column)
            column[:] = _transform_values(unique_values, quantiles)[indices]
        statistics += [mode, quantiles]

    width = len(numbers)
    for column in codes:
        categories = np.unique(column[fit_rows])
        if len(categories) == 2:
            categories = categories[1:]
        indices = pd.Index(categories).get_indexer(column)
        column[:] = np.where(indices < 0, -1, width + indices)
        width += len(categories)
        statistics.append(categories)
    blocks = _iter_blocks(numbers, codes, width)
    return RowBlocks((node_count, width), blocks), compute_array_digest(*statistics)


def _read_columns(
    path: Path, number_names: list[str], category_names: list[str], node_count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return float32 and int32 arrays of shape (columns, nodes)."""
    numbers = np.empty((len(number_names), node_count), np.float32)
    codes = np.empty((len(category_names), node_count), np.int32)
    row_count = 0
    with pd.read_csv(path, index_col=0, chunksize=_CHUNK_ROW_COUNT) as chunks:
        for chunk in chunks:
            rows = slice(row_count, row_count := row_count + len(chunk))
            if row_count <= node_count:
                numbers[:, rows] = chunk[number_names].to_numpy(np.float32).T
                codes[:, rows] = chunk[category_names].fillna(_MISSING_CATEGORY).to_numpy().T
    if row_count != node_count:
        raise InputError(f"{path} must have {node_count:,} rows, one per label; got {row_count:,}.")
    if any(np.isinf(row).any() for row in numbers):
        raise InputError(f"{path} has a value that is infinite in float32.")
    return numbers, codes


def _transform_values(values: np.ndarray, quantiles: np.ndarray) -> np.ndarray:
    """Apply the quantile transform as scikit-learn does to the authors' float32 values.

    It maps values within 1e-7 of an extreme to ±5.2. That margin is lost to rounding for an extreme
    beyond ±2, so if one is repeated, it gets the middle of its quantiles like any other value.
    """
    transformed, knots = transform_quantiles(values[:, None], quantiles)[:, 0], quantiles[0]
    for extreme, margin in [(knots[0], -1e-7), (knots[-1], 1e-7)]:
        ranks = np.flatnonzero(knots == extreme)
        if len(ranks) > 1 and np.float32(extreme) + margin == extreme:
            transformed[values == extreme] = ndtri(ranks.mean() / (len(knots) - 1))
    return transformed


def _find_mode(values: np.ndarray) -> float:
    """Return the lowest of the most frequent values, or 0 if all are NaN."""
    unique_values, counts = np.unique(values[~np.isnan(values)], return_counts=True)
    return float(unique_values[counts.argmax()]) if len(counts) else 0.0


def _iter_blocks(numbers: np.ndarray, indices: np.ndarray, width: int) -> Iterator[np.ndarray]:
    """Yield rows of `numbers` with ones at `indices`, in which -1 means an unseen category."""
    for start in range(0, numbers.shape[1], _CHUNK_ROW_COUNT):
        rows = slice(start, start + _CHUNK_ROW_COUNT)
        block_indices = indices[:, rows].T
        block = np.zeros((len(block_indices), width + 1), np.float32)  # the last column takes -1
        block[:, : len(numbers)] = numbers[:, rows].T
        np.put_along_axis(block, block_indices, 1, axis=1)
        yield block[:, :width]
