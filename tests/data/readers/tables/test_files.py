"""File formats and CSV dialects, and the TOML description of the files."""

import csv
import gzip
import io
import random

import pandas as pd
import pytest

from ld2bench.data.loading import load
from ld2bench.errors import InputError


def rewrite_csv(text, transform_cell=str, **dialect):
    buffer = io.StringIO()
    rows = (map(transform_cell, row) for row in csv.reader(io.StringIO(text)))
    csv.writer(buffer, **dialect).writerows(rows)
    return buffer.getvalue()


def reformat_dates(text, date_format):
    return rewrite_csv(
        text, lambda cell: pd.Timestamp(cell).strftime(date_format) if cell[:4] == "2024" else cell
    )


def shuffle_rows(text):
    header, *rows = text.splitlines(keepends=True)
    return header + "".join(random.Random(0).sample(rows, len(rows)))


CSV_VARIANTS = {
    "shuffled rows": shuffle_rows,
    "semicolons": lambda text: rewrite_csv(text, delimiter=";"),
    "decimal commas": lambda text: rewrite_csv(text, delimiter=";").replace(".", ","),
    "thousands commas": lambda text: text.replace("1234.25", '"1,234.25"'),
    "tabs": lambda text: rewrite_csv(text, delimiter="\t"),
    "quotes": lambda text: rewrite_csv(text, quoting=csv.QUOTE_ALL),
    "spaces": lambda text: text.replace(",", ", "),
    "spaces and quotes": lambda text: rewrite_csv(text, quoting=csv.QUOTE_ALL).replace(",", ", "),
    "CR line endings": lambda text: text.replace("\n", "\r"),
    "byte-order mark": lambda text: "\ufeff" + text,
    "title": lambda text: "My graph\n\n" + text,
    "empty rows": lambda text: text.replace("\n", "\n\n  \n,\n"),
    "trailing separator": lambda text: text.replace("\n", ",\n"),
    "uppercase header": lambda text: text[: text.index("\n")].upper() + text[text.index("\n") :],
    "saved index": lambda text: pd.read_csv(io.StringIO(text)).to_csv(),
    "combining accents": lambda text: text.replace("ö", "o\u0308", 1),
    "mixed case": lambda text: text.replace("true", "TRUE", 1).replace("Oslo", "OSLO", 1),
    "trailing periods": lambda text: text.replace("true", "true.", 1).replace("Oslo", "Oslo.", 1),
    "day first": lambda text: reformat_dates(text, "%d.%m.%Y"),
    "month first": lambda text: reformat_dates(text, "%m/%d/%Y"),
    "month name": lambda text: reformat_dates(text, "%d %b %Y"),
    "time zone": lambda text: reformat_dates(text, "%Y-%m-%dT01:00:00+01:00"),
}


@pytest.mark.parametrize("variant", CSV_VARIANTS)
def test_csv_variant_equals_plain_csv(load_tables, nodes_csv, edges_csv, variant):
    transform = CSV_VARIANTS[variant]
    dataset = load_tables(transform(nodes_csv), transform(edges_csv))
    assert dataset.info.digest == load_tables().info.digest


def test_parquet_nodes_and_tsv_edges_equal_csv(load_tables, write_files, nodes_csv, edges_csv):
    nodes = pd.read_csv(io.StringIO(nodes_csv), parse_dates=["joined"], dtype={"city": "category"})
    files = {"nodes.parquet": nodes.to_parquet(), "edges.tsv": edges_csv.replace(",", "\t")}
    assert load(write_files(files)).info.digest == load_tables().info.digest


def test_gzipped_nodes_and_parquet_edges_equal_csv(load_tables, write_files, nodes_csv, edges_csv):
    files = {
        "Nodes.CSV.gz": gzip.compress(nodes_csv.encode()),
        "edges.parquet": pd.read_csv(io.StringIO(edges_csv)).to_parquet(),
    }
    assert load(write_files(files)).info.digest == load_tables().info.digest


def test_declared_encoding_equals_utf8(load_tables, nodes_csv):
    dataset = load_tables(nodes_csv.encode("cp1252"), toml='[format]\nencoding = "cp1252"')
    assert dataset.info.digest == load_tables().info.digest


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_reader_rejects_undeclared_encoding(load_tables, nodes_csv, encoding):
    with pytest.raises(InputError, match="not utf-8 text"):
        load_tables(nodes_csv.encode(encoding))


def test_reader_rejects_ragged_row(load_tables, edges_csv):
    with pytest.raises(InputError, match=r"edges.csv, row 7: 'a,b,c' has 3 cells"):
        load_tables(edges=edges_csv + "a,b,c\n")


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"edges": "source,target\n"}, "edges.csv has no rows"),
        ({"nodes": ""}, "nodes.csv is empty"),
        ({"nodes": "id,label,x\na,0,1,5\nb,1,2,5\n"}, "row 2.*beyond the header"),
    ],
)
def test_reader_rejects_malformed_table(load_tables, files, message):
    with pytest.raises(InputError, match=message):
        load_tables(**files)


@pytest.mark.parametrize(
    ("toml", "message"),
    [
        ("directd = true", "Did you mean directed"),
        ("directed = 3", "directed.*boolean"),
        ('[files]\nedge = "edges.csv"', "Unknown file role 'edge'"),
        ('[files]\nedges = "links.csv"', "no file .*links.csv"),
        ('[columns]\nfeatures = ["label"]', "cannot be a feature"),
    ],
)
def test_load_rejects_invalid_description(load_tables, toml, message):
    with pytest.raises(InputError, match=message):
        load_tables(toml=toml)


def test_unclosed_quote_in_tsv_loses_no_row(load_tables, caplog):
    edges = 'source\ttarget\tcomment\na\tb\tok\nb\tc\t"great\nc\td\t5" disk\nd\te\tok\n'
    assert load_tables(edges=edges).info.edges == 4
    assert "Row 3 of edges.csv has an unclosed quote" in caplog.text


@pytest.mark.parametrize("row", ['b,c,"great', '"b,c,ok'])
def test_unclosed_quote_in_csv_error_names_row(load_tables, row):
    with pytest.raises(InputError, match=r"edges.csv, row 3: a quote .* is not closed"):
        load_tables(edges=f"source,target,comment\na,b,ok\n{row}\nc,d,ok\n")


def test_rows_between_stray_quotes_need_the_quoted_key(load_tables):
    edges = 'source\ttarget\tcomment\na\tb\t"wide\nb\tc\tok\nc\td\t5"\n'
    with pytest.raises(InputError, match=r"row 2: a quoted cell encloses.*`quoted`"):
        load_tables(edges=edges)
    assert load_tables(edges=edges, toml="format.quoted = false").info.edges == 3
    assert load_tables(edges=edges, toml="format.quoted = true").info.edges == 1


@pytest.mark.parametrize(
    "text", ["two words\nmore, words", "many words\n" * 150, "x" * 200_000], ids=len
)
def test_multiline_and_long_cells_are_read(load_column, text):
    dataset = load_column([f"{text}{index}" for index in range(6)], "bio")
    assert dataset.read_node_ids().tolist() == list("abcdef")
    assert dataset.labels.tolist() == [0, 0, 1, 1, 0, 1]


def test_row_number_in_error_counts_multiline_rows_once(load_tables):
    with pytest.raises(InputError, match="row 3: 'b,c' has 2 cells"):
        load_tables(edges='source,target,"long\nname"\na,b,"x\ny"\nb,c\nc,d,z\n')
