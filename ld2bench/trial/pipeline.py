"""What a trial needs from a model, whether or not it is trained with gradients."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np

from ld2bench.models.base import Model, Shape
from ld2bench.profiling.phases import PhaseProfiler
from ld2bench.records import History
from ld2bench.training.precompute import (
    PrecomputedInputs,
    SplitInputs,
    get_input_shape,
    precompute_inputs,
)
from ld2bench.training.trainer import TrainingResult
from ld2bench.trial.setup import TrialSetup


@dataclass(frozen=True)
class ModelMeasures:
    """The fields of `Measures` that describe the fitted model."""

    parameters: int | None
    model_bytes: int
    steps: int | None = None
    fused: bool | None = None


@dataclass
class Pipeline(ABC):
    """A model with its precomputed inputs."""

    setup: TrialSetup
    inputs: PrecomputedInputs
    model: Model

    @classmethod
    @abstractmethod
    def build(cls, setup: TrialSetup, profiler: PhaseProfiler, every_node: bool) -> Self:
        """Precompute the inputs, for unlabeled nodes too if `every_node`, and build the model."""

    @abstractmethod
    def fit(
        self, profiler: PhaseProfiler, history: History, pruning_thresholds: Mapping[int, float]
    ) -> TrainingResult:
        """Fit the model, and append each finished epoch to `history`."""

    @abstractmethod
    def build_predictor(
        self, split_inputs: SplitInputs, stream_name: str
    ) -> Callable[[], np.ndarray]:
        """Return a function that computes the logits of `split_inputs.nodes` on each call.

        `stream_name` selects the random stream of sampled evaluation batches.
        """

    @abstractmethod
    def measure_model(self) -> ModelMeasures: ...

    def predict(self, split_inputs: SplitInputs, stream_name: str) -> np.ndarray:
        """Return finite float32 logits of shape (len(split_inputs.nodes), classes)."""
        return self.build_predictor(split_inputs, stream_name)()

    @property
    def shape(self) -> Shape:
        """The sizes that the model was built for."""
        return get_input_shape(self.setup.trial.dataset, self.inputs.train)

    @property
    def placement(self) -> str | None:
        """The value of `Environment.placement`."""
        return None

    @property
    def step_type(self) -> str | None:
        """The value of `Environment.step_type`."""
        return None

    @property
    def eager_reason(self) -> str | None:
        """The reason why training steps were not captured as a CUDA graph."""
        return None


def precompute_trial_inputs(setup: TrialSetup, every_node: bool) -> PrecomputedInputs:
    is_inductive = setup.trial.dataset.inductive
    return precompute_inputs(
        setup.model_class,
        setup.config,
        setup.graph,
        setup.split,
        inductive=is_inductive,
        every_node=every_node,
        hidden_nodes=setup.dataset.get_hidden_nodes(setup.trial.run) if is_inductive else (),
    )


def record_precomputation_peak(
    setup: TrialSetup, profiler: PhaseProfiler, model_bytes: int
) -> None:
    """On a GPU, separate the peak memory of precomputation from that of training."""
    if profiler.gpu_profiler:
        peak_bytes = profiler.gpu_profiler.finish_precomputation(model_bytes)
        setup.graph.diagnostics["precompute_gpu_bytes"] = peak_bytes
