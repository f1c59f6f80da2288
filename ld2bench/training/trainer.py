"""The training loop for i.i.d. batches, sampled subgraphs and full batches, and prediction."""

import inspect
import math
from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ld2bench.kernels.arrays import HOST, Array, move_array, to_device, to_host
from ld2bench.kernels.cpu.fused import CpuKernelOverrides
from ld2bench.models.adapters import get_loss_method
from ld2bench.models.base import ContractError, Model
from ld2bench.profiling.phases import PhaseProfiler
from ld2bench.records import History, Precision
from ld2bench.settings import Config
from ld2bench.training.checkpoint import Checkpoint
from ld2bench.training.class_weights import compute_class_weights
from ld2bench.training.early_stopping import EarlyStopping
from ld2bench.training.loader import Batch, BatchLoader, Sample
from ld2bench.training.losses import compute_cross_entropy
from ld2bench.training.outputs import ModelOutput, unpack_output, validate_logits
from ld2bench.training.scoring import Scorer
from ld2bench.training.steps import StepRunner


class Trainer:
    """A network and its optimizer. The logits and the loss are float32 at either precision."""

    def __init__(
        self,
        network: Model,
        config: Config,
        class_count: int,
        device: torch.device,
        precision: Precision,
    ) -> None:
        self.network = network.to(device)
        optimizer_class = torch.optim.AdamW if config.optimizer == "adamw" else torch.optim.Adam
        self.optimizer = optimizer_class(
            network.parameter_groups(), config.lr, weight_decay=config.weight_decay, fused=True
        )
        self.step_runner = StepRunner(self.network, self.optimizer, device)
        self.step_count = 0
        self.class_weights: Tensor | None = None
        self._lr_factor = 1.0
        self._loss_method = get_loss_method(network)
        self._class_count = class_count
        self.device = device
        self._use_autocast = precision == "bf16"

    def balance_classes(self, train_labels: Tensor) -> None:
        """Weight the loss so that every class of `train_labels` contributes equally."""
        weights = compute_class_weights(to_host(train_labels), self._class_count)
        self.class_weights = to_device(weights, self.device)
        if self._loss_method is None:
            return
        if "class_weights" not in inspect.signature(self._loss_method).parameters:
            raise ContractError(
                "class_weight must be none unless the model's loss method has the parameter "
                "class_weights=None; got balanced"
            )
        self._loss_method = partial(self._loss_method, class_weights=self.class_weights)

    def scale_learning_rates(self, factor: float) -> None:
        for group in self.optimizer.param_groups:
            group["lr"] *= factor

    def start_stage(self, stage: int) -> None:
        self.network.start_stage(stage)
        # Captured steps would replay the previous stage.
        self.step_runner = StepRunner(self.network, self.optimizer, self.device)

    def compute_logits(self, batch: Batch) -> Tensor:
        """Return the logits of the nodes of `batch` that belong to its split."""
        return self._run_forward(batch).logits

    def compute_loss(self, batch: Batch, labels: Tensor) -> Tensor:
        """Return the training loss of `batch`, given the `labels` of all training nodes."""
        logits, auxiliary_losses = self._run_forward(batch)
        targets = labels.index_select(0, batch.split_indices)
        if targets.ndim == 2:
            targets = targets.float()
        if self._loss_method is None:
            loss = compute_cross_entropy(logits, targets, self.class_weights)
        else:
            with self._use_precision():
                loss = self._loss_method(logits, targets)
        return sum(auxiliary_losses, loss)

    def _run_forward(self, batch: Batch) -> ModelOutput:
        overrides = CpuKernelOverrides() if self.device.type == "cpu" else nullcontext()
        with self._use_precision(), overrides:
            output = self.network(**batch.inputs)
        logits, auxiliary_losses = unpack_output(output)
        validate_logits(logits, len(batch.nodes), self._class_count)
        if batch.output_rows is not None:
            logits = logits.index_select(0, batch.output_rows)
        return ModelOutput(logits.float(), auxiliary_losses)

    def _use_precision(self) -> torch.autocast:
        return torch.autocast(self.device.type, torch.bfloat16, enabled=self._use_autocast)

    def train_epoch(self, loader: BatchLoader, labels: Tensor) -> Tensor | None:
        """Run one epoch. Return the mean loss, or None if no batch contained a training node."""
        self.network.train()
        self.step_runner.upload_learning_rates()
        step, losses = partial(self._train_on_sample, loader, labels), []
        for sample in loader.iter_training_samples():
            if sample.is_subgraph:
                self.step_runner.disable_capture("sampled subgraphs have varying shapes")
            self.step_count += 1
            self._apply_lr_schedule()
            (loss,) = self.step_runner.run_step(("train", loader), step, sample)
            losses.append(loss.clone())
        return torch.stack(losses).mean() if losses else None

    def _apply_lr_schedule(self) -> None:
        factor = self.network.get_lr_factor(self.step_count)
        if factor == self._lr_factor:
            return
        if not 0 < factor < math.inf:
            raise ContractError(
                f"get_lr_factor must return a positive number; got {factor} "
                f"for step {self.step_count}"
            )
        self.scale_learning_rates(factor / self._lr_factor)  # relative, so halving is retained
        self._lr_factor = factor
        self.step_runner.upload_learning_rates()

    def _train_on_sample(
        self, loader: BatchLoader, labels: Tensor, sample: Sample
    ) -> tuple[Tensor]:
        self.optimizer.zero_grad()
        loss = self.compute_loss(loader.load_batch(sample), labels)
        loss.backward()
        self.step_runner.step_optimizer()
        return (loss.detach(),)

    @torch.no_grad()
    def compute_split_logits(self, loader: BatchLoader, *, allow_capture: bool = False) -> Tensor:
        """Return the logits of the loader's split on the device, of shape (nodes, classes)."""

        def step(sample: Sample) -> tuple[Tensor, Tensor]:
            batch = loader.load_batch(sample)
            return batch.split_indices, self.compute_logits(batch)

        self.network.eval()
        run = (
            partial(self.step_runner.run_step, ("predict", loader), step) if allow_capture else step
        )
        logits = torch.empty(len(loader.split_inputs.nodes), self._class_count, device=self.device)
        for sample in loader.iter_evaluation_samples():
            logits.index_copy_(0, *run(sample))
        return logits

    def predict(self, loader: BatchLoader) -> np.ndarray:
        """Return `compute_split_logits` on the host. Raise FloatingPointError if not finite."""
        logits = self.compute_split_logits(loader)
        _require_finite_logits(bool(logits.isfinite().all()))
        return to_host(logits)


