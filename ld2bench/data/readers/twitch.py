"""twitch-gamers, with the features and the label that Lim et al. 2021 derive from its tables."""

from pathlib import Path

import numpy as np
import pandas as pd

from ld2bench.data.cache import compute_array_digest
from ld2bench.data.description import DatasetDescription
from ld2bench.data.encoding import FeatureEncoding
from ld2bench.data.raw import RawGraph
from ld2bench.data.readers.pickles import read_linkx_splits


def read(paths: dict[str, Path], description: DatasetDescription) -> RawGraph:
    nodes = pd.read_csv(paths["nodes"]).drop(columns="numeric_id")  # equal to the row index
    labels = nodes.pop("mature").to_numpy()
    for date_column in ("created_at", "updated_at"):
        nodes[date_column] = nodes[date_column].str.replace("-", "").astype(np.int64)
    nodes["language"], languages = pd.factorize(nodes["language"])
    mean, deviation = nodes.mean(), nodes.std()
    features = ((nodes - mean) / deviation).to_numpy(np.float32)
    sources, targets = pd.read_csv(paths["edges"], dtype=np.int32).to_numpy().T
    raw = RawGraph(sources, targets, labels, features, read_linkx_splits(paths, len(labels)))
    fit_digest = compute_array_digest(mean, deviation, languages)
    raw.feature_encoding = FeatureEncoding(fit_digest=fit_digest)
    return raw
