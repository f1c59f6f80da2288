"""Load the model and the dataset of a trial, before any clock starts."""

import math
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch

from ld2bench.data.dataset import Dataset, Split, open_dataset
from ld2bench.ipc.requests import TrialRequest
from ld2bench.models.base import Model
from ld2bench.models.graph import Graph
from ld2bench.models.loading import import_requirements, load_model
from ld2bench.records import DatasetInfo, Mode, Trial
from ld2bench.settings import Config
from ld2bench.sparse.fitted_state import FittedState, Recording
from ld2bench.sparse.workspace import Workspace
from ld2bench.training.placement import add_device, get_device_budget
from ld2bench.training.precompute import build_graph
from ld2bench.training.scoring import Scorer
from ld2bench.training.seeding import seed_global_generators
from ld2bench.trial.environment import warm_up
from ld2bench.utils.hashing import compute_digest, derive_seed
from ld2bench.utils.paths import get_cache_directory

# Precomputed arrays stay in RAM up to this fraction of the RAM limit. The remainder is for
# intermediate products, the network and batches.
_PRECOMPUTE_RAM_FRACTION = 0.5


@dataclass(frozen=True)
class TrialSetup:
    """The state that is built before the first timed phase."""

    trial: Trial
    training_mode: Mode
    uses_labels: bool
    model_class: type[Model]
    config: Config
    device: torch.device
    device_budget_bytes: float
    dataset: Dataset
    graph: Graph
    split: Split
    train_labels: np.ndarray
    val_labels: np.ndarray
    val_scorer: Scorer


def set_up_trial(request: TrialRequest) -> TrialSetup:
    trial, limits = request.trial, request.limits
    device = torch.device("cpu" if limits.device == "auto" else limits.device)
    model_class = load_model(request.model)
    import_requirements(model_class)
    config = model_class.Config(**trial.settings)
    dataset = open_dataset(request.dataset_directory)
    split = dataset.split(trial.run, trial.seed)
    val_labels = dataset.labels[split.val]
    warm_up(device, config, limits.threads)
    seed_global_generators(derive_seed(trial.seed, trial.run, "model"))
    budget_bytes = get_device_budget(device, limits.max_gpu_bytes)
    return TrialSetup(
        trial=trial,
        training_mode=request.training_mode or trial.mode,
        uses_labels=request.uses_labels,
        model_class=model_class,
        config=config,
        device=device,
        device_budget_bytes=budget_bytes,
        dataset=dataset,
        graph=build_trial_graph(request, dataset, config, device, budget_bytes),
        split=split,
        train_labels=dataset.labels[split.train],
        val_labels=val_labels,
        val_scorer=Scorer.for_validation(trial.dataset, val_labels),
    )


def build_workspace(
    info: DatasetInfo, max_ram_bytes: float, device: torch.device, device_budget_bytes: float
) -> Workspace:
    temporary_directory = get_cache_directory("tmp")
    temporary_directory.mkdir(parents=True, exist_ok=True)
    ram_budget_bytes = _PRECOMPUTE_RAM_FRACTION * max_ram_bytes
    workspace = Workspace(ram_bytes=ram_budget_bytes, directory=temporary_directory)
    return add_device(workspace, device, device_budget_bytes, info)


def build_trial_graph(
    request: TrialRequest,
    dataset: Dataset,
    config: Config,
    device: torch.device,
    device_budget_bytes: float,
) -> Graph:
    max_ram_bytes = request.limits.max_ram_bytes or math.inf
    workspace = build_workspace(dataset.info, max_ram_bytes, device, device_budget_bytes)
    recording = Recording(directory=workspace.directory) if request.saved_model else None
    return replace(
        build_graph(dataset),
        seed=derive_seed(request.trial.seed, request.trial.run, "precompute"),
        workspace=workspace,
        fitted_state=FittedState(recording),
        embedding_cache_directory=_get_embedding_cache_directory(request, config),
    )


def _get_embedding_cache_directory(request: TrialRequest, config: Config) -> Path | None:
    """Return the directory that tuning trials with identical scaled features share."""
    trial = request.trial
    if not request.search or trial.dataset.inductive:
        return None
    split_key = [trial.seed, trial.run] if config.features in ("standard", "quantile") else None
    features_digest = compute_digest([trial.dataset.digest, config.features, split_key])
    return get_cache_directory("embeddings") / request.search.reuse_key / features_digest
