"""The stopping rule of every model: best epoch, early stopping and pruning."""

import math
from collections.abc import Mapping

from ld2bench.ipc.pruning import get_pruning_threshold


class EarlyStopping:
    """Tracks the best epoch: the highest validation score, then the lowest validation loss.

    Args:
        patience: The number of epochs without a new best epoch after which training stops.
        pruning_thresholds: By optimizer step count, the minimum best score that allows training
            to continue.
    """

    def __init__(self, patience: int, pruning_thresholds: Mapping[int, float]) -> None:
        self.best_score = -math.inf
        self.best_loss = math.inf
        self.best_epoch = 0
        self.stage_start_epoch = 0
        self._patience = patience
        self._pruning_thresholds = pruning_thresholds

    def record_epoch(self, epoch: int, score: float, loss: float = math.inf) -> bool:
        """Return True if `epoch`, which is counted from 1, is the new best epoch."""
        is_best = (score, -loss) > (self.best_score, -self.best_loss)
        if is_best:
            self.best_score, self.best_loss, self.best_epoch = score, loss, epoch
        return is_best

    def start_stage(self, epoch: int) -> None:
        """Restart the count of stale epochs after `epoch`. The best epoch is retained."""
        self.stage_start_epoch = epoch

    def count_stale_epochs(self, epoch: int) -> int:
        """Return the number of epochs since the best epoch, or since the start of the stage."""
        return epoch - max(self.best_epoch, self.stage_start_epoch)

    def has_plateaued(self, epoch: int) -> bool:
        return self.count_stale_epochs(epoch) >= self._patience

    def should_stop(self, epoch: int, step_count: int) -> bool:
        threshold = get_pruning_threshold(self._pruning_thresholds, step_count)
        return self.best_score < threshold or self.has_plateaued(epoch)
