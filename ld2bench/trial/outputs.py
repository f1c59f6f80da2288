"""Write the files that a trial was asked for, after its measures are taken."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from ld2bench.ipc.requests import TrialRequest
from ld2bench.profiling.phases import PhaseCallback
from ld2bench.records import Measures
from ld2bench.training.scoring import Scorer
from ld2bench.trial.evaluation import Evaluation
from ld2bench.trial.pipeline import Pipeline


def needs_every_node(request: TrialRequest) -> bool:
    """Return True if the test inputs must also cover the nodes that are in no split."""
    return request.predictions is not None


def save_outputs(
    request: TrialRequest,
    pipeline: Pipeline,
    evaluation: Evaluation,
    measures: Measures,
    on_progress: PhaseCallback,
) -> None:
    """Write the predictions and the model. Their modules load late, to add nothing to peak RAM."""
    if evaluation.logits is None or not (request.predictions or request.saved_model):
        return
    on_progress("save", 0)  # the parent then excludes the memory of this step from the peaks
    scorer = Scorer.for_dataset(request.trial.dataset, measures.threshold_logit)
    if request.predictions:
        _save_predictions(request.predictions, pipeline, evaluation.logits, scorer)
    if request.saved_model:
        from ld2bench.trial.model_saving import save_model  # noqa: PLC0415

        save_model(request.saved_model, request, pipeline, scorer, measures.val_score)


def _save_predictions(
    path: Path, pipeline: Pipeline, test_logits: np.ndarray, scorer: Scorer
) -> None:
    from ld2bench.saving.predictions import Predictions  # noqa: PLC0415
    from ld2bench.saving.restoring import predict_every_node  # noqa: PLC0415

    def predict_nodes(nodes: np.ndarray) -> np.ndarray:
        return pipeline.predict(replace(pipeline.inputs.test, nodes=nodes), "test")

    setup, test_nodes = pipeline.setup, pipeline.setup.split.test
    logits = predict_every_node(predict_nodes, setup.config, setup.graph.nodes, test_nodes)
    logits[test_nodes] = test_logits  # a GPU may not repeat the logits that were scored
    Predictions(setup.dataset, setup.split, logits, scorer).write_file(path)
