"""Fit the tree models without the harness."""

from itertools import islice
from types import SimpleNamespace

import numpy as np

from ld2bench import NodeSet, Shape


def make_node_set(inputs, nodes, node_count, training_nodes, labels):
    return NodeSet(inputs, nodes, node_count, training_nodes, labels[training_nodes])


def fit_model(model_class, graph, labels, *, weights=None, **settings):
    """Fit on the even nodes for a fixed number of epochs, and keep the epoch before the last.

    Returns:
        The model, the node set of the odd nodes, and its logits in each epoch.
    """
    config = model_class.Config(**({"epochs": 2, "members": 1} | settings))
    inputs = model_class.precompute(graph, config)
    train_nodes, other_nodes = np.arange(0, graph.nodes, 2), np.arange(1, graph.nodes, 2)
    train, validation = (
        make_node_set(inputs, nodes, graph.nodes, train_nodes, labels)
        for nodes in (train_nodes, other_nodes)
    )
    history = []

    def stop_early(rounds):
        epochs = list(islice(rounds, config.epochs))
        history.extend(epochs)
        return max(len(epochs) - 2, 0)

    multilabel = labels.ndim == 2
    class_count = labels.shape[1] if multilabel else int(labels.max()) + 1
    sizes = graph.nodes, graph.features.shape[1], class_count
    model = model_class(config, Shape(*sizes, graph.directed, {}, multilabel=multilabel))
    training = SimpleNamespace(
        train=train,
        validation=validation,
        labels=labels[train_nodes],
        weights=weights,
        seed=0,
        stop_early=stop_early,
        select_best=lambda candidates: len(list(candidates)) - 1,
    )
    model.fit(training)
    return model, validation, history
