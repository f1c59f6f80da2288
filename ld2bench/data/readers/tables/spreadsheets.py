"""Worksheets as rows of text. The path `book.xlsx/NAME` denotes the worksheet NAME."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path
from typing import Any

from python_calamine import CalamineError, CalamineWorkbook, CellError

from ld2bench.data.discovery import WORKBOOK_SUFFIXES, find_file_role
from ld2bench.errors import InputError


def select_worksheets(paths: dict[str, Path]) -> tuple[dict[str, Path], list[str]]:
    """Replace each workbook in `paths` with a worksheet. Return notes on the unused worksheets.

    A file role takes the worksheet that is named after it or, if no other role shares the
    workbook, the largest.
    """
    sheet_paths, notes = dict(paths), []
    for path in dict.fromkeys(paths.values()):
        if path.suffix.lower() not in WORKBOOK_SUFFIXES:
            continue
        with _open_workbook(path) as workbook:
            sheets = (
                workbook.get_sheet_by_name(name, load_merged_cells=False)
                for name in workbook.sheet_names
            )
            cell_counts = {sheet.name: sheet.height * sheet.width for sheet in sheets if sheet.end}
        names = list(cell_counts)
        file_roles = [file_role for file_role in paths if paths[file_role] == path]
        for file_role in file_roles:
            matches = [name for name in names if find_file_role(name) == file_role]
            if not matches and len(file_roles) == 1:
                matches = sorted(names, key=lambda name: -cell_counts[name])[:1]
            if len(matches) != 1:
                raise InputError(
                    f"{path} must have one worksheet named {file_role!r} that is not empty; "
                    f"got {', '.join(map(repr, names)) or 'none'}."
                )
            sheet_paths[file_role] = path / matches[0]
        if unused_names := [name for name in names if path / name not in sheet_paths.values()]:
            notes.append(f"Unused worksheets in {path.name}: {', '.join(map(repr, unused_names))}.")
    return sheet_paths, notes


def read_worksheet(path: Path) -> list[list[str]]:
    """Return the cells of the worksheet `path`, from its first row."""
    with _open_workbook(path.parent) as workbook:
        has_merged_cells = path.parent.suffix.lower() != ".ods"  # calamine cannot read them there
        sheet = workbook.get_sheet_by_name(path.name, load_merged_cells=has_merged_cells)
        cells = sheet.to_python(skip_empty_area=False, preserve_errors=True)
        merged_ranges = sheet.merged_cell_ranges if has_merged_cells else None
    rows = [[_format_cell(cell) for cell in row] for row in cells]
    # A cell that spans several rows is stored in the first of them only.
    for (first_row, first_column), (last_row, last_column) in merged_ranges or ():
        if first_column == last_column < len(rows[0]):
            for row in rows[first_row + 1 : last_row + 1]:
                row[first_column] = rows[first_row][first_column]
    return rows


@contextmanager
def _open_workbook(path: Path) -> Iterator[CalamineWorkbook]:
    try:
        with CalamineWorkbook.from_path(path) as workbook:
            yield workbook
    except CalamineError as error:
        raise InputError(f"Cannot read {path}: {error}") from None


def _format_cell(cell: Any) -> str:
    if isinstance(cell, CellError):
        return cell.value
    if isinstance(cell, timedelta):
        cell = cell.total_seconds()
    if isinstance(cell, float) and cell.is_integer() and abs(cell) < 2**53:
        return str(int(cell))  # a worksheet stores every number as a float
    return str(cell).strip()
