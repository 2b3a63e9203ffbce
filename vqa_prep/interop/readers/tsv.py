"""Read and write Anderson's and LXMERT's feature TSVs: one image a line, with arrays in base64."""

import binascii
import codecs
import gzip
import io
import re
import zipfile
import zlib
from collections.abc import Iterator
from functools import partial
from typing import IO, Any, cast

import numpy as np
import pybase64

from vqa_prep.core.errors import BadRecord, VqaPrepError
from vqa_prep.core.files import Location, open_binary
from vqa_prep.core.records import Id, Regions
from vqa_prep.interop.readers.listing import is_feature_file, natural_order
from vqa_prep.interop.readers.rows import MAX_IMAGE_BYTES, Row, checked

# The two layouts disagree on whether the width or the height comes first.
ANDERSON = ("id", "width", "height", "num_boxes", "boxes", "features")
LXMERT = (
    *("id", "height", "width"),
    *("object_ids", "object_scores", "attribute_ids", "attribute_scores"),
    *("num_boxes", "boxes", "features"),
)
LAYOUTS = {"anderson-tsv": ANDERSON, "lxmert-tsv": LXMERT}

TSV_ENDING = r"\.tsv(\.\d+)?(\.gz)?$"  # Anderson's extractor appends a number for each GPU
_BUFFER = 1 << 20  # the default 8 kB would make 50 reads of each row
_TYPES = {
    "boxes": "<f4",
    "features": "<f4",
    "object_ids": "<i8",
    "object_scores": "<f4",
    "attribute_ids": "<i8",
    "attribute_scores": "<f4",
}


def read_tsv(location: Location) -> Iterator[tuple[Id, Regions]]:
    """Yield each row's id and regions, from either kind of TSV. An incomplete row is an error."""
    for row in tsv_file_rows(str(location)):
        try:
            regions = row.decode()
        except BadRecord as error:
            raise VqaPrepError(f"{row.source}, {row.place}: {error}.") from None
        yield cast(Id, row.key), regions  # a row without a key does not decode


def tsv_file_rows(location: str, layout: str | None = None) -> Iterator[Row]:
    """Yield the rows of a TSV, a gzipped one, or all those in a zip."""
    with open_binary(location) as stream:
        try:
            for name, member in _unpacked(stream, location):
                yield from _rows(io.BufferedReader(member, _BUFFER), name, layout)
        except (zipfile.BadZipFile, gzip.BadGzipFile, zlib.error, EOFError) as error:
            raise VqaPrepError(
                f"{location} cannot be unpacked ({error}). Fetch it again."
            ) from None


def _unpacked(stream: IO[bytes], location: str) -> Iterator[tuple[str, Any]]:
    """Yield the name and stream of each TSV in a plain, gzipped or zipped file.

    The features are published zipped, and reading them in place saves unpacking them to disk.
    """
    if not location.endswith(".zip"):
        yield location, gzip.GzipFile(fileobj=stream) if location.endswith(".gz") else stream
        return
    with zipfile.ZipFile(stream) as archive:
        for name in sorted(archive.namelist(), key=natural_order):
            if is_feature_file(name, TSV_ENDING):
                with archive.open(name) as member:
                    yield f"{location}/{name}", member


def numbered_lines(stream: IO[bytes], source: str) -> Iterator[tuple[int, bytes]]:
    """Yield each line with its number. Refuse an overlong line, or lines that end in CR alone."""
    for number, line in enumerate(iter(partial(stream.readline, MAX_IMAGE_BYTES + 1), b""), 1):
        if len(line) > MAX_IMAGE_BYTES:
            raise VqaPrepError(
                f"{source}, line {number}: longer than {MAX_IMAGE_BYTES >> 20} MiB, "
                "so this is not a feature TSV."
            )
        if number == 1 and line.endswith(b"\r") and line.count(b"\r") > 1:
            raise VqaPrepError(f"{source}: its lines end in CR alone. Save it with LF or CRLF.")
        yield number, line.removeprefix(codecs.BOM_UTF8) if number == 1 else line


def _rows(stream: IO[bytes], source: str, layout: str | None) -> Iterator[Row]:
    """Yield a TSV's rows.

    The first complete row shows whether the columns are Anderson's or LXMERT's. If `layout` names
    one of the two, that row must fit it.
    """
    columns, confirmed = LAYOUTS.get(layout or ""), False
    for number, line in numbered_lines(stream, source):
        fields = split_fields(line)
        if not fields or (len(fields) > 1 and fields[-1] == b"features"):  # empty, or a header
            continue
        if not confirmed and (found := _layout_of(fields)):
            if layout and found != layout:
                raise VqaPrepError(
                    f"{source}, line {number}: {len(fields)} columns make this a {found} file, "
                    f"not {layout}. Import it as {found}."
                )
            columns, confirmed = LAYOUTS[found], True
        key = image_key(fields[0], columns)
        yield Row(key, source, f"line {number}", len(line), partial(_decode, key, fields, columns))


