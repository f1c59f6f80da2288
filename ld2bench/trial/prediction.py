"""`predict`: apply a saved model to a dataset, in the calling process."""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ld2bench.data.dataset import Dataset, Split
from ld2bench.data.loading import load_with_encoding
from ld2bench.data.node_ids import match_node_ids
from ld2bench.errors import InputError
from ld2bench.ipc.requests import ResourceLimits
from ld2bench.models.base import ContractError, Model
from ld2bench.models.graph import Graph
from ld2bench.models.loading import import_requirements, load_model
from ld2bench.registry.source import ModelSource
from ld2bench.saving.manifest import ModelManifest
from ld2bench.saving.predictions import Predictions
from ld2bench.saving.restoring import ModelRestorer, invert_indices
from ld2bench.saving.storage import SavedModel, read_saved_model
from ld2bench.system.resources import get_available_ram
from ld2bench.training.placement import get_device_budget
from ld2bench.training.precompute import build_graph
from ld2bench.training.scoring import Scorer
from ld2bench.training.seeding import preserve_global_generators
from ld2bench.trial.debugging import restore_process_state
from ld2bench.trial.environment import resolve_device
from ld2bench.trial.pyg_compatibility import guard_pyg_import, patch_pyg_inspector
from ld2bench.trial.setup import build_workspace
from ld2bench.utils.fields import replace_fields

logger = logging.getLogger(__name__)

_MAX_COMPARED_TYPE_COUNT = 4


def predict_dataset(
    directory: Path,
    manifest: ModelManifest,
    source: ModelSource,
    dataset_source: Any,
    load_options: Mapping[str, Any],
    limits: ResourceLimits,
) -> Predictions:
    """Load `dataset_source` with the saved encoding, and classify all of its nodes."""
    device = _select_device(limits.device)
    saved = read_saved_model(directory, manifest)
    options = {"protocol": manifest.dataset.protocol, **load_options}
    dataset = load_with_encoding(dataset_source, saved.encoding, **options)
    training_indices = match_node_ids(dataset.read_node_ids(), saved.node_ids)
    logger.info(
        "%s, trained on %s, predicts %s nodes, of which %s are new.",
        manifest.label,
        manifest.dataset.name,
        f"{len(training_indices):,}",
        f"{(training_indices < 0).sum():,}",
    )
    budget_bytes = get_device_budget(device, limits.max_gpu_bytes)
    workspace = build_workspace(dataset.info, get_available_ram(), device, budget_bytes)
    graph = replace_fields(build_graph(dataset), workspace=workspace)
    patch_pyg_inspector()
    try:
        with restore_process_state(), preserve_global_generators(), guard_pyg_import():
            torch.set_num_threads(limits.threads or torch.get_num_threads())
            restorer = ModelRestorer(saved, _load_model_class(source), device, budget_bytes)
            logits = _compute_logits(restorer, graph, training_indices, dataset, saved)
    except (ContractError, FloatingPointError) as error:
        raise InputError(f"{manifest.label} failed on {dataset.info.name}: {error}.") from None
    node_by_index = invert_indices(training_indices, len(saved.node_ids))
    split = Split._make(nodes[nodes >= 0] for nodes in map(node_by_index.take, saved.split))
    # The metric plays no part in predicting classes.
    scorer = Scorer("accuracy", manifest.positive_index, manifest.threshold_logit)
    return Predictions(dataset, split, logits, scorer, np.flatnonzero(training_indices < 0))


def _compute_logits(
    restorer: ModelRestorer,
    graph: Graph,
    training_indices: np.ndarray,
    dataset: Dataset,
    saved: SavedModel,
) -> np.ndarray:
    """Return the logits. Edges of an unseen type are an error if their type affects them."""
    type_count = len(saved.encoding.edge_type_names)
    unseen_names = dataset.manifest.edge_type_names[type_count:]
    input_types = graph.edge_types
    if not unseen_names or input_types is None:
        return restorer.compute_logits(graph, training_indices)

    def compute_with_type(code: int) -> np.ndarray:
        edge_types = np.where(input_types < type_count, input_types, code)
        return restorer.compute_logits(
            replace_fields(graph, edge_types=edge_types), training_indices
        )

    logits = compute_with_type(0)
    for code in range(1, min(type_count, _MAX_COMPARED_TYPE_COUNT)):
        if not np.allclose(compute_with_type(code), logits, rtol=1e-4, atol=1e-4):
            raise InputError(
                f"{saved.manifest.label} uses edge types, so they must be among those of training "
                f"({', '.join(saved.encoding.edge_type_names)}); got {', '.join(unseen_names)}."
            )
    return logits


def _select_device(device: str) -> torch.device:
    try:
        return torch.device(resolve_device(device))
    except InputError as error:
        if device != "auto":
            raise
        logger.warning("Using the CPU. %s", error)
        return torch.device("cpu")


def _load_model_class(source: ModelSource) -> type[Model]:
    try:
        model_class = load_model(source)
        import_requirements(model_class)
    except (ImportError, SyntaxError, TypeError) as error:
        raise InputError(f"The model {source.name} could not be loaded: {error}") from error
    return model_class
