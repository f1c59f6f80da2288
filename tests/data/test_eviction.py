"""Removal of superseded and unused cache entries."""

import os
import shutil

import numpy as np
import pytest

from ld2bench.data.loading import load


@pytest.fixture
def save_and_load(tmp_path, ring_arrays, monkeypatch):
    monkeypatch.setenv("LD2BENCH_CACHE", str(tmp_path / "cache"))

    def save_and_load(file_name, scale):
        features = ring_arrays["node_features"] * scale
        np.savez(tmp_path / file_name, **ring_arrays | {"node_features": features})
        return load(tmp_path / file_name).directory

    return save_and_load


def simulate_process_exit(tmp_path):
    shutil.rmtree(tmp_path / "cache/locks")


def test_edited_source_supersedes_its_prepared_dataset_only(save_and_load, tmp_path):
    old, unrelated = save_and_load("graph.npz", 1), save_and_load("other.npz", 1)
    simulate_process_exit(tmp_path)
    new = save_and_load("graph.npz", 2)
    assert (old.exists(), unrelated.exists(), new.exists()) == (False, True, True)


def test_dataset_of_running_process_is_kept(save_and_load):
    old = save_and_load("graph.npz", 1)
    os.utime(old, (0, 0))
    save_and_load("graph.npz", 2)
    assert old.exists()


def test_unused_dataset_expires(save_and_load, tmp_path):
    expired, reopened = save_and_load("a.npz", 1), save_and_load("b.npz", 1)
    os.utime(expired, (0, 0))
    os.utime(reopened, (0, 0))
    load(tmp_path / "b.npz")
    simulate_process_exit(tmp_path)
    save_and_load("c.npz", 1)
    assert (expired.exists(), reopened.exists()) == (False, True)