def tsv_line(key: Id, regions: Regions, columns: tuple[str, ...]) -> bytes:
    """Return one row as Python's csv module wrote the published ones, ending in CRLF."""
    plain = {"id": key, "num_boxes": len(regions.boxes)}
    fields = [
        to_base64(getattr(regions, name), _TYPES[name])
        if name in _TYPES
        else str(plain[name] if name in plain else getattr(regions, name)).encode()
        for name in columns
    ]
    return b"\t".join(fields) + b"\r\n"


def to_base64(values: np.ndarray, dtype: str = "<f4") -> bytes:
    return pybase64.b64encode(np.ascontiguousarray(values, dtype).data)


def split_fields(line: bytes) -> list[memoryview]:
    """Split a line at its tabs, into views. `bytes.split` would copy 400 kB for each row."""
    end = len(line)
    while end and line[end - 1] in b"\r\n\t ":
        end -= 1
    view, start = memoryview(line), 0
    fields: list[memoryview] = []
    while len(fields) <= 2 * len(LXMERT) and (tab := line.find(b"\t", start, end)) >= 0:
        fields.append(_bare(view[start:tab]))
        start = tab + 1
    return [*fields, _bare(view[start:end])] if end else []


def _bare(field: memoryview) -> memoryview:
    """Strip spaces, csv's quotes, and the b'...' that the published writers add under Python 3."""
    while field[:1] == b" ":
        field = field[1:]
    while field[-1:] == b" ":
        field = field[:-1]
    for opening, closing in ((b'"', b'"'), (b"b'", b"'")):
        if field[: len(opening)] == opening and field[-1:] == closing:
            field = field[len(opening) : -1]
    return field


def whole_number(field: memoryview) -> int | None:
    """Return a field's value if it is a whole number without leading zeros, or else None."""
    match = re.fullmatch(rb"(0|[1-9][0-9]{0,17})(\.0+)?", field)  # a data frame writes 640.0
    return int(match[1]) if match else None


def _layout_of(fields: list[memoryview]) -> str | None:
    """Return the name of the set of columns, Anderson's or LXMERT's, that a row fits, or None."""
    for name, columns in LAYOUTS.items():
        # An LXMERT row that was cut after six columns has no count in the fourth.
        if len(fields) == len(columns) and whole_number(fields[-3]) is not None:
            return name
    return None


def image_key(field: memoryview, columns: tuple[str, ...] | None) -> Id | None:
    """Return the image id in a row's first field, or None if the field cannot be one."""
    text = bytes(field[:256]).decode(errors="replace")
    if not text or len(field) > 255 or "\ufffd" in text or not text.isprintable():
        return None
    # An id with leading zeros stays text, so that it is written back as it was.
    number = whole_number(field) if columns is ANDERSON else None
    return text if number is None else number


def _decode(key: Id | None, fields: list[memoryview], columns: tuple[str, ...] | None) -> Regions:
    if columns and len(fields) > len(columns) and _layout_of(fields[-len(columns) :]):
        raise BadRecord(
            "the line holds two rows or more, with no line break between them, and none is "
            "imported; extract this image and those after it on the line again"
        )
    if columns is None or len(fields) != len(columns):
        expected = len(columns) if columns else f"{len(ANDERSON)} or {len(LXMERT)}"
        raise BadRecord(
            f"the row is torn, or not tab-separated: it needs {expected} columns, with the "
            f"number of boxes third from last, and has {len(fields)}"
        )
    if key is None:
        raise BadRecord("the first column is not an image id")
    row = dict(zip(columns, fields, strict=True))
    count = _integer(row, "num_boxes")
    arrays = {name: _array(row, name, count) for name in columns if name in _TYPES}
    return checked(Regions(_integer(row, "width"), _integer(row, "height"), **arrays))


def _integer(row: dict[str, memoryview], name: str) -> int:
    if number := whole_number(row[name]):
        return number
    text = bytes(row[name][:20]).decode(errors="replace")
    raise BadRecord(f"{name} is {text!r}, not a positive whole number")


def _array(row: dict[str, memoryview], name: str, count: int) -> np.ndarray:
    try:
        data = pybase64.b64decode_as_bytearray(row[name], validate=True)
    except binascii.Error:
        raise BadRecord(f"the row is torn: {name} is not whole base64") from None
    dtype = np.dtype(_TYPES[name])
    width, spare = divmod(len(data), count * dtype.itemsize)
    if spare or not width or (name != "features" and width != (4 if name == "boxes" else 1)):
        raise BadRecord(
            f"the row is torn: {name} holds {len(data):,} bytes, "
            f"which is not {dtype.name} for {count} boxes"
        )
    values = np.frombuffer(data, dtype)
    return values.reshape(count, width) if name in ("boxes", "features") else values
