"""Rounds of belief updates on a graph with some labels visible. docs/trees.md has the formulas."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ld2bench.kernels.cpu.neighborhoods import sum_cavity_messages
from ld2bench.trees.aggregates import aggregate_neighbors, split_rows
from ld2bench.trees.descriptors import Descriptors
from ld2bench.trees.estimates import Estimates, Labels
from ld2bench.trees.regression import apply_ridge
from ld2bench.trees.tasks import Task

_CLASS_BLOCK_SIZE = 16  # bounds the temporary memory of a task with many classes
_MIN_PRIOR_RATIO = 0.02  # an estimated probability is at least this multiple of the prior
_MIN_DISPERSION = 0.05
_MAX_CORRELATION = 0.9
_PSEUDO_NEIGHBOR_COUNT = 2


class Terms(NamedTuple):
    """The evidence for a block of classes. Each value has the shape (rows, block size)."""

    classes: slice
    values: list[np.ndarray]


class Beliefs:
    """Class probabilities for every node, which equal the label where that is visible.

    They are a function of the arguments and of the weights of each round, and of no other label.

    Attributes:
        margins: The evidence for each class, relative to the prior, of shape (nodes, width).
        probabilities: The beliefs, of the same shape.
    """

    def __init__(
        self, task: Task, descriptors: Descriptors, estimates: Estimates, visible: Labels
    ) -> None:
        self.task = task
        self.prior_margins = task.compute_margins(estimates.prior)
        self._descriptors = descriptors
        self._estimates = estimates
        self._visible = visible
        self._own = apply_ridge(descriptors.values, estimates.own)
        self.margins = np.zeros_like(self._own)
        self._update_probabilities()

    def run_round(self, weights: np.ndarray) -> None:
        """Replace the margins with the sum of the terms times `weights`."""
        for classes, terms in self.iter_terms(np.arange(len(self.margins))):
            products = (weight * term for weight, term in zip(weights, terms, strict=True))
            self.margins[:, classes] = sum(products)
        self._update_probabilities()

    def iter_terms(self, rows: np.ndarray) -> Iterator[Terms]:
        """Yield the evidence about `rows`, for one block of classes at a time."""
        estimates = self._estimates
        for start in range(0, self.task.width, _CLASS_BLOCK_SIZE):
            classes = slice(start, start + _CLASS_BLOCK_SIZE)
            own = self._own[rows, classes]
            terms = [
                np.ones_like(own),
                own - estimates.prior[classes],
                self._convert_to_margins(own, classes),
                self.margins[rows, classes],
            ]
            residuals = self.probabilities[:, classes] - self._own[:, classes]
            errors = np.zeros_like(residuals)
            errors[self._visible.nodes] = self._errors[:, classes]
            if self._descriptors.feature_moments is not None:
                mean_errors = errors / max(len(self._errors), 1)
                terms.append(self._descriptors.backproject_errors(mean_errors, rows))
            for index, relation in enumerate(self._descriptors.relations):
                votes = self._convert_to_margins(
                    estimates.compatibility[index, :, classes], classes
                )
                votes = self.probabilities @ votes - estimates.prior @ votes
                sums = [relation.sum_neighbors(values, rows) for values in (votes, residuals)]
                if not relation.is_weighted:
                    sums.extend(self._sum_messages(index, classes, rows))
                if relation.is_primary:  # a gradient step of a regression on the adjacency rows
                    mean_errors = relation.reversed.average_neighbors(errors)
                    sums.append(relation.sum_neighbors(mean_errors, rows))
                terms += sums + [relation.convert_to_means(values, rows) for values in sums]
            yield Terms(classes, terms)

    def build_columns(self, rows: np.ndarray, codes: np.ndarray) -> np.ndarray:
        """Return the label-dependent columns of `rows`, with the classes projected on `codes`."""
        projected_terms = sum(
            np.hstack([term @ codes[classes] for term in terms[2:]])  # the first two are redundant
            for classes, terms in self.iter_terms(rows)
        )
        columns = [projected_terms]
        deviations = (self.probabilities - self._estimates.prior) @ codes
        # For each visible node: its label minus the prior, minus its own estimate, and 1.
        nodes = self._visible.nodes
        observed = np.zeros((len(deviations), 2 * codes.shape[1] + 1), np.float32)
        residuals = (self._visible.targets - self._own[nodes]) @ codes
        observed[nodes, :-1], observed[nodes, -1] = np.hstack([deviations[nodes], residuals]), 1
        for relation in self._descriptors.relations:
            if relation.is_weighted:
                continue
            sums = relation.sum_neighbors(observed, rows)
            columns.append(sums[:, :-1] / (sums[:, -1:] + _PSEUDO_NEIGHBOR_COUNT))
            if relation.is_primary:
                columns += aggregate_neighbors(relation.matrix, deviations, rows)
                columns.append(relation.average_two_hops(deviations, rows))
        return np.hstack(columns)

    def _update_probabilities(self) -> None:
        nodes, targets = self._visible
        self.probabilities = self.task.compute_probabilities(self.margins + self.prior_margins)
        self._errors = targets - self.probabilities[nodes]
        self.probabilities[nodes] = targets

    def _clip_probabilities(self, probabilities: np.ndarray, classes: slice) -> np.ndarray:
        prior = self._estimates.prior[classes]
        upper_bound = np.minimum(1 - _MIN_PRIOR_RATIO * (1 - prior), 1 - 1e-6)
        return probabilities.clip(_MIN_PRIOR_RATIO * prior, upper_bound)

    def _convert_to_margins(self, probabilities: np.ndarray, classes: slice) -> np.ndarray:
        margins = self.task.compute_margins(self._clip_probabilities(probabilities, classes))
        return margins - self.prior_margins[classes]

    def _sum_messages(self, relation_index: int, classes: slice, rows: np.ndarray) -> np.ndarray:
        """Return the summed composition margins and the summed cavity messages of `rows`.

        Each node is a Gaussian factor on the number of its neighbors in a class. The factor's mean
        and variance are regressed on the node's own columns.
        """
        relation, inputs = self._descriptors.relations[relation_index], self._descriptors.own
        mean = apply_ridge(inputs, self._estimates.composition[relation_index, :, classes])
        mean = self._clip_probabilities(mean, classes)
        variance = mean * (1 - mean)
        covariance = apply_ridge(inputs, self._estimates.covariance[relation_index, :, classes])
        correlation = (covariance / variance).clip(max=_MAX_CORRELATION)
        degree = relation.reversed.degree.clip(min=1)
        dispersion = (1 + (degree - 1) * correlation).clip(min=_MIN_DISPERSION)
        precision = (1 / dispersion - 1) / (degree * variance)

        beliefs = np.ascontiguousarray(self.probabilities[:, classes])
        moments = relation.reversed.sum_neighbors(np.hstack([beliefs, beliefs * (1 - beliefs)]))
        expected_count, count_variance = np.hsplit(moments, 2)
        factors = [
            self._convert_to_margins(mean, classes),
            precision,
            precision * (degree * mean - expected_count - 0.5),
            1 + precision * count_variance,
        ]
        sums = np.empty((2, len(rows), beliefs.shape[1]), np.float32)
        pattern = relation.matrix.pattern
        sum_cavity_messages(
            split_rows(relation.matrix, rows),
            pattern.indptr,
            pattern.indices,
            rows,
            np.stack(factors, axis=2),
            beliefs,
            sums,
        )
        return sums
