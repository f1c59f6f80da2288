"""Label-dependent columns for the training nodes, each built with the node's own fold hidden."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from ld2bench.models.estimator import NodeSet, State
from ld2bench.trees.beliefs import Beliefs
from ld2bench.trees.boosting import Table
from ld2bench.trees.descriptors import Descriptors
from ld2bench.trees.estimates import Estimates, Labels, fit_estimates
from ld2bench.trees.regression import fit_term_weights, sample_rows
from ld2bench.trees.tasks import Task

MAX_CODE_COUNT = 16
# The weights of a round are a few dozen numbers, so a sample of the training nodes suffices.
_MAX_SAMPLE_NODES = 20_000
_MAX_SAMPLE_CELLS = 200_000
_MAX_CONCURRENT_CELLS = 1 << 26  # of the beliefs that are held at once, unless one fold has more
_MIN_RELATIVE_GAIN = 0.005


class Fold(NamedTuple):
    """Indices of training nodes. `visible` and `hidden` are disjoint."""

    hidden: np.ndarray  # the nodes whose rows are built
    visible: np.ndarray  # the nodes whose labels their neighbors see


@dataclass(frozen=True, eq=False)
class LabelEncoder:
    """Converts the training labels in any graph to columns and offsets for the trees.

    Attributes:
        estimates: The statistics of all training labels.
        round_weights: The weight of each term in each round, of shape (rounds, terms).
        codes: The projection of the classes, of shape (width, at most 16).
    """

    estimates: Estimates
    round_weights: np.ndarray
    codes: np.ndarray

    def encode_nodes(
        self, task: Task, descriptors: Descriptors, visible: Labels, nodes: np.ndarray
    ) -> Table:
        beliefs = Beliefs(task, descriptors, self.estimates, visible)
        _run_rounds(beliefs, self.round_weights)
        return Table(beliefs.build_columns(nodes, self.codes), beliefs.margins[nodes])

    def get_state(self) -> State:
        return {"round_weights": self.round_weights, "codes": self.codes} | self.estimates._asdict()

    @classmethod
    def from_state(cls, state: State) -> Self:
        estimates = Estimates._make(np.asarray(state[name]) for name in Estimates._fields)
        return cls(estimates, np.asarray(state["round_weights"]), np.asarray(state["codes"]))


def measure_label_density(descriptors: Descriptors, node_set: NodeSet) -> float:
    """Return the mean fraction of training nodes among the neighbors of the nodes in `node_set`."""
    is_labeled = np.zeros((node_set.graph_node_count, 1), np.float32)
    is_labeled[node_set.training_nodes] = 1
    relations = [relation for relation in descriptors.relations if relation.is_primary]
    counts = sum(relation.sum_neighbors(is_labeled, node_set.nodes) for relation in relations)
    degrees = sum(relation.degree[node_set.nodes] for relation in relations)
    fractions = np.extract(degrees, counts / np.maximum(degrees, 1))
    return float(fractions.mean()) if len(fractions) else 0.0


def assign_folds(
    node_count: int, fold_count: int, visible_fraction: float, seed: int
) -> list[Fold]:
    """Split the training nodes at random. A fold sees at most `visible_fraction` of all labels."""
    generator = np.random.default_rng(seed)
    assignments = generator.permutation(node_count) % fold_count
    folds = []
    for index in range(min(fold_count, node_count)):
        visible = generator.permutation(np.flatnonzero(assignments != index))
        visible = np.sort(visible[: math.ceil(visible_fraction * node_count)])
        folds.append(Fold(np.flatnonzero(assignments == index), visible))
    return folds


def fit_label_encoder(
    task: Task, descriptors: Descriptors, labels: Labels, folds: Sequence[Fold], max_rounds: int
) -> tuple[LabelEncoder, Table]:
    """Fit the encoder, and return it with the out-of-fold table of the nodes of `labels`."""

    def start_beliefs(fold: Fold) -> Beliefs:
        others = np.delete(np.arange(len(labels.nodes)), fold.hidden)
        estimates = fit_estimates(task, descriptors, labels.select(others))
        return Beliefs(task, descriptors, estimates, labels.select(fold.visible))

    sample_size = min(_MAX_SAMPLE_NODES, _MAX_SAMPLE_CELLS // task.width)
    concurrent_count = min(
        math.ceil(sample_size / len(folds[0].hidden)),
        max(1, _MAX_CONCURRENT_CELLS // (len(descriptors.own) * task.width)),
    )
    started = [start_beliefs(fold) for fold in folds[:concurrent_count]]
    samples = [
        labels.select(sample_rows(fold.hidden, sample_size)) for fold in folds[:concurrent_count]
    ]
    round_weights = _fit_rounds(task, started, samples, max_rounds)
    codes = _compute_codes(started, samples)

    columns = None
    offsets = np.empty(labels.targets.shape, np.float32)
    for fold in folds:
        beliefs = started.pop(0) if started else _run_rounds(start_beliefs(fold), round_weights)
        nodes = labels.nodes[fold.hidden]
        block = beliefs.build_columns(nodes, codes)
        if columns is None:
            columns = descriptors.workspace.allocate_matrix(len(offsets), block.shape[1])
        columns[fold.hidden], offsets[fold.hidden] = block, beliefs.margins[nodes]
        del beliefs  # before the next fold's are allocated
    encoder = LabelEncoder(fit_estimates(task, descriptors, labels), round_weights, codes)
    return encoder, Table(columns, offsets)


def _run_rounds(beliefs: Beliefs, round_weights: np.ndarray) -> Beliefs:
    for weights in round_weights:
        beliefs.run_round(weights)
    return beliefs


def _fit_rounds(
    task: Task, fold_beliefs: Sequence[Beliefs], samples: Sequence[Labels], max_rounds: int
) -> np.ndarray:
    """Run rounds while they reduce the loss on the hidden `samples`, and return their weights."""
    pairs = list(zip(fold_beliefs, samples, strict=True))
    targets = np.concatenate([sample.targets for sample in samples])
    offsets = np.concatenate(
        [np.broadcast_to(beliefs.prior_margins, sample.targets.shape) for beliefs, sample in pairs]
    )
    loss, round_weights = task.compute_loss(offsets, targets), []
    for _ in range(max_rounds):
        terms = np.concatenate([_stack_terms(beliefs, sample.nodes) for beliefs, sample in pairs])
        weights, new_loss = fit_term_weights(task, terms, offsets, targets)
        # Fitting one weight to noise reduces the loss by 1/2 on average.
        if new_loss + len(weights) / 2 > (1 - _MIN_RELATIVE_GAIN) * loss:
            break
        loss = new_loss
        round_weights.append(weights)
        for beliefs in fold_beliefs:
            beliefs.run_round(weights)
    return np.array(round_weights, np.float32)


def _stack_terms(beliefs: Beliefs, nodes: np.ndarray) -> np.ndarray:
    """Return the terms of `nodes`, of shape (nodes, classes, terms)."""
    return np.concatenate([np.stack(terms, 2) for _, terms in beliefs.iter_terms(nodes)], axis=1)


def _compute_codes(fold_beliefs: Sequence[Beliefs], samples: Sequence[Labels]) -> np.ndarray:
    """Return the identity or, for many classes, the principal components of out-of-fold beliefs."""
    width = fold_beliefs[0].task.width
    if width <= MAX_CODE_COUNT:
        return np.eye(width, dtype=np.float32)
    pairs = zip(fold_beliefs, samples, strict=True)
    rows = np.concatenate([beliefs.probabilities[sample.nodes] for beliefs, sample in pairs])
    eigenvectors = np.linalg.eigh(np.cov(rows.T, bias=True)).eigenvectors
    return np.ascontiguousarray(eigenvectors[:, -MAX_CODE_COUNT:], np.float32)
