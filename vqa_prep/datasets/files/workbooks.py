"""Read the rows of an Excel or OpenDocument workbook, with each cell as text."""

import datetime
import io
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from vqa_prep.core.errors import VqaPrepError
from vqa_prep.core.streams import Source
from vqa_prep.datasets.files.delimited import SEARCH_LINES, known_names
from vqa_prep.datasets.files.sheet_xml import Cell, cell_name, check_sheets
from vqa_prep.datasets.own.columns import find_columns
from vqa_prep.datasets.record_fields import fold
from vqa_prep.datasets.rows import Flawed
from vqa_prep.datasets.settings import InputSettings

MAGIC = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")  # Source unpacks any zip that is not a document
_UNCOMPUTED = "a formula without a stored value (open the workbook, and save it again)"


@dataclass
class _Sheet:
    """A sheet's cells. All positions count from its first used row and column, which is `start`."""

    rows: list[list[Any]]
    start: Cell
    merged: list[tuple[Cell, Cell]]  # the first and last cell of each
    uncomputed: set[Cell]  # formulas without a stored value


def read_sheet(
    source: Source, settings: InputSettings
) -> tuple[list[str], Iterator[dict[str, str]]]:
    """Return the header and the records of the sheet that has the questions."""
    sheets = _sheets(source, settings.sheet)
    headers = {name: _header(sheet.rows, settings) for name, sheet in sheets.items()}
    asking = [
        name
        for name, (_, names) in headers.items()
        if find_columns(names, settings, source.location).keys() & {"question", "answer", "answers"}
    ]
    if len(asking) > 1:
        raise VqaPrepError(
            f"{source.location} has questions on the sheets {' and '.join(map(repr, asking))}. "
            "Choose one with --set input.sheet=NAME, and give each its own --split."
        )
    if not sheets:
        raise VqaPrepError(f"{source.location} is empty.")
    chosen = next(iter(asking or sheets))
    start, names = headers[chosen]
    return names, _records(sheets[chosen], start, names)


def _records(sheet: _Sheet, start: int, names: list[str]) -> Iterator[dict[str, str]]:
    """Yield the rows from `start` on. A merged cell gives its value to each of its rows."""
    from python_calamine import CellError

    rows = sheet.rows
    for row, column in sheet.uncomputed:
        if 0 <= row < len(rows) and 0 <= column < len(rows[row]):
            rows[row][column] = None
    for (top, column), (bottom, _) in sheet.merged:
        if start <= top < len(rows) and 0 <= column < len(rows[top]):
            for cells in rows[top + 1 : bottom + 1]:
                if any(cell != "" for cell in cells):
                    cells[column] = rows[top][column]
    for row, cells in enumerate(rows[start:], start):
        texts = list(map(_text, cells))
        if {CellError, type(None)}.isdisjoint(map(type, cells)):
            if any(texts) and texts != names:
                yield dict(zip(names, texts, strict=False))
            continue
        record = Flawed(zip(names, texts, strict=False))
        record.flaws = {}
        for column, (name, cell) in enumerate(zip(names, cells, strict=False)):
            if cell is None or isinstance(cell, CellError):
                place = cell_name(sheet.start[0] + row, sheet.start[1] + column)
                flaw = _UNCOMPUTED if cell is None else f"the error {cell.value}"
                record[name], record.flaws[name] = "", f"{flaw} in cell {place}"
        if any(record.values()):
            yield record


def _sheets(source: Source, wanted: str | None) -> dict[str, _Sheet]:
    """Return each sheet that has any rows, or only the one that is `wanted`."""
    from python_calamine import CalamineError, CalamineWorkbook

    with source.binary() as stream:
        content = io.BytesIO(stream.read())
        uncomputed = check_sheets(content, source.location)
        content.seek(0)
    try:
        book = CalamineWorkbook.from_filelike(content)
        names = [name for name in book.sheet_names if wanted is None or fold(name) == fold(wanted)]
        if not names:
            raise VqaPrepError(
                f"{source.location} has no sheet {wanted!r}. It has {', '.join(book.sheet_names)}."
            )
        sheets = {name: _load(book, name, uncomputed.get(name, set())) for name in names}
        return {name: sheet for name, sheet in sheets.items() if sheet.rows}
    except CalamineError as error:
        raise VqaPrepError(
            f"{source.location} cannot be read as a workbook ({error}). Save it again as .xlsx, "
            'without a password, or as "CSV UTF-8".'
        ) from None


def _load(book: Any, name: str, uncomputed: set[Cell]) -> _Sheet:
    from python_calamine import MergedCellsNotSupported

    try:
        sheet = book.get_sheet_by_name(name, load_merged_cells=True)
        ranges = sheet.merged_cell_ranges
    except MergedCellsNotSupported:  # in OpenDocument
        sheet, ranges = book.get_sheet_by_name(name, load_merged_cells=False), []
    top, left = sheet.start or (0, 0)

    def moved(cell: Cell) -> Cell:
        return cell[0] - top, cell[1] - left

    merged = [(moved(first), moved(last)) for first, last in ranges]
    rows = sheet.to_python(preserve_errors=True)
    return _Sheet(rows, (top, left), merged, set(map(moved, uncomputed)))


def _header(rows: list[list[Any]], settings: InputSettings) -> tuple[int, list[str]]:
    """Return how many rows come before the records, and the columns' names."""
    if settings.columns:
        return 0, list(settings.columns)
    known, top = known_names(settings), [list(map(_text, row)) for row in rows[:SEARCH_LINES]]
    best = max(top, key=lambda names: len(known.intersection(map(fold, names))))
    return top.index(best) + 1, best


def _text(cell: Any) -> str:
    """Return a cell as the workbook shows it: 2 for the stored 2.0, and 15 digits at most."""
    if isinstance(cell, float):
        return str(int(cell)) if cell.is_integer() and abs(cell) < 2**63 else f"{cell:.15g}"
    if isinstance(cell, datetime.date | datetime.time):
        return cell.isoformat()
    return str(cell).lower() if isinstance(cell, bool) else str(cell).strip()
