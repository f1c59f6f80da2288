"""Score a fitted model on the test nodes, and time its prediction."""

import statistics
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

from ld2bench.profiling.phases import PhaseProfiler
from ld2bench.training.scoring import ScoreMeasures, compute_test_scores, list_score_notes

if TYPE_CHECKING:
    from ld2bench.trial.pipeline import Pipeline

_MAX_INFERENCE_REPEAT_COUNT = 5
_INFERENCE_BUDGET_S = 10  # no repeat starts after this time


@dataclass(frozen=True)
class Evaluation:
    """The results on the test nodes. The defaults are those of a tuning trial, which has none."""

    notes: list[str]
    logits: np.ndarray | None = None
    infer_s: float | None = None
    scores: ScoreMeasures = field(default_factory=ScoreMeasures)


def evaluate_pipeline(pipeline: "Pipeline", profiler: PhaseProfiler, is_tuning: bool) -> Evaluation:
    """Score the test nodes, unless `is_tuning`."""
    setup, info = pipeline.setup, pipeline.setup.trial.dataset
    if is_tuning:
        return Evaluation(list_score_notes(info, setup.val_labels, None))
    logits, infer_s = _time_prediction(pipeline, profiler)
    scores = compute_test_scores(
        info,
        setup.dataset.labels,
        setup.split,
        logits,
        lambda: pipeline.predict(pipeline.inputs.val, "val"),
    )
    return Evaluation(list_score_notes(info, setup.val_labels, scores), logits, infer_s, scores)


def _time_prediction(pipeline: "Pipeline", profiler: PhaseProfiler) -> tuple[np.ndarray, float]:
    """Return the first prediction of the test nodes, and the median time of its repeats."""
    predict = pipeline.build_predictor(pipeline.inputs.test, "test")
    durations: list[float] = []
    with profiler.measure_phase("infer"):
        while len(durations) < _MAX_INFERENCE_REPEAT_COUNT and sum(durations) < _INFERENCE_BUDGET_S:
            start_time = profiler.read_clock()
            logits = predict()
            durations.append(profiler.read_clock() - start_time)
            if len(durations) == 1:
                first_logits = logits
    return first_logits, statistics.median(durations)
