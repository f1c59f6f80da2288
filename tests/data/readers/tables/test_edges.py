"""Layouts, header detection and the choice of endpoints in the edge table."""

import numpy as np
import pandas as pd
import pytest

from ld2bench.data.loading import load
from ld2bench.errors import InputError

NODE_COUNT = 12
NODES_CSV = "id,label\n" + "".join(f"{node},{node % 2}\n" for node in range(NODE_COUNT))
ARCS = [(node, (5 * node + step) % NODE_COUNT) for step in (3, 1) for node in range(NODE_COUNT)]
EDGE_FRAME = pd.DataFrame(ARCS)
ADJACENCY = pd.DataFrame(np.zeros((NODE_COUNT, NODE_COUNT), int))
for arc in ARCS:
    ADJACENCY.iloc[arc] = 1


def format_arcs(template, header=""):
    """Return one line for each arc, with the fields `source`, `target`, `layer` and `row`."""
    return header + "".join(
        template.format(source=source, target=target, layer=row % 3, row=row) + "\n"
        for row, (source, target) in enumerate(ARCS)
    )


@pytest.mark.parametrize(
    "edges",
    [
        "1,2\n0,1\n",
        "0,1\n1,2\n0,1\n",
        ",0,1\n0,0,1\n1,1,2\n",
        "u,v\n0.0,1\n1.0,2\n",
        "# Directed graph\n0 1\n1 2\n",
        "w,dst,src\n5,1,0\n5,2,1\n",
    ],
)
def test_common_edge_list_formats_give_the_same_arcs(load_tables, get_arcs, edges):
    dataset = load_tables("id,label\n0,a\n1,b\n2,a\n", edges, "directed = true")
    assert get_arcs(dataset) == {(0, 1), (1, 2)}


def test_edge_between_ids_named_from_and_to_is_not_a_header(load_tables):
    nodes = "id,label\nfrom,a\nto,b\nup,a\n"
    assert load_tables(nodes, "first,second\nup,to\nfrom,to\n").info.edges == 2


def test_duplicate_edges_and_self_loops_are_dropped_and_counted(load_tables, edges_csv):
    dataset = load_tables(edges=edges_csv + "a,b\nb,a\nc,c\n")
    dropped = dataset.manifest.dropped
    assert (dropped.repeated_edges, dropped.self_loops) == (2, 1)
    assert dataset.info.digest == load_tables().info.digest


def test_unused_edge_column_is_logged(load_tables, caplog):
    load_tables(edges="source,target,comment\na,b,old\n")
    assert "'comment'" in caplog.text


def test_unknown_endpoint_error_counts_blank_rows(load_tables, edges_csv):
    with pytest.raises(InputError, match=r"edges.csv, row 9, column 'target': 'z' is not a node"):
        load_tables(edges=edges_csv + "\n \nf,z\n")


def test_unknown_endpoint_error_names_the_source_first(load_tables):
    with pytest.raises(InputError, match=r"edges.csv, row 2, column 'source': 'y'"):
        load_tables(edges="source,target\ny,z\na,b\n")


LAYOUTS = {
    "layer first": format_arcs("{layer},{source},{target}", "layer,source_id,target_id\n"),
    "target first": format_arcs("{target},{source}", "ToNodeId,FromNodeId\n"),
    "numbered names": format_arcs("{layer},{source},{target}", "day,node_1,node_2\n"),
    "names beside ids": format_arcs("n,{source},n,{target}", "source,source_id,target,target_id\n"),
    "unknown names": format_arcs("x,{source},{target},{layer}", "memo,payer,payee,count\n"),
    "row numbers": format_arcs("{row},{source},{target}", "#,source,target\n"),
    "SNAP": format_arcs("{source}\t{target}", "# Nodes: 12 Edges: 24\n# FromNodeId\tToNodeId\n"),
    "KONECT": format_arcs("{source} {target} 1", "% asym positive\n% 24 12 12\n"),
    "commented header": format_arcs("{layer} {source} {target}", "# layer source target\n"),
    "comment below": format_arcs("{source} {target}") + "# end of file\n",
    "aligned": format_arcs("{source:4} {target:4}"),
    "late padding": format_arcs("{source} {target}") * 5 + format_arcs("{source:4} {target:4}"),
    "left-aligned": format_arcs("{source:<8}{target:<8}", "source  target\n"),
    "repeated tabs": format_arcs("{source}\t\t{target}"),
    "empty first column": format_arcs(",{source},{target}"),
    "savetxt": format_arcs("{source:.18e} {target:.18e}"),
    "exponents": format_arcs("{source:.1E},{target:.1E}", "u,v\n"),
    "pandas index": EDGE_FRAME.to_csv(),
    "two rows": EDGE_FRAME.T.to_csv(header=False, index=False),
    "two rows of pandas": EDGE_FRAME.T.to_csv(),
    "two named rows": EDGE_FRAME.set_axis(["target", "source"], axis=1)
    .assign(source=EDGE_FRAME[0], target=EDGE_FRAME[1])
    .T.to_csv(header=False),
    "matrix": ADJACENCY.to_csv(header=False, index=False),
    "matrix with header": ADJACENCY.to_csv(index=False),
    "permuted matrix": ADJACENCY.iloc[::-1, np.roll(range(NODE_COUNT), 5)].to_csv(),
    "matrix with named index": ADJACENCY.iloc[::-1].to_csv(index_label="id"),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_edge_layout_gives_all_arcs(load_tables, get_arcs, layout):
    assert get_arcs(load_tables(NODES_CSV, LAYOUTS[layout], "directed = true")) == set(ARCS)


@pytest.mark.parametrize(
    ("edges", "message"),
    [
        (EDGE_FRAME[:12].to_csv(index=False), "default header of pandas.*format.header"),
        (format_arcs("{layer},{source},{target}", "day,payer,payee\n"), "'day', 'payer', 'payee'"),
        (EDGE_FRAME[:12].to_csv(header=False), "row number or the source"),
        (ADJACENCY.iloc[1:, 1:].to_csv(header=False, index=False), "adjacency matrix"),
        (format_arcs("{source},{target},{layer},{layer},{layer}"), "adjacency list"),
    ],
)
def test_ambiguous_edge_layout_is_rejected(load_tables, edges, message):
    with pytest.raises(InputError, match=message):
        load_tables(NODES_CSV, edges)


@pytest.mark.parametrize(("header", "extra_arcs"), [("true", set()), ("false", {(0, 1)})])
def test_header_key_resolves_default_pandas_header(write_files, get_arcs, header, extra_arcs):
    files = {
        "nodes.parquet": pd.DataFrame({"id": range(4), "label": [0, 1] * 2}).to_parquet(),
        "edges.csv": "0,1\n1,2\n2,3\n",
        "graph.toml": f"directed = true\nformat.header = {header}",
    }
    assert get_arcs(load(write_files(files) / "graph.toml")) == {(1, 2), (2, 3)} | extra_arcs


def test_first_edge_between_numbered_ids_is_not_a_header(load_tables):
    nodes = "id,label\nuser1,a\nuser2,b\nuser3,a\n"
    assert load_tables(nodes, "user1,user2\nuser2,user3\n").info.edges == 2


def test_adjacency_matrix_without_ids_is_rejected_for_text_ids(load_tables):
    with pytest.raises(InputError, match="consecutive integers"):
        load_tables(edges="0,1,0,0,0,1\n" * 6)
