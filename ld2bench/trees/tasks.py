"""One representation of binary, multiclass and multilabel targets."""

from dataclasses import dataclass

import numpy as np
import scipy.special


@dataclass(frozen=True)
class Task:
    """The link function of a task. Margins have one column if it is binary, else one per class."""

    class_count: int
    is_multilabel: bool

    @property
    def width(self) -> int:
        return 1 if self.class_count == 2 and not self.is_multilabel else self.class_count

    @property
    def uses_softmax(self) -> bool:
        return self.class_count > 2 and not self.is_multilabel

    def encode_labels(self, labels: np.ndarray) -> np.ndarray:
        """Return boolean targets of shape (nodes, width)."""
        if self.is_multilabel:
            return labels > 0
        return labels[:, None] == np.arange(self.class_count)[-self.width :]

    def compute_prior(self, targets: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
        """Return the class frequencies, smoothed so that none is 0 or 1."""
        if weights is None:
            positive, total = targets.sum(axis=0), np.asarray(len(targets))
        else:
            positive, total = (targets * weights).sum(axis=0, dtype=float), weights.sum(axis=0)
        outcome_count = self.class_count if self.uses_softmax else 2
        return ((positive + 1 / outcome_count) / (total + 1)).astype(np.float32)

    def compute_probabilities(self, margins: np.ndarray) -> np.ndarray:
        if self.uses_softmax:
            return scipy.special.softmax(margins, axis=1)
        return scipy.special.expit(margins)

    def compute_margins(self, probabilities: np.ndarray) -> np.ndarray:
        return np.log(probabilities) if self.uses_softmax else scipy.special.logit(probabilities)

    def compute_loss(self, margins: np.ndarray, targets: np.ndarray) -> float:
        """Return the cross-entropy, summed over the rows."""
        if self.uses_softmax:
            normalizers = scipy.special.logsumexp(margins, axis=1)
        else:
            normalizers = np.logaddexp(0, margins)
        return float(normalizers.sum(dtype=float) - margins[targets].sum(dtype=float))

    def convert_to_logits(self, margins: np.ndarray) -> np.ndarray:
        """Return float32 logits of shape (nodes, classes)."""
        logits = np.zeros((len(margins), self.class_count), np.float32)
        logits[:, -self.width :] = margins
        return logits
