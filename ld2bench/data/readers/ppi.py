"""ppi.zip: separate training, validation and test graphs, read as their disjoint union."""

import json
from pathlib import Path
from zipfile import ZipFile

import numpy as np

from ld2bench.data.description import DatasetDescription
from ld2bench.data.raw import RawGraph
from ld2bench.data.readers.archives import open_member
from ld2bench.data.splits import TEST, TRAIN, VAL

_SPLIT_CODES = {"train": TRAIN, "valid": VAL, "test": TEST}


def read(paths: dict[str, Path], description: DatasetDescription) -> RawGraph:
    edges, features, labels, split_codes = [], [], [], []
    offset = 0
    with ZipFile(paths["archive"]) as archive:
        for split_name, split_code in _SPLIT_CODES.items():
            links = json.load(open_member(archive, f"{split_name}_graph.json"))["links"]
            edges.append(offset + np.array([(link["source"], link["target"]) for link in links]))
            features.append(np.load(open_member(archive, f"{split_name}_feats.npy")))
            labels.append(np.load(open_member(archive, f"{split_name}_labels.npy")))
            node_count = len(labels[-1])
            split_codes.append(np.full(node_count, split_code, np.int8))
            offset += node_count
    sources, targets = np.vstack(edges).T
    split_assignment = np.concatenate(split_codes)[None]
    return RawGraph(sources, targets, np.vstack(labels), np.vstack(features), split_assignment)
