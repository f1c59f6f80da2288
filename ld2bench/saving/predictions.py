"""The table of predictions, with the node ids and class names of the source data."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO

import numpy as np
import pyarrow as pa
import torch
from pyarrow import csv

from ld2bench.data.dataset import Dataset, Split
from ld2bench.data.splits import SPLIT_NAMES
from ld2bench.training.scoring import Scorer
from ld2bench.utils.escaping import escape_spreadsheet
from ld2bench.utils.files import write_atomically

_LABEL_SEPARATOR = "|"
_GROUP_NAMES = (*SPLIT_NAMES, "new")


@dataclass(frozen=True, eq=False)
class Predictions:
    """The `logits` of all nodes of `dataset`, of shape (nodes, classes).

    `split` is that of the trial, and `new_nodes` are the nodes that its graph did not have.
    """

    dataset: Dataset
    split: Split
    logits: np.ndarray
    scorer: Scorer
    new_nodes: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64))

    def write_file(self, path: Path) -> None:
        with write_atomically(path) as temporary_path, temporary_path.open("wb") as file:
            self.write_csv(file)

    def write_csv(self, file: BinaryIO) -> None:
        csv.write_csv(self.build_table(escape_spreadsheet), file)

    def build_table(self, format_text: Callable[[str], str] = str) -> pa.Table:
        """Return one row for each node. `format_text` is applied to the ids and class names."""

        def build_text_column(values: list[str]) -> pa.Array:
            return pa.array(list(map(format_text, values)), pa.string())

        dataset, logits = self.dataset, torch.from_numpy(self.logits)
        class_names, node_ids = dataset.manifest.class_names, dataset.read_node_ids()
        if dataset.info.task == "multilabel":
            probabilities = logits.sigmoid().numpy()
            labels = build_text_column(_join_class_names(dataset.labels, class_names))
            predicted = build_text_column(_join_class_names(self.logits > 0, class_names))
        else:
            probabilities = logits.softmax(1).numpy()
            names = build_text_column(class_names)
            labels = names.take(pa.array(dataset.labels, mask=~dataset.labeled_mask))
            predicted = names.take(self.scorer.predict_classes(self.logits))
        columns = {
            "node": build_text_column(node_ids.tolist()) if node_ids.dtype.hasobject else node_ids,
            "split": _build_split_column([*self.split, self.new_nodes], len(node_ids)),
            "label": labels,
            "predicted": predicted,
        }
        for class_index, class_name in enumerate(class_names):
            columns[f"p_{class_name}"] = probabilities[:, class_index]
        return pa.table(columns)


def _join_class_names(indicators: np.ndarray, class_names: list[str]) -> list[str]:
    """Join the names of the nonzero classes in each row of `indicators`, as in `a|b`."""
    return [
        _LABEL_SEPARATOR.join(class_names[index] for index in np.flatnonzero(row))
        for row in indicators
    ]


def _build_split_column(node_groups: list[np.ndarray], node_count: int) -> pa.Array:
    """Return the name in `_GROUP_NAMES` of each node, or null for a node that is in no group."""
    split_assignment = np.full(node_count, len(_GROUP_NAMES))
    for split_index, nodes in enumerate(node_groups):
        split_assignment[nodes] = split_index
    return pa.array([*_GROUP_NAMES, None]).take(split_assignment)
