"""Access to the tables of a report."""

import io

import pandas as pd

from ld2bench.reporting.contents import build_document
from ld2bench.reporting.options import ReportOptions, resolve_options
from ld2bench.reporting.writers.csv import render_csv


def build_tables(records, prefix, **options):
    """Return the report's tables whose name starts with `prefix`, under ReportOptions."""
    report_options = resolve_options(ReportOptions(**options), records)
    chapters = build_document(records, [], plots=False, options=report_options).chapters
    return [
        table for chapter in chapters for table in chapter.tables if table.name.startswith(prefix)
    ]


def build_table(records, prefix, **options):
    [table] = build_tables(records, prefix, **options)
    return table


def get_texts(table, key_count=1):
    """Return the cell texts by row key and column name. The key is `key_count` leading cells."""
    names = [column.full_name for column in table.columns[key_count:]]
    texts = {}
    for row in table.rows:
        key = row[0].text if key_count == 1 else tuple(cell.text for cell in row[:key_count])
        texts[key] = dict(zip(names, (cell.plain_text for cell in row[key_count:]), strict=True))
    return texts


def read_values(table, key_count=1):
    """Return the table's CSV as a data frame, indexed by `key_count` leading columns."""
    return pd.read_csv(io.StringIO(render_csv(table)), index_col=list(range(key_count)))


def join_notes(table):
    return " ".join(table.notes)
