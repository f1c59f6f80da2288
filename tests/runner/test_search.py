import random
from types import SimpleNamespace

import pytest
from helpers.records import make_record

import ld2bench
from ld2bench.records import History
from ld2bench.runner.search import (
    Candidate,
    HyperparameterSearch,
    compute_pruning_thresholds,
    select_best_candidate,
)


def make_candidate(
    val_score, test_score=None, val_curve=(), pruned=False, val_loss=None, epoch_steps=10
):
    measures = SimpleNamespace(
        val_score=val_score, score=test_score, val_loss=val_loss, steps=epoch_steps * len(val_curve)
    )
    record = SimpleNamespace(measures=measures, history=SimpleNamespace(val_score=val_curve))
    return Candidate([record], pruned)


def test_best_candidate_has_lowest_validation_loss_among_ties():
    candidates = [make_candidate(0.8, val_loss=loss) for loss in (None, 0.6, 0.4, 0.5)]
    assert select_best_candidate(candidates) is candidates[2]


def test_best_candidate_has_highest_validation_score_among_unpruned():
    expected = make_candidate(0.70, test_score=0.60)
    candidates = [
        make_candidate(0.65, test_score=0.90),
        expected,
        make_candidate(None),
        make_candidate(0.8, pruned=True),
    ]
    assert select_best_candidate(candidates) is expected


def test_best_candidate_is_none_if_all_failed():
    assert select_best_candidate([make_candidate(None)]) is None


def test_pruning_threshold_is_median_of_best_scores_up_to_step():
    candidates = [
        make_candidate(1, val_curve=[0.1] * 19 + [score, 0, score + 0.1])
        for score in (0.2, 0.3, 0.4, 0.8)
    ]
    thresholds = compute_pruning_thresholds(candidates, 0)
    assert (thresholds[200], thresholds[400]) == pytest.approx((0.35, 0.45), abs=1e-5)


@pytest.mark.parametrize(
    ("epoch_steps", "first_step"), [(1, 200), (8, 200), (100, 2000), (0, None)]
)
def test_pruning_starts_after_minimum_steps_and_epochs(epoch_steps, first_step):
    candidates = [make_candidate(1, val_curve=[0.5] * 22, epoch_steps=epoch_steps)] * 4
    assert min(compute_pruning_thresholds(candidates, 0), default=None) == first_step


def test_pruning_is_disabled_before_first_batch_completes():
    assert compute_pruning_thresholds([make_candidate(1, val_curve=[0.5] * 22)] * 2, 0) == {}


def simulate_trial(job):
    """Return a record whose score depends on the settings and on the pruning thresholds."""
    score, epoch_count = random.Random(job.trial.id).random(), 30
    if score < job.search.pruning_thresholds.get(200, 0):
        score, epoch_count = 0.9 * score, 20
    history = History(val_score=[score] * epoch_count)
    record = make_record(score=score, epochs=epoch_count, trial=job.trial, history=history)
    measures = record.measures.model_copy(update={"steps": 10 * epoch_count})
    return record.model_copy(update={"measures": measures})


def simulate_search(runner, select_index):
    """Finish the queued job at `select_index(queue)` until none is left."""
    plan = runner.plan()
    search = HyperparameterSearch(runner, plan, plan.jobs[0], 24, "key")
    queue, queue_lengths = search.propose_jobs(), []
    while queue:
        search.add_record(simulate_trial(queue.pop(select_index(queue))))
        queue += search.propose_jobs()
        queue_lengths.append(len(queue))
    return search.candidates, queue_lengths


# The second space has few points, so candidates repeat.
@pytest.mark.parametrize("assignments", [{}, {"lr": 0.01, "weight_decay": 0.0, "features": "raw"}])
def test_candidates_are_independent_of_completion_order(build_runner, assignments):
    runner = build_runner(models="sgc", runs=2, set=assignments)
    expected, _ = simulate_search(runner, lambda queue: 0)
    assert len(expected) == 24
    assert any(candidate.pruned for candidate in expected)
    rng = random.Random(0)
    for select_index in (lambda queue: -1, lambda queue: rng.randrange(len(queue))):
        assert simulate_search(runner, select_index)[0] == expected


def test_search_keeps_candidates_queued_after_first_batch(build_runner):
    _, queue_lengths = simulate_search(build_runner(models="sgc"), lambda queue: 0)
    assert min(queue_lengths[3:-4]) >= 4


@pytest.mark.parametrize(
    ("space", "message"),
    [
        ('{"hiden": [8]}', "search space of net: Unknown setting 'hiden'"),
        ('{"hidden": []}', "net.hidden must be a nonempty list"),
        ('{"lr": (0.1, 0.01)}', "net.lr must be a nonempty list or a .low, high. tuple"),
    ],
)
def test_search_rejects_invalid_space(build_runner, tmp_path, space, message):
    (tmp_path / "net.py").write_text(
        "import ld2bench\n"
        "class Config(ld2bench.settings.Config):\n    hidden: int = 4\n"
        f"class Net(ld2bench.Model):\n    Config = Config\n    search = {space}\n"
    )
    with pytest.raises(ld2bench.InputError, match=message):
        simulate_search(build_runner(models=tmp_path / "net.py"), lambda queue: 0)


@pytest.mark.parametrize("assignments", [{}, {"optimizer": "adam"}])
def test_weight_decay_range_follows_optimizer(build_runner, assignments):
    candidates, _ = simulate_search(build_runner(models="mlp", set=assignments), lambda queue: 0)
    values = {"adam": [], "adamw": []}
    for candidate in candidates[1:]:
        settings = candidate.records[0].trial.settings
        values[settings["optimizer"]].append(settings["weight_decay"])
    assert 1e-6 <= min(values["adam"]) < 1e-4 < max(values["adam"]) <= 1e-2
    assert all(1e-4 <= value <= 1 for value in values["adamw"])


def test_leaderboard_search_leaves_paper_channels_fixed(build_runner):
    runner = build_runner(suite="leaderboard", models="ld2_paper")
    candidates, _ = simulate_search(runner, lambda queue: 0)
    settings = [candidate.records[0].trial.settings for candidate in candidates]
    assert {",".join(item["channels"]) for item in settings} == {
        "spectral,identity,two_hop,high_pass"
    }
    assert len({item["hops"] for item in settings}) > 1
