"""The GraphSAINT layout (yelp): adj_full.npz, feats.npy, class_map.json and role.json."""

import json
from pathlib import Path

import numpy as np
from scipy import sparse

from ld2bench.data.description import DatasetDescription
from ld2bench.data.raw import RawGraph, build_raw_graph
from ld2bench.data.splits import assign_splits_from_indices


def read(paths: dict[str, Path], description: DatasetDescription) -> RawGraph:
    adjacency = sparse.load_npz(paths["adjacency"])
    node_count = adjacency.shape[0]
    class_map = json.loads(paths["labels"].read_bytes())
    values = np.array(list(class_map.values()))
    labels = np.full((node_count, *values.shape[1:]), -1, np.result_type(values, np.int8))
    labels[np.array(list(class_map), np.uint32)] = values
    features = np.load(paths["features"], mmap_mode="r") if "features" in paths else None
    raw = build_raw_graph(adjacency, features, labels)
    if "splits" in paths:
        indices = json.loads(paths["splits"].read_bytes())
        split = [indices["tr"], indices["va"], indices["te"]]
        raw.split_assignments = assign_splits_from_indices([split], node_count)
    return raw
