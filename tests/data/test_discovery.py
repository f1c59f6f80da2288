"""The files that a directory provides without a description."""

from pathlib import Path

import pytest

from ld2bench.data.catalog import load_description
from ld2bench.data.loading import load
from ld2bench.errors import InputError


@pytest.mark.parametrize(
    ("expected_files", "unused_names"),
    [
        ({"edges": "edges.csv", "nodes": "nodes.csv"}, ["edges.txt", "labels.csv", "x_edges.csv"]),
        ({"edges": "Ring-Edges.TSV.gz", "nodes": "vertices.dat"}, ["other.txt"]),
        ({"edges": "email.txt", "labels": "email-department-labels.txt"}, []),
        ({"edges": "a_edges.csv", "labels": "a_target.csv", "features": "a_features.json"}, []),
        ({"edges": "ring.mtx", "labels": "node_labels.csv"}, ["ring.graphml"]),
        ({"graph": "ring.graphml"}, ["scores.csv"]),
    ],
)
def test_discovery_assigns_file_roles(write_files, expected_files, unused_names):
    file_names = [*expected_files.values(), *unused_names, "README.txt", "~$nodes.xlsx", "make.py"]
    description = load_description(write_files(dict.fromkeys(file_names, "")))
    actual_files = {
        file_role: Path(file.path).name for file_role, file in description.files.items()
    }
    assert (actual_files, description.unused_files) == (expected_files, unused_names)


@pytest.mark.parametrize(
    ("file_names", "message"),
    [
        (["edges.csv", "edges.tsv", "nodes.csv"], "both edges.csv and edges.tsv"),
        (["a.txt", "b.txt", "nodes.csv"], "both a.txt and b.txt"),
        (["a.gml", "b.npz"], "both a.gml and b.npz"),
        (["nodes.csv"], "no edges.csv"),
        (["ring.mtx"], "no nodes.csv or labels.csv"),
    ],
)
def test_discovery_rejects_ambiguous_or_incomplete_directory(write_files, file_names, message):
    with pytest.raises(InputError, match=message):
        load_description(write_files(dict.fromkeys(file_names, "")))


def test_file_added_after_first_load_is_logged_as_unused(path_graph_directory, caplog):
    digest = load(path_graph_directory).info.digest
    (path_graph_directory / "dataset.json").write_text('{"title": "shop"}')
    assert load(path_graph_directory).info.digest == digest
    assert "Unused files: dataset.json" in caplog.text
