"""Pictures that a table holds as base64 text, as VLMEvalKit's TSV files do."""

import base64
import hashlib
import json
import re
import string
import tempfile
from collections.abc import Iterator

from vqa_prep.core.errors import BadRecord
from vqa_prep.core.streams import Source
from vqa_prep.core.tables import PICTURE_ROWS, open_table, table_kind

PLACE = "base64"  # in the name of such a picture, in place of its column and row
# It begins as PNG, JPEG, GIF, WebP, TIFF or BMP does.
PICTURE = re.compile(
    r"(?:iVBORw0KGgo|/9j/|R0lGOD|UklGR|SUkqA|TU0AK|Qk[0-3][A-Za-z0-9+/]{5}AAAA)[A-Za-z0-9+/]{40,}"
)
_CELL = re.compile(rf"(?:data:[\w/.+-]*;base64,)?({PICTURE.pattern})=*")
_ALPHABET = string.ascii_letters + string.digits + "+/\\"


def is_encoded(cell: str) -> bool:
    """Return whether a cell holds a picture, and not a picture's name."""
    return len(cell) > 44 and (cell.startswith("data:") or bool(PICTURE.match(cell)))


def starts_with_pictures(location: str) -> bool:
    """Return whether a picture in base64 begins in the first million characters of a text file."""
    head = Source(location, errors="replace").head(1_000_000)
    return bool(PICTURE.search(head.replace("\\/", "/")))


def decode(cell: str) -> bytes:
    """Return the bytes of a picture in base64 or in a `data:` URL, or raise BadRecord."""
    found = _CELL.fullmatch(cell)
    if not found or len(found[1]) % 4 == 1:
        raise BadRecord(
            "its image is not a PNG, JPEG, GIF, WebP, TIFF or BMP on one line of base64"
        )
    return base64.b64decode(found[1] + "=" * (-len(found[1]) % 4))


class EncodedPictures:
    """The base64 pictures of one file, by their hashes.

    A text file cannot be entered at a row, so they are decoded once, into a temporary file.
    """

    def __init__(self, location: str) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        self._spans: dict[str, tuple[int, int]] = {}
        self._unread = _pictures(Source(location, errors="replace"))

    def read(self, digest: str) -> bytes:
        """Return a picture, or raise StopIteration if the file has none with this hash."""
        while digest not in self._spans:
            content = next(self._unread)
            if (found := hashlib.sha256(content).hexdigest()) not in self._spans:
                self._spans[found] = self._file.seek(0, 2), self._file.write(content)
        start, size = self._spans[digest]
        self._file.seek(start)
        return self._file.read(size)

    def close(self) -> None:
        self._file.close()


def _pictures(source: Source) -> Iterator[bytes]:
    """Yield each picture in a file, whichever column or turn of a conversation holds it."""
    rest = ""
    for block in _texts(source):
        whole = (text := rest + block).rstrip(_ALPHABET)  # a picture may go on in the next block
        rest = text[len(whole) :]
        found = PICTURE.findall(whole.replace("\\/", "/"))  # JSON may escape a slash
        yield from (decode(each) for each in found if len(each) % 4 != 1)


def _texts(source: Source) -> Iterator[str]:
    if table_kind(source):
        with open_table(source) as table:
            for batch in table.batches(table.schema.names, PICTURE_ROWS):
                yield json.dumps(batch.to_pylist(), default=lambda _: None)
    else:
        yield from source.blocks()
        yield "\n"
