"""Tables as CSV."""

import csv
import io

from ld2bench.reporting.document import MISSING_TEXT, Cell, Table
from ld2bench.utils.escaping import escape_spreadsheet, replace_control_characters


def render_csv(table: Table) -> str:
    """Render `table` with unrounded numbers.

    A composite column, such as "mean ± SD", is written as text, then as one column per component.
    """
    columns: list[list[str]] = []
    for index, column in enumerate(table.columns):
        cells = [row[index] for row in table.rows]
        columns.append([column.full_name, *map(_format_cell, cells)])
        components = (name for cell in cells for name in cell.raw_values if name != "value")
        for name in dict.fromkeys(components):
            texts = [_format_raw_value(cell, name) for cell in cells]
            columns.append([f"{column.full_name} {name}", *texts])
    output = io.StringIO()
    csv.writer(output, lineterminator="\n").writerows(
        [escape_spreadsheet(replace_control_characters(text)) for text in line]
        for line in zip(*columns, strict=True)
    )
    return output.getvalue()


def _format_cell(cell: Cell) -> str:
    if number := _format_raw_value(cell, "value"):
        return number
    return "" if cell.text == MISSING_TEXT else cell.plain_text


def _format_raw_value(cell: Cell, name: str) -> str:
    # Digits beyond the twelfth vary with the math library.
    value = cell.raw_values.get(name)
    return "" if value is None else f"{value:.12g}"
