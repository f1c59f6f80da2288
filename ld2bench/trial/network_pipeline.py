"""The pipeline of a network, which the gradient training loop fits."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from itertools import chain
from typing import Any, Self

import numpy as np
import torch

from ld2bench.kernels.arrays import to_device
from ld2bench.models.adapters import AdaptedModel
from ld2bench.models.base import Model
from ld2bench.profiling.phases import PhaseProfiler
from ld2bench.records import History
from ld2bench.training.labels import add_label_input
from ld2bench.training.loader import BatchLoader
from ld2bench.training.placement import DeviceTransfer
from ld2bench.training.precompute import (
    PrecomputedInputs,
    SplitInputs,
    add_module_inputs,
    get_input_shape,
)
from ld2bench.training.seeding import seed_global_generators
from ld2bench.training.trainer import Trainer, TrainingResult, fit_model
from ld2bench.trial.pipeline import (
    ModelMeasures,
    Pipeline,
    precompute_trial_inputs,
    record_precomputation_peak,
)
from ld2bench.trial.setup import TrialSetup
from ld2bench.utils.hashing import derive_seed


@dataclass
class NetworkPipeline(Pipeline):
    """A network with its optimizer, and its inputs on `transfer.storage_device`."""

    transfer: DeviceTransfer
    trainer: Trainer = field(init=False)
    full_graph_cache: dict[int, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        setup, trial = self.setup, self.setup.trial
        self.trainer = Trainer(
            self.model, setup.config, trial.dataset.classes, setup.device, trial.precision
        )

    @classmethod
    def build(cls, setup: TrialSetup, profiler: PhaseProfiler, every_node: bool) -> Self:
        with profiler.measure_phase("precompute"):
            inputs, transfer = transfer_inputs(setup, precompute_trial_inputs(setup, every_node))
        with profiler.measure_phase("train"):
            shape = get_input_shape(setup.trial.dataset, inputs.train)
            network = setup.model_class(setup.config, shape)
            network.to(setup.device)
        if isinstance(network, AdaptedModel) and network.precompute_signature:
            with profiler.measure_phase("precompute"):
                add_inputs = partial(add_module_inputs, network, transfer=transfer)
                inputs = inputs.map_graph_inputs(add_inputs).move(transfer.storage_device)
        record_precomputation_peak(setup, profiler, _count_model_bytes(network))
        with profiler.measure_phase("train"):
            return cls(setup, inputs, network, transfer)

    def fit(
        self, profiler: PhaseProfiler, history: History, pruning_thresholds: Mapping[int, float]
    ) -> TrainingResult:
        setup = self.setup
        return fit_model(
            self.trainer,
            setup.config,
            history=history,
            train_loader=self.build_loader(self.inputs.train, "train"),
            train_labels=to_device(setup.train_labels, setup.device),
            val_loader=self.build_loader(self.inputs.val, "val"),
            val_labels=setup.val_labels,
            val_scorer=setup.val_scorer,
            profiler=profiler,
            pruning_thresholds=pruning_thresholds,
        )

    def build_predictor(
        self, split_inputs: SplitInputs, stream_name: str
    ) -> Callable[[], np.ndarray]:
        trial = self.setup.trial
        # `predict` repeats this seed, for a model that samples at inference.
        seed_global_generators(derive_seed(trial.seed, trial.run, "batches", stream_name))
        return partial(self.trainer.predict, self.build_loader(split_inputs, stream_name))

    def build_loader(self, split_inputs: SplitInputs, stream_name: str) -> BatchLoader:
        setup, trial = self.setup, self.setup.trial
        if setup.uses_labels:
            split_inputs = add_label_input(
                split_inputs, setup.model_class, setup.config, setup.train_labels
            )
        seed = derive_seed(trial.seed, trial.run, "batches", stream_name)
        return BatchLoader(
            split_inputs,
            setup.config,
            setup.training_mode,
            self.transfer,
            seed,
            self.full_graph_cache,
        )

    def measure_model(self) -> ModelMeasures:
        network, fused = self.model, None
        if isinstance(network, AdaptedModel):
            fused = network.fusion is not None and network.fusion.has_fused
        trainable_tensors = [tensor for tensor in network.parameters() if tensor.requires_grad]
        return ModelMeasures(
            parameters=sum(tensor.numel() for tensor in trainable_tensors),
            model_bytes=_count_model_bytes(network),
            steps=self.trainer.step_count,
            fused=fused,
        )

    @property
    def placement(self) -> str | None:
        return self.transfer.placement

    @property
    def step_type(self) -> str | None:
        return self.trainer.step_runner.step_type

    @property
    def eager_reason(self) -> str | None:
        return self.trainer.step_runner.eager_reason


def transfer_inputs(
    setup: TrialSetup, inputs: PrecomputedInputs
) -> tuple[PrecomputedInputs, DeviceTransfer]:
    """Move `inputs` to the device if they fit its budget, and else to the host."""
    transfer = DeviceTransfer.for_inputs(
        setup.device, inputs.list_graph_inputs(), setup.device_budget_bytes
    )
    return inputs.move(transfer.storage_device), transfer


def _count_model_bytes(network: Model) -> int:
    tensors = chain(network.parameters(), network.buffers())
    return sum(tensor.nbytes for tensor in tensors if not torch.nn.parameter.is_lazy(tensor))
