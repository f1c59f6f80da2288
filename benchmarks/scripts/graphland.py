"""Time the preparation of generated files in GraphLand's layout.

Usage: python benchmarks/scripts/graphland.py [--nodes 1000000] [--columns 100]
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import yaml
from pyarrow import csv

_FILE_NAMES = {
    "info": "info.yaml",
    "edges": "edgelist.csv",
    "features": "features.csv",
    "labels": "targets.csv",
    **{name: f"split_masks_{name}.csv" for name in ("RL", "RH", "TH")},
}
_SPLIT_BOUNDS = {"RL": (0.1, 0.2), "RH": (0.5, 0.75), "TH": (0.5, 0.75)}


def write_graphland_files(
    directory: Path, node_count: int, column_count: int = 10, class_count: int = 2
) -> Path:
    """Write a generated dataset with missing values and late categories. Return its description.

    Of every ten columns, six are numbers, two are fractions and two are categorical.
    """
    rng = np.random.default_rng(0)
    time = rng.permutation(node_count) / node_count
    generators = {
        "amount": lambda: rng.lognormal(0, 2, node_count).round(2),
        "count": lambda: rng.poisson(6, node_count).clip(rng.integers(5), 9).astype(float),
        "fraction": lambda: rng.random(node_count).round(3),
        "flag": lambda: rng.integers(2, size=node_count),
        "category": lambda: rng.integers(4 + (8 * time).astype(int)),
    }
    column_types = ["category", "flag", *2 * ["fraction"], *3 * ["amount", "count"]]
    features = {}
    for index in range(column_count):
        column_type = column_types[index % len(column_types)]
        values = generators[column_type]()
        if values.dtype.kind == "f":
            values = np.where(rng.random(node_count) < 0.1, np.nan, values).astype(np.float32)
        features[f"{column_type}_{index}"] = values

    def list_names(*prefixes: str) -> list[str]:
        return [name for name in features if name.startswith(prefixes)]

    info = {
        "task": "binary_classification" if class_count == 2 else "multiclass_classification",
        "target_name": "outcome",
        "numerical_features_names": list_names("amount", "count", "fraction"),
        "fraction_features_names": list_names("fraction"),
        "categorical_features_names": list_names("flag", "category"),
    }
    directory.mkdir(parents=True, exist_ok=True)
    (directory / _FILE_NAMES["info"]).write_text(yaml.safe_dump(info))
    columns = {name: pa.array(values, from_pandas=True) for name, values in features.items()}
    index_column = {"node_id": np.arange(node_count)}
    csv.write_csv(pa.table(index_column | columns), directory / _FILE_NAMES["features"])
    endpoints = {
        name: rng.integers(node_count, size=4 * node_count) for name in ("source", "target")
    }
    csv.write_csv(pa.table(endpoints), directory / _FILE_NAMES["edges"])
    labels = rng.integers(class_count, size=node_count)
    tables = {"labels": {"outcome": np.where(rng.random(node_count) < 0.2, np.nan, labels)}}
    for name, bounds in _SPLIT_BOUNDS.items():
        codes = np.searchsorted(bounds, time if name == "TH" else rng.random(node_count))
        tables[name] = {"train": codes == 0, "val": codes == 1, "test": codes == 2}
    for file_role, table in tables.items():
        pd.DataFrame(index_column | table).to_csv(directory / _FILE_NAMES[file_role], index=False)
    files = "".join(f'{file_role} = "{name}"\n' for file_role, name in _FILE_NAMES.items())
    path = directory / "generated.toml"
    path.write_text(
        f'reader = "graphland"\nstandardize = false\ncolumns.split = "RL"\n[files]\n{files}'
    )
    return path


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=1_000_000)
    parser.add_argument("--columns", type=int, default=100)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        path = write_graphland_files(Path(directory), arguments.nodes, arguments.columns)
        # A new process, whose peak memory excludes the generation of the files.
        command = [sys.executable, str(Path(__file__).with_name("loading.py")), "--load", str(path)]
        subprocess.run(command, env=os.environ | {"LD2BENCH_CACHE": directory}, check=True)


if __name__ == "__main__":
    main()
