"""Collect the fitted state of a trial, and write it as a saved model."""

from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
from torch import Tensor

from ld2bench import __version__
from ld2bench.ipc.requests import TrialRequest
from ld2bench.kernels.arrays import Array, view_as_tensor
from ld2bench.models.base import ContractError, Model
from ld2bench.models.estimator import Estimator
from ld2bench.saving.alignment import permute_graph
from ld2bench.saving.fixed_inputs import convert_to_stored, is_permutation_of, map_node_arrays
from ld2bench.saving.manifest import (
    InputShape,
    ModelManifest,
    TrainingDataset,
    compute_dataset_key,
)
from ld2bench.saving.restoring import ModelRestorer, can_save_tensor
from ld2bench.saving.sources import describe_source
from ld2bench.saving.storage import SavedModel, write_saved_model
from ld2bench.training.precompute import get_scalers
from ld2bench.training.scoring import Scorer
from ld2bench.trial.pipeline import Pipeline
from ld2bench.utils.fields import replace_fields


def save_model(
    directory: Path,
    request: TrialRequest,
    pipeline: Pipeline,
    scorer: Scorer,
    val_score: float | None,
) -> None:
    setup, source = pipeline.setup, request.model
    recording = setup.graph.fitted_state.recording
    assert recording is not None
    saved = SavedModel(
        manifest=_build_manifest(request, pipeline, scorer, val_score),
        encoding=setup.dataset.read_encoding(),
        node_ids=setup.dataset.read_node_ids(),
        split=setup.split,
        training_labels=setup.train_labels if setup.uses_labels else setup.train_labels[:0],
        weights=_export_weights(pipeline.model),
        scalers=get_scalers(pipeline.inputs.train.inputs),
        fitted_arrays=recording.arrays,
        fixed_inputs={},
    )
    if source.built_in:  # tests show that these record everything that they cannot reproduce
        write_saved_model(directory, saved, source_files={})
    else:
        saved = replace(saved, fixed_inputs=_find_fixed_inputs(saved, pipeline))
        write_saved_model(directory, saved, source.files)


def _build_manifest(
    request: TrialRequest, pipeline: Pipeline, scorer: Scorer, val_score: float | None
) -> ModelManifest:
    setup, trial, info = pipeline.setup, request.trial, request.trial.dataset
    return ModelManifest(
        ld2bench_version=__version__,
        trial_id=trial.id,
        model=trial.model,
        label=request.label,
        source=describe_source(request.model),
        settings=trial.settings,
        mode=setup.training_mode,
        precision=trial.precision,
        seed=trial.seed,
        run=trial.run,
        uses_labels=setup.uses_labels,
        dataset=TrainingDataset(
            name=info.name,
            protocol=info.protocol,
            metric=info.metric,
            node_count=info.nodes,
            key=compute_dataset_key(setup.dataset),
        ),
        class_names=setup.dataset.manifest.class_names,
        positive_index=scorer.positive_index,
        threshold_logit=scorer.threshold_logit,
        val_score=val_score,
        shape=InputShape(**asdict(pipeline.shape)),
    )


def _export_weights(model: Model) -> dict[str, Tensor | str]:
    if isinstance(model, Estimator):
        return {
            name: value if isinstance(value, str) else view_as_tensor(np.asarray(value, order="C"))
            for name, value in model.get_state().items()
        }
    state = model.state_dict(keep_vars=True)
    for name, value in state.items():
        is_sparse_parameter = isinstance(value, Tensor) and value.requires_grad and value.is_sparse
        if is_sparse_parameter or not isinstance(value, Tensor):
            raise ContractError(
                f"save_models requires a state_dict of dense tensors; got a value for {name!r} "
                f"that is {'sparse' if is_sparse_parameter else type(value).__name__}"
            )
    return {name: value for name, value in state.items() if can_save_tensor(value)}


def _find_fixed_inputs(saved: SavedModel, pipeline: Pipeline) -> dict[str, np.ndarray]:
    """Precompute again with shuffled nodes, and return the trial's arrays that come out changed."""
    setup = pipeline.setup
    node_count = setup.graph.nodes
    order = np.random.default_rng(0).permutation(node_count)
    graph = replace_fields(permute_graph(setup.graph, order), diagnostics={})
    restorer = ModelRestorer(saved, setup.model_class, setup.device, setup.device_budget_bytes)
    shuffled = restorer.build_model(replace_fields(graph, node_ids=order), order)

    def collect_arrays(model: Model, inputs: dict) -> dict[str, Array]:
        arrays: dict[str, Array] = {}
        map_node_arrays(arrays.setdefault, inputs, model, shuffled.derived_names, node_count)
        return arrays

    shuffled_arrays = collect_arrays(shuffled.model, dict(shuffled.inputs))
    return {
        name: convert_to_stored(array)
        for name, array in collect_arrays(pipeline.model, dict(pipeline.inputs.test.inputs)).items()
        if name in shuffled_arrays and not is_permutation_of(shuffled_arrays[name], array, order)
    }
