"""The pipeline of an `Estimator`. The validation labels stay in this module."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from typing import Self

import numpy as np
import torch

from ld2bench.kernels.arrays import Array
from ld2bench.models.base import ContractError, Model
from ld2bench.models.estimator import Estimator
from ld2bench.profiling.phases import PhaseProfiler
from ld2bench.records import History
from ld2bench.settings import Config
from ld2bench.training.early_stopping import EarlyStopping
from ld2bench.training.estimation import (
    build_node_set,
    convert_logits,
    expand_class_weights,
    find_class_weights,
    predict_logits,
)
from ld2bench.training.losses import compute_cross_entropy
from ld2bench.training.precompute import SplitInputs, get_input_shape
from ld2bench.training.trainer import TrainingResult
from ld2bench.trial.network_pipeline import NetworkPipeline, transfer_inputs
from ld2bench.trial.pipeline import (
    ModelMeasures,
    Pipeline,
    precompute_trial_inputs,
    record_precomputation_peak,
)
from ld2bench.trial.setup import TrialSetup
from ld2bench.utils.hashing import derive_seed

_UNLIMITED_EPOCH_COUNT = 10**9


@dataclass
class EstimatorPipeline(Pipeline):
    """An estimator with its inputs, which stay where `precompute` put them."""

    model: Estimator

    @classmethod
    def build(cls, setup: TrialSetup, profiler: PhaseProfiler, every_node: bool) -> Self:
        with profiler.measure_phase("precompute"):
            inputs = precompute_trial_inputs(setup, every_node)
        with profiler.measure_phase("train"):
            shape = get_input_shape(setup.trial.dataset, inputs.train)
            estimator = setup.model_class(setup.config, shape).to(setup.device)
        assert isinstance(estimator, Estimator)
        record_precomputation_peak(setup, profiler, model_bytes=0)
        return cls(setup, inputs, estimator)

    def fit(
        self, profiler: PhaseProfiler, history: History, pruning_thresholds: Mapping[int, float]
    ) -> TrainingResult:
        """Fit without pruning: the epochs of two candidates can belong to different stages."""
        training = _Training(self, profiler, history)
        with training.measure_fit():
            self.model.fit(training)
        # The recorded score is that of the fitted state, whichever round the estimator kept.
        with profiler.measure_phase("validate"):
            score, loss = training.score_logits(self.predict(self.inputs.val, "val"))
        if not history.val_score:
            training.append_epoch(score)
        return TrainingResult(history, score, training.best_epoch, loss)

    def build_predictor(
        self, split_inputs: SplitInputs, stream_name: str
    ) -> Callable[[], np.ndarray]:
        return partial(predict_logits, self.model, split_inputs, self.setup.train_labels)

    def measure_model(self) -> ModelMeasures:
        return ModelMeasures(self.model.count_parameters(), self.model.count_bytes())


class _Training:
    """The implementation of `ld2bench.Training`. Scoring is timed as validation, not training."""

    def __init__(
        self, pipeline: EstimatorPipeline, profiler: PhaseProfiler, history: History
    ) -> None:
        setup, trial = pipeline.setup, pipeline.setup.trial
        self.train = build_node_set(pipeline.model, pipeline.inputs.train, setup.train_labels)
        self.validation = build_node_set(pipeline.model, pipeline.inputs.val, setup.train_labels)
        self.labels = np.array(setup.train_labels, np.int64)
        self.seed = derive_seed(trial.seed, trial.run, "model") % 2**31
        self.weights: np.ndarray | None = None
        self.best_epoch = 1  # of the last stage, as an epoch of the whole history
        self._class_weights = None
        class_weights = find_class_weights(setup.config, self.labels, trial.dataset.classes)
        if class_weights is not None:
            self.weights = expand_class_weights(class_weights, self.labels)
            self._class_weights = torch.from_numpy(class_weights)
        self._pipeline, self._profiler, self._history = pipeline, profiler, history
        self._train_phase = ExitStack()

    def stop_early(self, rounds: Iterable[Array]) -> int:
        config = self._pipeline.setup.config
        return self._run_stage(
            islice(rounds, getattr(config, "epochs", None)),
            getattr(config, "patience", _UNLIMITED_EPOCH_COUNT),
        )

    def select_best(self, candidates: Iterable[Array]) -> int:
        return self._run_stage(candidates, _UNLIMITED_EPOCH_COUNT)

    def fit_network(self, network: Model, config: Config, input_names: Iterable[str]) -> None:
        names, epoch_offset = list(input_names), len(self._history.val_score)
        setup = replace(
            self._pipeline.setup, config=config, training_mode="minibatch", uses_labels=False
        )
        inputs, transfer = transfer_inputs(
            setup,
            self._pipeline.inputs.map_graph_inputs(
                lambda values: {name: values[name] for name in names}
            ),
        )
        network_pipeline = NetworkPipeline(setup, inputs, network, transfer)
        with self._pause_fit():
            result = network_pipeline.fit(self._profiler, self._history, {})
        self._history.lr.clear()  # the other stages have no learning rate
        self.best_epoch = epoch_offset + result.best_epoch
        network.eval()

    @contextmanager
    def measure_fit(self) -> Iterator[None]:
        with self._train_phase:
            self._resume_fit()
            yield

    def score_logits(self, logits: np.ndarray) -> tuple[float, float]:
        """Return the validation score and the validation loss."""
        setup = self._pipeline.setup
        labels = torch.tensor(setup.val_labels, dtype=torch.int64)
        loss = compute_cross_entropy(torch.from_numpy(logits), labels, self._class_weights)
        return float(setup.val_scorer.compute_score(logits, setup.val_labels)), float(loss)

    def append_epoch(self, score: float) -> None:
        self._history.train_s.append(round(self._profiler.get_elapsed_seconds("train"), 5))
        self._history.loss.append(None)
        self._history.val_score.append(round(score, 6))

    def _run_stage(self, rounds: Iterable[Array], patience: int) -> int:
        early_stopping, epoch_offset = EarlyStopping(patience, {}), len(self._history.val_score)
        node_count, shape = len(self._pipeline.setup.val_labels), self._pipeline.model.shape
        for epoch, logits in enumerate(rounds, 1):
            with self._pause_fit(), self._profiler.measure_phase("validate", epoch_offset + epoch):
                values = convert_logits(logits, node_count, shape, "each round must yield")
                score, loss = self.score_logits(values)
                early_stopping.record_epoch(epoch, score, loss)
                self.append_epoch(score)
            if early_stopping.has_plateaued(epoch):
                break
        if early_stopping.best_score == -math.inf:
            raise ContractError("a stage must yield logits at least once; got no round")
        self.best_epoch = epoch_offset + early_stopping.best_epoch
        return early_stopping.best_epoch - 1

    @contextmanager
    def _pause_fit(self) -> Iterator[None]:
        self._train_phase.close()
        yield
        self._resume_fit()

    def _resume_fit(self) -> None:
        epoch = len(self._history.val_score) + 1
        self._train_phase.enter_context(self._profiler.measure_phase("train", epoch))
