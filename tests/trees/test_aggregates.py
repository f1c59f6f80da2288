"""Neighborhood aggregates against dense NumPy formulas."""

import warnings

import numpy as np
import pytest
import scipy.sparse
from helpers.graphs import make_random_adjacency, make_sparse_matrix

from ld2bench import Graph
from ld2bench.trees import build_aggregate_table
from ld2bench.trees.aggregates import aggregate_neighbors
from ld2bench.trees.relations import build_relations

STORAGE_FORMATS = pytest.mark.parametrize("convert", [np.asarray, scipy.sparse.csr_array])


def compute_dense_aggregates(adjacency, values):
    gathered = np.where(adjacency[:, :, None] > 0, values, np.nan)
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # all-NaN slices
        return [reduce(gathered, axis=1) for reduce in (np.nanmean, np.nanmax, np.nanmin)]


def to_dense(values):
    return values.toarray() if scipy.sparse.issparse(values) else values


@STORAGE_FORMATS
@pytest.mark.parametrize("width", [1, 7, 35])
def test_aggregates_match_dense_formula(convert, width):
    generator = np.random.default_rng(width)
    adjacency = make_random_adjacency(60, 3, directed=True, isolated=2)
    values = generator.standard_normal((60, width), np.float32)
    values[generator.random(values.shape) < 0.4] = 0
    values[generator.random(values.shape) < 0.3] = np.nan
    rows = np.array([59, *generator.permutation(58)[:40]])
    actual = aggregate_neighbors(make_sparse_matrix(adjacency), convert(values), rows)
    for block, expected in zip(actual, compute_dense_aggregates(adjacency, values), strict=True):
        if convert is not np.asarray:
            expected[adjacency.sum(axis=1) == 0] = 0
        np.testing.assert_allclose(to_dense(block), expected[rows], rtol=1e-6)


@STORAGE_FORMATS
def test_table_skips_imputed_values_and_extremes_of_binary_columns(convert):
    generator = np.random.default_rng(0)
    directed = make_random_adjacency(40, 5, directed=True)
    category, is_missing = generator.random((2, 40)) < 0.3
    number = generator.standard_normal(40)
    features = np.column_stack([category, np.where(is_missing, 0.25, number), is_missing])
    targets = np.arange(3, 40, 2)
    graph = Graph(
        make_sparse_matrix(directed),
        convert(features.astype(np.float32)),
        targets=targets,
        feature_types=["category", "number", "missing"],
    )
    columns = np.column_stack([np.where(is_missing, np.nan, number), category, is_missing])
    means, maxima, minima = compute_dense_aggregates(directed + directed.T, columns)
    expected = np.hstack([columns, means, maxima[:, :1], minima[:, :1]])[targets]
    table = build_aggregate_table(graph).storage
    actual = table if convert is np.asarray else table.to_dense()
    np.testing.assert_allclose(actual, expected, atol=1e-6)


def test_relations_separate_directions_weights_and_types():
    adjacency = make_random_adjacency(30, directed=True, isolated=1)
    generator, is_edge = np.random.default_rng(0), adjacency > 0
    weights = generator.standard_normal(is_edge.sum(), np.float32)
    types = np.arange(len(weights), dtype=np.int32) % 3 % 2
    values = generator.standard_normal((30, 3), np.float32)
    graph = Graph(make_sparse_matrix(adjacency), values, edge_weights=weights, edge_types=types)
    matrices = []
    for entries in (1, weights, types == 0, types == 1):
        matrix = np.zeros_like(adjacency)
        matrix[is_edge] = entries
        matrices += [matrix, matrix.T]
    for relation, matrix in zip(build_relations(graph), matrices, strict=True):
        expected = matrix @ values / np.abs(matrix).sum(axis=1, keepdims=True).clip(min=1e-30)
        np.testing.assert_allclose(relation.average_neighbors(values), expected, atol=1e-5)
