"""Time the preparation of a large edge CSV, and the opening of the prepared dataset.

Usage: python benchmarks/scripts/loading.py [--rows 20000000] [--text-ids]

The exit status is 1 if a target is missed.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

MAX_TARGET_ROW_COUNT = 20_000_000  # TARGETS apply up to this size, with integer ids
TARGETS = {"prepare_s": 20, "prepare_gib": 3, "open_s": 0.5}


def write_graph(directory: Path, edge_count: int, text_ids: bool) -> None:
    """Write CSV files with 20 edges per node, sparse 12-digit ids, 5 classes and 8 features."""
    # Deferred, so that measure_load times these imports itself.
    import numpy as np  # noqa: PLC0415
    import pyarrow as pa  # noqa: PLC0415
    from pyarrow import compute, csv  # noqa: PLC0415

    rng = np.random.default_rng(0)
    node_count = edge_count // 20
    ids = pa.array(10**11 + rng.permutation(node_count) * 7919)
    if text_ids:
        ids = compute.binary_join_element_wise("user", ids.cast(pa.string()), "-")
    features = {f"x{index}": rng.standard_normal(node_count, np.float32) for index in range(8)}
    labels = rng.integers(5, size=node_count)
    csv.write_csv(pa.table({"id": ids, "label": labels, **features}), directory / "nodes.csv")
    endpoints = {
        column: ids.take(rng.integers(node_count, size=edge_count))
        for column in ("source", "target")
    }
    csv.write_csv(pa.table(endpoints), directory / "edges.csv")


def measure_load(directory: str) -> dict[str, float]:
    """Time the import and one call of `load`. Call this in a new process."""
    start_time = time.perf_counter()
    from ld2bench.data.loading import load  # noqa: PLC0415  # the import is part of the timing

    import_end_time = time.perf_counter()
    load(directory)
    end_time = time.perf_counter()
    peak_kib_match = re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
    assert peak_kib_match
    return {
        "total_s": end_time - start_time,
        "load_s": end_time - import_end_time,
        "peak_gib": int(peak_kib_match[1]) / 2**20,
    }


def measure_load_in_subprocess(directory: Path) -> dict[str, float]:
    command = [sys.executable, __file__, "--load", str(directory)]
    environment = os.environ | {"LD2BENCH_CACHE": str(directory / "cache")}
    return json.loads(subprocess.check_output(command, env=environment))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=MAX_TARGET_ROW_COUNT)
    parser.add_argument("--text-ids", action="store_true")
    parser.add_argument("--load", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.load:
        print(json.dumps(measure_load(arguments.load)))
        return 0

    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory)
        write_graph(directory, arguments.rows, arguments.text_ids)
        cold_cache = measure_load_in_subprocess(directory)
        warm_cache = measure_load_in_subprocess(directory)
    values = {
        "prepare_s": cold_cache["total_s"],
        "prepare_gib": cold_cache["peak_gib"],
        "open_s": warm_cache["total_s"],
        "open_after_imports_s": warm_cache["load_s"],
    }
    targets = TARGETS if arguments.rows <= MAX_TARGET_ROW_COUNT and not arguments.text_ids else {}
    for name, value in values.items():
        print(f"{name:21}{value:8.3f}", f"  target {targets[name]}" if name in targets else "")
    return 1 if any(values[name] >= target for name, target in targets.items()) else 0


if __name__ == "__main__":
    sys.exit(main())
