import pytest

from ld2bench.training.early_stopping import EarlyStopping


def find_last_epoch(early_stopping, results, steps_per_epoch=1):
    for epoch, (score, loss) in enumerate(results, 1):
        early_stopping.record_epoch(epoch, score, loss)
        if early_stopping.should_stop(epoch, epoch * steps_per_epoch):
            return epoch
    return None


@pytest.mark.parametrize(
    ("results", "best_epoch"),
    [
        ([(0, 1), (0, 1), (0, 1)], 1),
        ([(0.1, 1), (0.7, 1), (0.7, 1), (0.3, 1)], 2),
        ([(0.8, 0.9), (0.8, 0.5), (0.8, 0.4), (0.8, 0.6), (0.8, 0.7)], 3),
        ([(0.8, 0.9), (0.7, 0.1), (0.7, 0.0)], 1),
    ],
)
def test_best_epoch_has_highest_score_then_lowest_loss(results, best_epoch):
    early_stopping = EarlyStopping(patience=2, pruning_thresholds={})
    assert find_last_epoch(early_stopping, results) == len(results)
    assert early_stopping.best_epoch == best_epoch


@pytest.mark.parametrize(("steps_per_epoch", "last_epoch"), [(1, 20), (8, 3), (50, 1)])
def test_pruning_counts_optimizer_steps(steps_per_epoch, last_epoch):
    early_stopping = EarlyStopping(patience=100, pruning_thresholds={20: 0.6, 40: 0.7})
    assert find_last_epoch(early_stopping, [(0.5, 1)] * 50, steps_per_epoch) == last_epoch


def test_new_stage_restarts_count_of_stale_epochs():
    early_stopping = EarlyStopping(patience=2, pruning_thresholds={})
    early_stopping.record_epoch(1, 0.9)
    early_stopping.start_stage(3)
    assert [early_stopping.has_plateaued(epoch) for epoch in (4, 5)] == [False, True]
