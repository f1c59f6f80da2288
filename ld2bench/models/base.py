"""The base class of all models."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, get_type_hints

from torch import nn

from ld2bench.models.graph import Graph
from ld2bench.models.inputs import Input
from ld2bench.settings import BaseConfig, Config

LABEL_NAMES = ("y", "train_mask")  # the parameters of `forward` that request training labels


class ContractError(ValueError):
    """A model's signature or result is one that the harness cannot use."""


@dataclass(frozen=True)
class Shape:
    """The sizes that a network is built for.

    Args:
        nodes: The node count of the training graph.
        features: The column count of the dataset's features.
        classes: The column count of the logits.
        directed: Whether the graph is directed.
        widths: The column count of each `Rows` and `Gather` input, by input name.
        edge_types: The number of edge types, which is 1 if the dataset has none.
        full_graph_nodes: In an inductive task, the node count of the full graph. Otherwise None.
        multilabel: Whether a node can have several classes.
    """

    nodes: int
    features: int
    classes: int
    directed: bool
    widths: Mapping[str, int]
    edge_types: int = 1
    full_graph_nodes: int | None = None
    multilabel: bool = False


class Model(nn.Module):
    """Base class of node classifiers.

    `precompute` returns named inputs. `forward` receives one batch of every input as keyword
    arguments, and returns logits of shape (batch nodes, classes), or a tuple of the logits and
    scalar losses to add. If `forward` has the parameter `y` or `train_mask`, it also receives the
    training labels that are not in the current loss. An optional method `loss(logits, labels)`
    replaces the cross-entropy.

    Args:
        config: An instance of the model's `Config`.
        shape: The sizes of the dataset and of the precomputed inputs.

    Attributes:
        Config: The settings class. Unless the subclass defines it, it is the annotation of the
            `config` parameter of `__init__`.
        label: The display name in tables. A subclass does not inherit it.
        family: The model family, for listings.
        complexity: Asymptotic costs, with the keys "precompute", "train", "infer" and "memory".
        unsupported: The reason why the model cannot run, by condition: "minibatch", "full",
            "directed", "inductive" or "multilabel".
        search: The search space of `tune`, by setting: a list of choices, or a (low, high)
            range on a logarithmic scale. For a user's model, it extends the default space.
        stage_epochs: For training in stages, the maximum epoch count of each stage but the last.
            `epochs` limits the total. The best validation epoch of any stage is kept.
    """

    Config: ClassVar[type[Any]] = Config
    label: ClassVar[str] = ""
    family: ClassVar[str] = ""
    complexity: ClassVar[dict[str, str]] = {}
    unsupported: ClassVar[dict[str, str]] = {}
    search: ClassVar[dict[str, list | tuple]] = {}
    stage_epochs: tuple[int, ...] = ()

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if "label" not in vars(cls):
            cls.label = ""  # an inherited label would give two models one name
        if "Config" not in vars(cls) and "__init__" in vars(cls):
            annotation = get_type_hints(cls.__init__).get("config")
            if isinstance(annotation, type) and issubclass(annotation, BaseConfig):
                cls.Config = annotation

    def __init__(self, config: Any, shape: Shape) -> None:
        super().__init__()

    @staticmethod
    def precompute(graph: Graph, config: Any) -> Mapping[str, Input]:
        """Compute the inputs of `forward`, before the network is built.

        Args:
            graph: The edges and features. In an inductive task, the method is called once for
                the graph of each split.
            config: An instance of the model's `Config`.

        Returns:
            A `Rows`, `Gather` or `Edges` for each parameter name of `forward`. The default is
            the features, as `x`.
        """
        return {"x": graph.feature_rows()}

    def parameter_groups(self) -> list[dict[str, Any]]:
        """Group the parameters for the optimizer.

        Returns:
            Parameter groups in the format of `torch.optim`. A group without `lr` or
            `weight_decay` uses the config's value. The default is one group of all parameters.
        """
        return [{"params": list(self.parameters())}]

    def get_lr_factor(self, step: int) -> float:
        """Define a learning-rate schedule.

        Args:
            step: The number of the next optimizer step, counted from 1.

        Returns:
            A positive factor of every learning rate. The default is 1.
        """
        return 1.0

    def start_stage(self, stage: int) -> None:
        """Switch to a later training stage. The stage must be part of `state_dict`.

        A stage ends at its limit in `stage_epochs`, or where early stopping would end training.
        The harness then restores the best weights and their optimizer state, and calls this method.

        Args:
            stage: The index of the new stage, counted from 0.
        """
