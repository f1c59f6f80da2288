"""Fixtures for the tests of the `tables` reader."""

import csv
import io
from itertools import count

import pytest

from ld2bench.data.loading import load


@pytest.fixture
def edges_csv():
    return "source,target\na,b\nb,c\nc,d\nd,e\ne,f\n"


@pytest.fixture
def nodes_csv():
    return """id,label,score,city,active,joined
a,ham,1.5,Köln,true,2024-01-31
b,spam,1234.25,Oslo,false,2024-02-01
c,ham,-3,Köln,true,2024-02-02
d,,,Oslo,false,2024-02-03
e,spam,7,Köln,true,2024-02-04
f,ham,8,,true,2024-02-05
"""


@pytest.fixture
def load_tables(write_files, nodes_csv, edges_csv):
    """Return a function that writes the tables to a new directory named graph, and loads them."""
    call_indices = count()

    def load_tables(nodes=nodes_csv, edges=edges_csv, toml=None):
        files = {"nodes.csv": nodes, "edges.csv": edges, "graph.toml": toml or ""}
        directory = write_files(files, f"call-{next(call_indices)}/graph")
        return load(directory / "graph.toml" if toml else directory)

    return load_tables


@pytest.fixture
def load_column(load_tables):
    """Return a function that loads six nodes with `labels` and one more column of `values`."""

    def load_column(values, name="x", labels="001101", toml=None):
        buffer = io.StringIO()
        rows = zip("abcdef", labels, values, strict=True)
        csv.writer(buffer).writerows([("id", "label", name), *rows])
        return load_tables(buffer.getvalue(), toml=toml)

    return load_column
