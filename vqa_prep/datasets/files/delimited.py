"""Read CSV and TSV as spreadsheets save them: any usual delimiter, a title above, empty rows."""

import csv
import re
import statistics
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

from vqa_prep.core.errors import VqaPrepError
from vqa_prep.core.streams import Source
from vqa_prep.datasets.own.columns import USUAL_NAMES, named_columns
from vqa_prep.datasets.record_fields import fold
from vqa_prep.datasets.rows import Unreadable
from vqa_prep.datasets.settings import InputSettings
from vqa_prep.images import encoded

SEARCH_LINES = 100  # how far down the header may lie
MAX_COLUMNS = 20_000  # a spreadsheet has 16,384

_DELIMITERS = ",\t;|"
_PICTURE = "\ud800"  # stands for a picture in base64; no decoded text holds it
_SIGN_OF_A_ROW = re.compile(r"\.(?:jpe?g|png|tiff?|bmp|webp)[,\t;|]", re.IGNORECASE)


@dataclass(frozen=True)
class Header:
    """Where a table's header lies, and what it says."""

    line: int  # from 1; the records begin after it
    delimiter: str
    names: list[str]
    known: int  # how many of the names have a role


def find_header(source: Source, settings: InputSettings) -> Header | None:
    """Return the line and delimiter that give the most known column names, the first if tied.

    The header decides the delimiter, since questions hold commas and semicolons themselves.
    """
    if settings.columns:
        return _given_header(source, list(settings.columns))
    known, best = known_names(settings), None
    for number, line in enumerate(islice(source.lines(), SEARCH_LINES), 1):
        for delimiter in _DELIMITERS:
            cells = _cells(line, delimiter)
            if len(cells) > MAX_COLUMNS:
                raise VqaPrepError(
                    f"{source.location}, line {number}: more than the limit of {MAX_COLUMNS:,} "
                    "columns. Check that this is the right file."
                )
            names = [cell.strip() for cell in cells]
            header = Header(number, delimiter, names, len(known.intersection(map(fold, names))))
            if names and (best is None or _rank(header) > _rank(best)):
                best = header
    return best


def known_names(settings: InputSettings) -> set[str]:
    """Return the folded column names that have a role: the usual ones, and the user's."""
    usual = (name for names in USUAL_NAMES.values() for name in names)
    return {fold(name) for name in (*usual, *named_columns(settings).values()) if name}


def _given_header(source: Source, names: list[str]) -> Header:
    """Return a header with the user's names, and the delimiter that makes most lines that wide."""
    lines = list(islice(source.lines(), SEARCH_LINES))

    def widths(delimiter: str) -> list[int]:
        return [sum(bool(cell.strip()) for cell in _cells(line, delimiter)) for line in lines]

    delimiter = max("|\t;,", key=lambda each: widths(each).count(len(names)))
    found = widths(delimiter)
    if 2 * found.count(len(names)) < sum(width > 1 for width in found) or len(names) not in found:
        raise VqaPrepError(
            f"{source.location}: most of its lines do not have the {len(names)} cells that "
            f"input.columns names ({', '.join(names)}). Name each of its columns, in order."
        )
    # A title is narrower than a row, and asks nothing.
    first = next(n for n, line in enumerate(lines) if found[n] >= len(names) or "?" in line)
    return Header(first, delimiter, names, len(names))


def _cells(line: str, delimiter: str) -> list[str]:
    try:
        return next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
    except csv.Error:
        return []


def _rank(header: Header) -> tuple[int, int]:
    # With no known name at all, the widest line is the likeliest one to show in a message.
    return header.known, sum(map(bool, header.names)) if header.known == 0 else 0


def records(source: Source, header: Header) -> Iterator[dict[str, str] | Unreadable]:
    """Yield the rows under the header. Every cell stays text."""
    names = header.names
    width = max((position for position, name in enumerate(names, 1) if name), default=0)
    # Some programs end every row with empty cells. In a single row they mean a stray delimiter.
    lengths = [len(cells) for _, cells in islice(_rows(source, header), SEARCH_LINES) if any(cells)]
    most_cells = max(len(names), statistics.median_low(lengths or [0]))
    for line, cells in _rows(source, header):
        cells = [*map(str.strip, cells)]
        if not any(cells) or cells == names:  # joined files repeat their header
            continue
        if len(cells) == width == len(names):
            yield dict(zip(names, cells, strict=False))
        elif any(cells[width:]) or len(cells) > most_cells:
            yield Unreadable(
                f"line {line} has {len(cells)} cells, but the header has {width}; "
                f"put quotes round a cell that holds {header.delimiter!r}"
            )
        else:  # spreadsheets leave out empty cells at the end of a row
            yield dict(zip(names, cells + [""] * (len(names) - len(cells)), strict=False))


def _rows(source: Source, header: Header) -> Iterator[tuple[int, list[str]]]:
    """Yield each row's first line number and its cells."""
    pictures: list[str] = []

    def set_apart(picture: re.Match[str]) -> str:
        pictures.append(picture[0])
        return _PICTURE

    # The csv module limits a cell's length for the whole process, so long pictures go round it.
    limit = csv.field_size_limit()
    short = (
        encoded.PICTURE.sub(set_apart, line) if len(line) > limit else line
        for line in islice(source.lines(), header.line, None)
    )
    # Spaces after a closing quote at the end of a line are harmless, but `strict` refuses them.
    lines = (
        line.rstrip(" \n") + "\n" if line.rstrip(" \n").endswith('"') else line for line in short
    )
    reader = csv.reader(lines, delimiter=header.delimiter, skipinitialspace=True, strict=True)
    line = header.line + 1
    try:
        for cells in reader:
            if header.line + reader.line_num > line:
                _reject_swallowed_rows(cells, header)
            if pictures:
                cells = [re.sub(_PICTURE, lambda _: pictures.pop(0), cell) for cell in cells]
            yield line, cells
            line = header.line + reader.line_num + 1
    except csv.Error as error:
        if "field limit" in str(error):
            # An unclosed quote takes in the lines after it, until the cell is too long.
            spans_lines = header.line + reader.line_num > line
            raise VqaPrepError(
                f"{source.location}, line {line}: a cell is over the limit of "
                f"{csv.field_size_limit():,} characters. "
                f"{'Close its quote, shorten' if spans_lines else 'Shorten'} it, or save the "
                "table as JSON Lines."
            ) from None
        raise VqaPrepError(
            f'{source.location}, line {line}: {error}. A cell that starts with a quote (") must '
            "end with one, and quotes inside it are doubled."
        ) from None


def _reject_swallowed_rows(cells: list[str], header: Header) -> None:
    """Raise if a cell seems to hold whole rows, as it does between two stray quotes."""
    later_lines = [cell.partition("\n")[2] for cell in cells if "\n" in cell]
    lines, width = header.delimiter.join(cells).split("\n"), len(header.names)
    # Two lines of text with a comma each are more likely a real cell than two rows.
    is_telling = header.delimiter == "\t" or len(lines) > 2 or width > 2
    are_rows = width > 1 and all(line.count(header.delimiter) == width - 1 for line in lines)
    if (is_telling and are_rows) or any(map(_SIGN_OF_A_ROW.search, later_lines)):
        raise csv.Error("a quoted cell runs over what look like other rows")
