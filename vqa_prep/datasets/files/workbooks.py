"""Read the rows of an Excel or OpenDocument workbook, with each cell as text."""

import datetime
import io
import re
import zipfile
from collections.abc import Iterator
from itertools import islice
from typing import Any

from vqa_prep.core.errors import VqaPrepError
from vqa_prep.core.streams import Source
from vqa_prep.datasets.files.delimited import SEARCH_LINES, known_names
from vqa_prep.datasets.own.columns import find_columns
from vqa_prep.datasets.record_fields import fold
from vqa_prep.datasets.settings import InputSettings

MAGIC = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")  # Source unpacks any zip that is not a document
MAX_UNPACKED_BYTES = 2_000_000_000
MAX_CELLS = 100_000_000  # in the rectangle that a sheet uses, which the library holds in memory

_USED_RANGE = re.compile(rb'<dimension ref="[A-Z]+\d+:([A-Z]+)(\d+)"')


def read_sheet(
    source: Source, settings: InputSettings
) -> tuple[list[str], Iterator[dict[str, str]]]:
    """Return the header and the records of the sheet that has the questions."""
    sheets = _sheets(source, settings.sheet)
    headers = {name: _header(rows, settings) for name, rows in sheets.items()}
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
    rows = (list(map(_text, row)) for row in islice(sheets[chosen], start, None))
    return names, (dict(zip(names, r, strict=False)) for r in rows if any(r) and r != names)


def _sheets(source: Source, wanted: str | None) -> dict[str, list[list[Any]]]:
    """Return the rows of each sheet that has any, or only of the one that is `wanted`."""
    from python_calamine import CalamineError, CalamineWorkbook

    with source.binary() as stream:
        content = io.BytesIO(stream.read())
        _check_size(content, source)
    try:
        book = CalamineWorkbook.from_filelike(content)
        names = [name for name in book.sheet_names if wanted is None or fold(name) == fold(wanted)]
        if not names:
            raise VqaPrepError(
                f"{source.location} has no sheet {wanted!r}. It has {', '.join(book.sheet_names)}."
            )
        return {name: rows for name in names if (rows := book.get_sheet_by_name(name).to_python())}
    except CalamineError as error:
        raise VqaPrepError(
            f"{source.location} cannot be read as a workbook ({error}). Save it again as .xlsx, "
            'without a password, or as "CSV UTF-8".'
        ) from None


def _check_size(content: io.BytesIO, source: Source) -> None:
    if zipfile.is_zipfile(content):
        with zipfile.ZipFile(content) as archive:
            is_large = sum(each.file_size for each in archive.infolist()) > MAX_UNPACKED_BYTES
            for name in (name for name in archive.namelist() if "/worksheets/" in name):
                with archive.open(name) as sheet:
                    if used := _USED_RANGE.search(sheet.read(4096)):
                        width = sum((c - 64) * 26**n for n, c in enumerate(reversed(used[1])))
                        is_large |= width * int(used[2]) > MAX_CELLS
        if is_large:
            raise VqaPrepError(
                f"{source.location} is over the limit of {MAX_CELLS:,} cells a sheet, or "
                f'{MAX_UNPACKED_BYTES:,} bytes unpacked. Save its questions as "CSV UTF-8".'
            )
    content.seek(0)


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
