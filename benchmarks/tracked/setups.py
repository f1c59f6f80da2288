"""Set up a model for training in this process, without the profiler or the fork server."""

from dataclasses import dataclass

import torch

from ld2bench.data.dataset import Dataset
from ld2bench.models.loading import load_model
from ld2bench.records import Mode, Precision
from ld2bench.registry.source import find_model
from ld2bench.training.loader import BatchLoader
from ld2bench.training.placement import DeviceTransfer
from ld2bench.training.precompute import build_graph, get_input_shape, precompute_inputs
from ld2bench.training.trainer import Trainer


@dataclass
class TrainingSetup:
    trainer: Trainer
    loader: BatchLoader
    labels: torch.Tensor

    def train_epoch(self) -> None:
        self.trainer.train_epoch(self.loader, self.labels)


def build_training_setup(
    dataset: Dataset, name: str, mode: Mode, precision: Precision = "fp32", **settings: object
) -> TrainingSetup:
    """Build the trainer, loader and labels of the model `name` for split 0, on the CPU."""
    info = dataset.info
    split = dataset.split(0, 0)
    device = torch.device("cpu")
    model = load_model(find_model(name))
    config = model.Config(**settings).for_dataset(info)
    graph = build_graph(dataset)
    train_inputs = precompute_inputs(
        model, config, graph, split, inductive=False, every_node=False
    ).train
    torch.manual_seed(0)
    trainer = Trainer(
        model(config, get_input_shape(info, train_inputs)), config, info.classes, device, precision
    )
    loader = BatchLoader(train_inputs, config, mode, DeviceTransfer(device), 0, {})
    return TrainingSetup(trainer, loader, torch.from_numpy(dataset.labels[split.train]))
