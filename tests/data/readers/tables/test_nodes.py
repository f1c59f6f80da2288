"""Node ids, duplicate rows, and files without an id column."""

import pytest

from ld2bench.data.loading import load
from ld2bench.errors import InputError


@pytest.mark.parametrize("first_id", [2**53 + 1, 2**63 - 2, 10**30])
def test_large_integer_ids_remain_distinct(load_tables, get_arcs, first_id):
    ids = [first_id + offset for offset in range(4)]
    nodes = "id,label\n" + "".join(f"{node_id},{node_id % 2}\n" for node_id in ids)
    dataset = load_tables(nodes, f"u,v\n{ids[1]},{ids[2]}\n")
    assert list(map(int, dataset.read_node_ids())) == ids
    assert get_arcs(dataset) == {(1, 2), (2, 1)}


def test_ids_that_resemble_numbers_or_missing_values_are_preserved(load_tables, get_arcs):
    dataset = load_tables("id,label\n007,a\n7,b\nNA,a\nnull,b\n", "u,v\n007,NA\n")
    assert dataset.read_node_ids().tolist() == ["007", "7", "NA", "null"]
    assert get_arcs(dataset) == {(0, 2), (2, 0)}


def test_duplicate_rows_are_dropped_and_counted(load_tables, nodes_csv):
    dataset = load_tables(nodes_csv + nodes_csv.splitlines()[2])
    assert dataset.manifest.dropped.repeated_rows == 1
    assert dataset.info.digest == load_tables().info.digest


@pytest.mark.parametrize(
    ("last_row", "message"),
    [
        ("a,spam,1.5,Köln,true,2024-01-31", "row 8, column 'label'.*with row 2"),
        ("Total,3,99,,,", "row 8.*row of totals"),
    ],
)
def test_reader_rejects_conflicting_or_totals_row(load_tables, nodes_csv, last_row, message):
    with pytest.raises(InputError, match=message):
        load_tables(nodes_csv + last_row)


@pytest.mark.parametrize(
    ("old_name", "new_name", "message"),
    [
        ("label", "lable", "Unknown column 'label'. Did you mean lable"),
        ("city", "Label", "two columns named 'Label'"),
    ],
)
def test_reader_requires_exactly_one_label_column(
    load_tables, nodes_csv, old_name, new_name, message
):
    with pytest.raises(InputError, match=message):
        load_tables(nodes_csv.replace(old_name, new_name))


@pytest.fixture
def load_by_row(write_files):
    def load_by_row(format_toml=""):
        files = {
            "e.csv": "0,1\n",
            "x.csv": "1,2\n3,4\n5,6\n7,8\n\n",
            "y.csv": "0\n\n1\n0\n",
            "graph.toml": '[files]\nedges = "e.csv"\nfeatures = "x.csv"\nlabels = "y.csv"\n'
            + format_toml,
        }
        return load(write_files(files) / "graph.toml")

    return load_by_row


def test_row_aligned_files_keep_an_empty_row_as_a_node(load_by_row):
    dataset = load_by_row("[format]\nheader = false")
    assert dataset.labels.tolist() == [0, -1, 1, 0]
    assert dataset.features[:, 1].tolist() == [2, 4, 6, 8]


def test_row_aligned_files_require_header_setting_if_first_row_is_numeric(load_by_row):
    with pytest.raises(InputError, match="Set `header`"):
        load_by_row()
