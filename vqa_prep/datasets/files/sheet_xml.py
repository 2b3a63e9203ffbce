"""Look in an .xlsx file for what its reader does not tell: stray cells, and uncomputed formulas."""

import io
import re
import zipfile
from collections.abc import Iterator
from string import ascii_uppercase
from typing import IO
from xml.etree import ElementTree

from vqa_prep.core.errors import VqaPrepError

MAX_UNPACKED_BYTES = 2_000_000_000
# The reader holds the whole rectangle that a sheet uses in memory, however little of it is filled.
MAX_CELLS, MAX_EMPTY_CELLS = 100_000_000, 5_000_000

Cell = tuple[int, int]  # a row and a column, from 0
_FILLED = re.compile(rb""" r=["']([A-Z]{1,3})([0-9]{1,7})["'][^<>/]*>""")
# A formula, with no value or an empty one. The empty text has the type `str`.
_UNCOMPUTED = re.compile(
    rb"""<(?:\w+:)?c(?![^>]*t=["']str)[^>]*? r=["']([A-Z]{1,3})([0-9]{1,7})["'][^>]*>\s*"""
    rb"<(?:\w+:)?f\b[^>]*(?:/>|>[^<]*</(?:\w+:)?f>)(?!\s*<(?:\w+:)?(?:v>[^<]|is>))"
)


def check_sheets(content: io.BytesIO, location: str) -> dict[str, set[Cell]]:
    """Stop if a workbook is too large to read. Return each sheet's formulas that have no value."""
    if not zipfile.is_zipfile(content):
        return {}
    with zipfile.ZipFile(content) as archive:
        if sum(each.file_size for each in archive.infolist()) > MAX_UNPACKED_BYTES:
            raise VqaPrepError(
                f"{location} is over the limit of {MAX_UNPACKED_BYTES:,} bytes unpacked. Save its "
                'questions as "CSV UTF-8".'
            )
        found = {}
        for name, member in _members(archive).items():
            with archive.open(member) as stream:
                found[name] = _check_sheet(stream, f"{location}: the sheet {name!r}")
        return found


def cell_name(row: int, column: int) -> str:
    """Return a cell's name, such as `C4`."""
    letters = ascii_uppercase[column % 26]
    while (column := column // 26 - 1) >= 0:
        letters = ascii_uppercase[column % 26] + letters
    return f"{letters}{row + 1}"


def _members(archive: zipfile.ZipFile) -> dict[str, str]:
    """Return the member that holds each sheet, or nothing if this is no whole .xlsx file."""
    try:
        book = ElementTree.fromstring(archive.read("xl/workbook.xml"))
        links = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
    except (KeyError, ElementTree.ParseError):
        return {}
    targets = {link.get("Id"): link.get("Target", "").lstrip("/") for link in links}
    members = {
        sheet.get("name", ""): "xl/" + targets.get(value, "").removeprefix("xl/")
        for sheet in book.iterfind(".//{*}sheet")
        for key, value in sheet.items()
        if key.endswith("}id")
    }
    return {name: member for name, member in members.items() if member in archive.NameToInfo}


def _check_sheet(stream: IO[bytes], where: str) -> set[Cell]:
    filled, height, letters, uncomputed = 0, 0, set[bytes](), set[Cell]()
    for xml in _whole_rows(stream):
        if cells := _FILLED.findall(xml):
            filled, height = filled + len(cells), max(height, *{int(row) for _, row in cells})
            letters.update(column for column, _ in cells)
        if b"f>" in xml or b"<f " in xml:
            uncomputed |= {(int(row) - 1, _number(c)) for c, row in _UNCOMPUTED.findall(xml)}
    width = max(map(_number, letters), default=0) + 1
    if height * width > min(MAX_CELLS, MAX_EMPTY_CELLS + 10 * filled):
        raise VqaPrepError(
            f"{where} reaches to {cell_name(height - 1, width - 1)} with {filled:,} filled cells, "
            "which is over the limit. Delete any stray cells far from the table, or save the table "
            'alone as "CSV UTF-8".'
        )
    return uncomputed


def _whole_rows(stream: IO[bytes]) -> Iterator[bytes]:
    """Yield a sheet's XML in pieces that end with a row."""
    pieces: list[bytes] = []
    while block := stream.read(1 << 20):
        rows, end, rest = block.rpartition(b"row>")
        if end:
            yield b"".join([*pieces, rows])
            pieces = []
        pieces.append(rest)
    yield b"".join(pieces)


def _number(letters: bytes) -> int:
    return sum((code - 64) * 26**power for power, code in enumerate(reversed(letters))) - 1
