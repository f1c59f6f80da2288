"""Run one trial: precompute, fit, evaluate, and collect the measures."""

import hashlib
import warnings
from dataclasses import asdict

import numpy as np

from ld2bench.ipc.requests import TrialRequest, TrialResponse
from ld2bench.kernels import reference
from ld2bench.kernels.backend import select_backend
from ld2bench.kernels.cpu.jit import get_compilation_seconds
from ld2bench.models.estimator import Estimator
from ld2bench.models.graph import Graph
from ld2bench.profiling.phases import PhaseCallback, PhaseProfiler
from ld2bench.records import History, Measures
from ld2bench.training.trainer import TrainingResult
from ld2bench.trial.estimator_pipeline import EstimatorPipeline
from ld2bench.trial.evaluation import Evaluation, evaluate_pipeline
from ld2bench.trial.network_pipeline import NetworkPipeline
from ld2bench.trial.outputs import needs_every_node, save_outputs
from ld2bench.trial.pipeline import Pipeline
from ld2bench.trial.setup import set_up_trial
from ld2bench.utils.hashing import compute_digest


def run_trial(request: TrialRequest, on_progress: PhaseCallback = lambda *_: None) -> TrialResponse:
    """Run `request` in this process, and call `on_progress` at the start of every phase.

    An exception from training or evaluation has the finished epochs as its attribute `history`.
    """
    setup = set_up_trial(request)

    def get_excluded_seconds() -> float:
        return get_compilation_seconds() + setup.graph.fitted_state.get_recording_seconds()

    profiler = PhaseProfiler(setup.device, on_progress, get_excluded_seconds)
    pipeline_class = (
        EstimatorPipeline if issubclass(setup.model_class, Estimator) else NetworkPipeline
    )
    with warnings.catch_warnings(record=setup.config.deterministic) as caught_warnings:
        pipeline = pipeline_class.build(setup, profiler, every_node=needs_every_node(request))
        pruning_thresholds = request.search.pruning_thresholds if request.search else {}
        history = History()
        try:
            training = pipeline.fit(profiler, history, pruning_thresholds)
            evaluation = evaluate_pipeline(pipeline, profiler, is_tuning=bool(request.search))
        except Exception as error:
            error.history = history  # type: ignore[attr-defined]
            raise

    nondeterminism_notes = _find_nondeterminism_warnings(caught_warnings or [])
    measures = _collect_measures(pipeline, profiler, training, evaluation, nondeterminism_notes)
    save_outputs(request, pipeline, evaluation, measures, on_progress)
    backend = select_backend(setup.device).backend
    # Torch does not warn that cuSPARSE's product is nondeterministic.
    deterministic = setup.device.type == "cpu" or (
        setup.config.deterministic and not nondeterminism_notes and backend is not reference
    )
    return TrialResponse(
        measures=measures,
        history=training.history,
        deterministic=deterministic,
        backend=backend.NAME,
        placement=pipeline.placement,
        step_type=pipeline.step_type,
    )


def _find_nondeterminism_warnings(caught_warnings: list[warnings.WarningMessage]) -> list[str]:
    """Return torch's warnings about nondeterministic operations, identified by their text."""
    messages = {str(warning.message) for warning in caught_warnings}
    return sorted(message for message in messages if "determinis" in message)


def _build_device_notes(pipeline: Pipeline) -> list[str]:
    """Return the reasons why a GPU trial did not take a fast path."""
    setup = pipeline.setup
    if setup.device.type != "cuda":
        return []
    notes = []
    if fallback_reason := select_backend(setup.device).fallback_reason:
        notes.append(fallback_reason)
    if not setup.graph.workspace.is_on_device:
        notes.append("Precomputation ran on the CPU: the graph exceeds the GPU memory budget.")
    if pipeline.eager_reason:
        notes.append(f"Steps ran eagerly: {pipeline.eager_reason}.")
    return notes


def _collect_diagnostics(graph: Graph) -> dict[str, float]:
    diagnostics = {name: value for name, value in graph.diagnostics.items() if np.isfinite(value)}
    if graph.workspace.mapped_bytes:
        diagnostics["mapped_bytes"] = graph.workspace.mapped_bytes
    return diagnostics


def _collect_measures(
    pipeline: Pipeline,
    profiler: PhaseProfiler,
    training: TrainingResult,
    evaluation: Evaluation,
    nondeterminism_notes: list[str],
) -> Measures:
    split, memory = pipeline.setup.split, profiler.get_memory_profile()
    return Measures(
        train_count=len(split.train),
        val_count=len(split.val),
        test_count=len(split.test),
        split_digest=compute_digest([hashlib.sha256(nodes.data).hexdigest() for nodes in split]),
        val_score=training.best_score,
        val_loss=training.best_loss,
        precompute_s=profiler.get_elapsed_seconds("precompute"),
        train_s=profiler.get_elapsed_seconds("train"),
        validate_s=profiler.get_elapsed_seconds("validate"),
        infer_s=evaluation.infer_s,
        epochs=len(training.history.val_score),
        best_epoch=training.best_epoch,
        diagnostics=_collect_diagnostics(pipeline.setup.graph),
        notes=evaluation.notes
        + _build_device_notes(pipeline)
        + memory.notes
        + nondeterminism_notes,
        **asdict(pipeline.measure_model()),
        **asdict(evaluation.scores),
        **asdict(memory.ram),
        **asdict(memory.gpu),
    )
