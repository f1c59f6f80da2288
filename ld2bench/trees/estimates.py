"""Statistics of a set of labels: the parameters of the evidence that beliefs are built from."""

from typing import NamedTuple

import numpy as np

from ld2bench.sparse.matrix import SparseMatrix
from ld2bench.trees.descriptors import Descriptors
from ld2bench.trees.regression import apply_ridge, fit_ridge, sample_rows
from ld2bench.trees.relations import multiply_rows
from ld2bench.trees.tasks import Task

_PSEUDO_EDGE_COUNT = 10
_MAX_PAIR_WEIGHT = 10  # keeps a few hubs from determining the covariance regression


class Labels(NamedTuple):
    nodes: np.ndarray
    targets: np.ndarray  # boolean, of shape (nodes, task width)

    def select(self, indices: np.ndarray) -> "Labels":
        return Labels(self.nodes[indices], self.targets[indices])


class Estimates(NamedTuple):
    """The last axis of each array is the class. The last three arrays are stacked by relation."""

    prior: np.ndarray
    own: np.ndarray  # regression of a node's label on its descriptors
    compatibility: np.ndarray  # frequency of a node's class, by the class of its neighbor
    composition: np.ndarray  # regression of the mean label of a node's neighbors on the node
    covariance: np.ndarray  # the same for the covariance between two of those labels


def fit_estimates(task: Task, descriptors: Descriptors, labels: Labels) -> Estimates:
    """Fit all statistics to `labels`. No other label has any influence on them."""
    prior = task.compute_prior(labels.targets)
    sample = labels.select(sample_rows(np.arange(len(labels.nodes))))
    own = fit_ridge(descriptors.values[sample.nodes], sample.targets, np.ones(len(sample.nodes)))
    # The last column marks the labeled nodes.
    indicators = np.zeros((len(descriptors.own), task.width + 1), np.float32)
    indicators[labels.nodes, :-1], indicators[labels.nodes, -1] = labels.targets, 1
    nodes = sample_rows(np.arange(len(indicators)))
    statistics = []
    for relation in descriptors.relations:
        reverse = SparseMatrix(relation.reverse.pattern)  # counts ignore the weights
        edge_counts = sample.targets.T @ multiply_rows(reverse, indicators, sample.nodes)
        compatibility = (edge_counts[:, :-1] + _PSEUDO_EDGE_COUNT * prior) / (
            edge_counts[:, -1:] + _PSEUDO_EDGE_COUNT
        )
        counts = multiply_rows(reverse, indicators, nodes)
        moments = _fit_neighbor_moments(descriptors.own[nodes], counts[:, :-1], counts[:, -1:])
        statistics.append((compatibility, *moments))
    return Estimates(prior, own, *map(np.stack, zip(*statistics, strict=True)))


def _fit_neighbor_moments(
    inputs: np.ndarray, class_counts: np.ndarray, counts: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Regress the mean of the labeled neighbors' labels, and their covariance, on `inputs`."""
    rows = counts[:, 0] >= 1
    means = class_counts[rows] / counts[rows]
    composition = fit_ridge(inputs[rows], means, np.sqrt(counts[rows, 0]))
    rows = counts[:, 0] >= 2
    inputs, class_counts, counts = inputs[rows], class_counts[rows], counts[rows]
    means = apply_ridge(inputs, composition).clip(0, 1)
    # The products of distinct residuals sum to their squared sum minus their sum of squares.
    squared_sums = np.square(class_counts - counts * means)
    sums_of_squares = class_counts * (1 - 2 * means) + counts * means**2
    covariances = (squared_sums - sums_of_squares) / (counts * (counts - 1))
    weights = np.minimum(counts[:, 0] - 1, _MAX_PAIR_WEIGHT)
    return composition, fit_ridge(inputs, covariances, weights)
