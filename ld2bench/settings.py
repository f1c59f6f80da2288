"""Base classes and field types for model settings.

`registry/builtin.py` parses this file without importing it, so defaults must be literals.
"""

import inspect
import math
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import BaseModel, ConfigDict, Field

from ld2bench.records import DatasetInfo, Mode

Count = Annotated[int, Field(ge=1, le=10**9)]
Width = Annotated[int, Field(ge=1, le=65_536)]
Depth = Annotated[int, Field(ge=1, le=1024)]
Fraction = Annotated[float, Field(ge=0, le=1)]
Dropout = Annotated[float, Field(ge=0, lt=1)]
Positive = Annotated[float, Field(gt=0)]
NonNegative = Annotated[float, Field(ge=0)]
Epochs = Annotated[int, Field(ge=0)]
Optimizer = Literal["adamw", "adam"]
FeatureScaling = Literal["auto", "raw", "standard", "row_sum", "quantile"]
ClassWeight = Literal["none", "balanced"]

# The fraction of a batch's training labels that a model with a label input sees in one step.
DEFAULT_LABEL_RATE = 0.5

_MAX_AUTO_BATCH_SIZE = 8192
_MAX_AUTO_SEED_COUNT = 1024
_MAX_AUTO_PARTITION_SIZE = 100_000


class BaseConfig(BaseModel):
    """Settings of every model, including one without gradients.

    Args:
        features: The feature scaling, which is fitted on the training nodes: "raw", "standard"
            (zero mean and unit variance), "quantile" (to a normal distribution) or "row_sum".
            "standard" and "quantile" leave columns of zeros and ones as they are. "auto" is
            "standard" if the dataset's description sets `standardize`, and "raw" otherwise.
        deterministic: Whether to use deterministic GPU algorithms. The CPU is always deterministic.

    Attributes:
        minibatch_only: The fields that full-batch mode ignores.
        full_batch_defaults: The defaults that differ in full-batch mode. A subclass that declares
            a field again has its own default in both modes.
    """

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)
    minibatch_only: ClassVar[set[str]] = set()
    full_batch_defaults: ClassVar[dict[str, Any]] = {}

    features: FeatureScaling = "auto"
    deterministic: bool = False

    def for_dataset(self, dataset: DatasetInfo) -> Self:
        """Resolve every "auto" value for one dataset.

        Args:
            dataset: The metadata of the dataset to train on.

        Returns:
            A copy with no "auto" value. These are the settings that the result records.
        """
        if self.features != "auto":
            return self
        return self.model_copy(update={"features": "standard" if dataset.standardize else "raw"})

    def for_mode(self, mode: Mode) -> Self:
        """Apply the defaults of a training mode.

        Args:
            mode: The mode that the model trains in.

        Returns:
            A copy in which the fields that were not assigned have the defaults of `mode`.
        """
        if mode != "full":
            return self
        defaults: dict[str, Any] = {}
        for config_class in reversed(type(self).__mro__):
            for name in inspect.get_annotations(config_class):
                defaults.pop(name, None)
            defaults |= vars(config_class).get("full_batch_defaults", {})
        unassigned_names = defaults.keys() - self.model_fields_set
        return self.model_copy(update={name: defaults[name] for name in unassigned_names})


class Config(BaseConfig):
    """Settings of a network whose nodes can be batched independently.

    The best epoch has the highest validation score and, among ties, the lowest validation loss.

    Args:
        epochs: The maximum number of training epochs. In full-batch mode the default is 2500.
        patience: The number of epochs after the best epoch that stops training. In full-batch mode
            the default is 250.
        batch_size: The number of training nodes per minibatch. "auto" is the power of two nearest
            to a sixteenth of the node count, between 32 and 8192.
        lr: The learning rate.
        weight_decay: The weight decay of the optimizer.
        optimizer: "adamw" (decoupled weight decay) or "adam" (L2 penalty).
        halve_lr_after: The number of epochs after the best epoch that halves the learning rate.
            0 disables halving.
        class_weight: "balanced" weights each class in the loss by the inverse of its frequency in
            the training labels. In a multilabel task it balances each label's two values.
    """

    minibatch_only = {"batch_size"}
    # A full-batch epoch is one optimizer step, and a GraphSAINT epoch is five.
    full_batch_defaults = {"epochs": 2500, "patience": 250}

    epochs: Count = 500
    patience: Count = 50
    batch_size: Count | Literal["auto"] = "auto"
    lr: Positive = 0.01
    weight_decay: NonNegative = 1e-3
    optimizer: Optimizer = "adamw"
    halve_lr_after: Epochs = 0
    class_weight: ClassWeight = "none"

    def for_dataset(self, dataset: DatasetInfo) -> Self:
        """Resolve `batch_size` in addition to the values of `BaseConfig.for_dataset`."""
        config = super().for_dataset(dataset)
        if self.batch_size != "auto":
            return config
        batch_size = self._compute_auto_batch_size(dataset.nodes)
        return config.model_copy(update={"batch_size": batch_size})

    def _compute_auto_batch_size(self, node_count: int) -> int:
        # About eight steps per epoch, so that a small graph gets enough updates.
        return min(max(32, 2 ** round(math.log2(node_count / 16))), _MAX_AUTO_BATCH_SIZE)


class MessagePassingConfig(Config):
    """Settings of a model with an `Edges` input, whose minibatches are induced subgraphs.

    Args:
        sampler: How the nodes of a subgraph are chosen. "random_walk" (GraphSAINT) takes
            `batch_size` walks; "auto" is the node count, up to 8192. "neighbor" takes `batch_size`
            training nodes, which alone enter the loss, and their sampled neighborhoods; "auto" is
            at most 1024. "partition" splits the nodes at random into sets of `batch_size`; "auto"
            is half of the nodes, up to 100,000.
        walk_length: The number of steps of a random walk, or of hops of the neighbor sampler.
            "auto" is the `layers` setting, or 2 if the model has none.
        fanout: The number of neighbors that the neighbor sampler draws for a node in each hop.
        steps_per_epoch: The number of random-walk subgraphs per epoch. The other samplers cover
            each training node once.
        partitions: The number of random node partitions to evaluate on. Edges between partitions
            are dropped; 1 evaluates on the full graph.
    """

    minibatch_only = {
        "batch_size",
        "walk_length",
        "steps_per_epoch",
        "partitions",
        "sampler",
        "fanout",
    }

    sampler: Literal["random_walk", "neighbor", "partition"] = "random_walk"
    walk_length: Depth | Literal["auto"] = "auto"
    fanout: Depth = 10
    steps_per_epoch: Count = 5
    partitions: Count = 1

    def for_dataset(self, dataset: DatasetInfo) -> Self:
        """Resolve `walk_length` in addition to the values of `Config.for_dataset`."""
        config = super().for_dataset(dataset)
        if self.walk_length != "auto":
            return config
        return config.model_copy(update={"walk_length": getattr(self, "layers", 2)})

    def _compute_auto_batch_size(self, node_count: int) -> int:
        if self.sampler == "neighbor":
            return min(super()._compute_auto_batch_size(node_count), _MAX_AUTO_SEED_COUNT)
        if self.sampler == "partition":
            return min(math.ceil(node_count / 2), _MAX_AUTO_PARTITION_SIZE)
        return min(node_count, _MAX_AUTO_BATCH_SIZE)
