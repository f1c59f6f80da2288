"""A small generated table dataset, and trials that save their model in this process."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from helpers.trials import make_trial_request

import ld2bench
from ld2bench.ipc.requests import ResourceLimits
from ld2bench.trial.execute import run_trial


class Tables(NamedTuple):
    edges: pd.DataFrame
    nodes: pd.DataFrame

    def load(self, **options):
        return ld2bench.load(self.edges, nodes=self.nodes, **options)

    def predict(self, directory, **options):
        frame = ld2bench.predict(directory, self.edges, nodes=self.nodes, device="cpu", **options)
        return frame.set_index("node")

    def shuffle(self):
        """Return the tables without labels, and with their rows and node columns reordered."""
        nodes = self.nodes.drop(columns="label").sample(frac=1, random_state=1)
        return Tables(self.edges.sample(frac=1, random_state=2), nodes[nodes.columns[::-1]])

    def grow(self, neighbors=()):
        """Add two nodes whose ids sort before and among the others. One links to `neighbors`."""
        new_nodes = {
            "id": ["a new", "n010 new"],
            "amount": [np.nan, 90.0],
            "city": ["Lima", "Oslo"],
        }
        nodes = pd.concat([self.nodes, pd.DataFrame(new_nodes).assign(age=30)], ignore_index=True)
        edges = pd.DataFrame({"source": "a new", "target": list(neighbors)}, dtype="str")
        return Tables(pd.concat([self.edges, edges], ignore_index=True), nodes)

    def drop_nodes(self, ids):
        is_dropped = self.edges.source.isin(ids) | self.edges.target.isin(ids)
        return Tables(self.edges[~is_dropped], self.nodes[~self.nodes.id.isin(ids)])


class SavedTrial(NamedTuple):
    directory: Path
    predictions: pd.DataFrame
    measures: object


def generate_tables(node_count=90):
    """Return a two-class graph with numeric and categorical columns, and some unlabeled nodes."""
    rng = np.random.default_rng(0)
    ids = np.array([f"n{index:03}" for index in range(node_count)])
    is_fraud = np.arange(node_count) % 3 == 0
    nodes = pd.DataFrame(
        {
            "id": ids,
            "label": np.where(is_fraud, "fraud", "honest"),
            "amount": (rng.normal(size=node_count) + is_fraud).round(2) * 10,
            "age": rng.integers(18, 80, node_count),
            "city": rng.choice(["Oslo", "Rome", "Kyiv"], node_count),
        }
    )
    nodes.loc[::11, "label"] = None
    nodes.loc[::7, "amount"] = np.nan
    sources, targets = ids[rng.integers(node_count, size=(2, 4 * node_count))]
    return Tables(pd.DataFrame({"source": sources, "target": targets}), nodes)


def train_and_save(dataset, model, directory, device="cpu", **options):
    """Run one trial with --save-models and --save-predictions."""
    request = make_trial_request(dataset, model, **options)
    updates = {
        "saved_model": directory / "model",
        "predictions": directory / "predictions.csv",
        "limits": ResourceLimits.model_construct(device=str(device)),
    }
    response = run_trial(request.model_copy(update=updates))
    predictions = read_predictions(updates["predictions"])
    return SavedTrial(updates["saved_model"], predictions, response.measures)


def read_predictions(path):
    return pd.read_csv(path, index_col="node", dtype={"label": "str", "predicted": "str"})


def get_probabilities(frame):
    return frame.filter(regex="^p_")


def assert_equal_probabilities(actual, expected, tolerance=1e-5):
    """Compare the rows of `actual` that `expected` has."""
    expected = get_probabilities(expected)
    actual = actual.loc[expected.index, expected.columns]
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance)
