"""The `class_weight` setting. Only the labels of training nodes enter this module."""

import numpy as np


def compute_class_weights(train_labels: np.ndarray, class_count: int) -> np.ndarray:
    """Return weights with which every class contributes equally to the loss, as float32.

    The shape is (classes,). In a multilabel task it is (2, classes): the weights of the negatives
    and of the positives of each label. The mean weight of the training nodes is 1. A class with no
    training node has the weight 1.
    """
    node_count = len(train_labels)
    if train_labels.ndim == 1:
        counts = np.bincount(train_labels, minlength=class_count)
    else:
        positive_counts = np.count_nonzero(train_labels, axis=0)
        counts = np.stack([node_count - positive_counts, positive_counts])
    weights = node_count / (np.count_nonzero(counts, axis=0) * np.maximum(counts, 1))
    return np.where(counts > 0, weights, 1).astype(np.float32)