def _require_finite_logits(is_finite: bool) -> None:
    if not is_finite:
        raise FloatingPointError("the logits are not finite")


def _require_finite_loss(loss: float, epoch: int) -> None:
    if not math.isfinite(loss):
        raise FloatingPointError(f"the loss is {loss} in epoch {epoch}")


@dataclass(frozen=True)
class TrainingResult:
    history: History
    best_score: float
    best_epoch: int  # counted from 1
    best_loss: float | None = None  # the validation loss of the best epoch


def _stack_scalars(*scalars: Array | None) -> Tensor:
    """Return the `scalars` that are not None, promoted to the float64 of the score."""
    return torch.stack([torch.as_tensor(scalar) for scalar in scalars if scalar is not None])


def fit_model(
    trainer: Trainer,
    config: Config,
    *,
    history: History,
    train_loader: BatchLoader,
    train_labels: Tensor,
    val_loader: BatchLoader,
    val_labels: np.ndarray,
    val_scorer: Scorer,
    profiler: PhaseProfiler,
    pruning_thresholds: Mapping[int, float],
) -> TrainingResult:
    """Train with early stopping, then load the weights of the best epoch into the network.

    Each finished epoch is appended to `history`, which the caller keeps if training fails. The
    loop reads from the device once in each epoch.
    """
    if config.class_weight == "balanced":
        trainer.balance_classes(train_labels)
    early_stopping = EarlyStopping(config.patience, pruning_thresholds)
    checkpoint = Checkpoint(trainer.network, trainer.optimizer)
    labels = to_device(val_labels, trainer.device)
    stage, stage_epochs = 0, trainer.network.stage_epochs
    for epoch in range(1, config.epochs + 1):
        has_next_stage = stage < len(stage_epochs)
        with profiler.measure_phase("train", epoch):
            loss = trainer.train_epoch(train_loader, train_labels)
            if loss is not None and trainer.device == HOST:  # else it is read with the score
                _require_finite_loss(float(loss), epoch)
        with profiler.measure_phase("validate", epoch):
            result = _validate_epoch(trainer, val_loader, labels, val_scorer, loss, epoch)
            if early_stopping.record_epoch(epoch, result.val_score, result.val_loss):
                checkpoint.save_weights()
                if has_next_stage:
                    checkpoint.save_optimizer_state()
        history.train_s.append(round(profiler.get_elapsed_seconds("train"), 5))
        history.loss.append(None if result.train_loss is None else round(result.train_loss, 5))
        history.val_score.append(round(result.val_score, 6))
        history.lr.append(trainer.optimizer.param_groups[0]["lr"])
        if has_next_stage and (
            epoch - early_stopping.stage_start_epoch >= stage_epochs[stage]
            or early_stopping.has_plateaued(epoch)
        ):
            stage += 1
            early_stopping.start_stage(epoch)
            checkpoint.restore_weights()
            checkpoint.restore_optimizer_state()
            trainer.start_stage(stage)
        if early_stopping.should_stop(epoch, trainer.step_count):
            break
        stale_count = early_stopping.count_stale_epochs(epoch)
        if stale_count and config.halve_lr_after and stale_count % config.halve_lr_after == 0:
            trainer.scale_learning_rates(0.5)
    if not trainer.step_count:
        raise RuntimeError(
            "no sampled subgraph contained a training node; "
            f"increase batch_size from {config.batch_size}"
        )
    checkpoint.restore_weights()
    return TrainingResult(
        history, early_stopping.best_score, early_stopping.best_epoch, early_stopping.best_loss
    )


class _EpochResult(NamedTuple):
    val_score: float
    val_loss: float
    train_loss: float | None = None


def _validate_epoch(
    trainer: Trainer,
    loader: BatchLoader,
    labels: Tensor,
    scorer: Scorer,
    train_loss: Tensor | None,
    epoch: int,
) -> _EpochResult:
    """Score the network on `loader`, and read all scalars of the epoch in one transfer."""
    device = trainer.device

    def score_logits(arguments: tuple[Tensor, Tensor | None]) -> tuple[Tensor]:
        logits, mean_loss = arguments
        score = scorer.compute_score(move_array(logits, device), move_array(labels, device))
        val_loss = compute_cross_entropy(logits, labels, trainer.class_weights)
        return (_stack_scalars(logits.isfinite().all(), score, val_loss, mean_loss),)

    logits = trainer.compute_split_logits(loader, allow_capture=True)
    (scalars,) = trainer.step_runner.run_step("score", score_logits, (logits, train_loss))
    is_finite, *values = scalars.tolist()
    result = _EpochResult(*values)
    if result.train_loss is not None:
        _require_finite_loss(result.train_loss, epoch)
    _require_finite_logits(bool(is_finite))
    return result
