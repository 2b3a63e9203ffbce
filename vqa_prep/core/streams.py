"""Open an input file that may be gzipped, inside a zip, or standard input."""

import codecs
import gzip
import io
import os
import re
import sys
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cache
from typing import IO, Any

from vqa_prep.core import files, globs
from vqa_prep.core.errors import UsageError, VqaPrepError

MAX_LINE = 10_000_000  # characters

_BLOCK = 1 << 19
_ZIP_MAGIC = b"PK\x03\x04"
_GZIP_MAGIC = b"\x1f\x8b"


@dataclass(frozen=True)
class Source:
    """An input that can be read any number of times: a file, `archive.zip/member`, or `-`."""

    location: str
    encoding: str | None = None  # None: UTF-8, or what a byte-order mark says
    prefer: str | None = None  # a regular expression that picks among a zip's members
    errors: str = "strict"  # what becomes of bytes that do not decode, as for `open`

    @property
    def name(self) -> str:
        return "standard input" if self.location == "-" else os.path.basename(self.location)

    @contextmanager
    def binary(self) -> Iterator[IO[bytes]]:
        """Yield a stream of the bytes, taken out of any zip and gzip."""
        try:
            with ExitStack() as stack:
                stream = stack.enter_context(_open(outer_file(self.location)))
                if _starts_with(stream, _ZIP_MAGIC) and not _is_document(stream):
                    archive = stack.enter_context(zipfile.ZipFile(stream))
                    stream = stack.enter_context(archive.open(self._member(archive)))
                if _starts_with(stream, _GZIP_MAGIC):
                    unpacked: Any = gzip.GzipFile(fileobj=stream)
                    stream = stack.enter_context(unpacked)
                yield stream
        except (zipfile.BadZipFile, gzip.BadGzipFile, zlib.error, EOFError) as error:
            raise VqaPrepError(
                f"{self.location} is damaged or cut short ({error}). Copy or download it again."
            ) from None

    def blocks(self) -> Iterator[str]:
        """Yield the decoded text in pieces. A byte-order mark overrides `encoding`."""
        import webencodings

        codec = codecs.lookup(self.encoding or "utf-8")
        encoding = webencodings.Encoding(codec.name, codec)
        with self.binary() as stream:
            if _starts_with(stream, _ZIP_MAGIC):
                raise VqaPrepError(
                    f'{self.location} is a workbook or document. Save it as text, or "CSV UTF-8".'
                )
            try:
                yield from webencodings.iter_decode(
                    iter(lambda: stream.read(_BLOCK), b""), encoding, self.errors
                )[0]
            except UnicodeError as error:
                at = getattr(error, "start", 0)
                near = getattr(error, "object", b"")[max(at - 20, 0) : at + 20]
                raise NotText(
                    f"{self.location} is not {codec.name.upper()} text, near "
                    f"{near.decode('ascii', 'backslashreplace')!r}. Save it as UTF-8."
                ) from None

    def magic(self) -> bytes:
        """Return the first 8 bytes, by which a binary format is recognised."""
        with self.binary() as stream:
            return stream.read(8)

    def head(self, characters: int) -> str:
        """Return the start of the text, with each line ending as a line feed."""
        text = ""
        for block in self.blocks():
            if len(text := text + block) >= 2 * characters:
                break
        return io.StringIO(text, newline=None).read(characters)

    def text(self, limit: int) -> str:
        """Return the whole text, or raise if it has more than `limit` characters."""
        if len(text := self.head(limit + 1)) > limit:
            raise VqaPrepError(f"{self.location} is over the limit of {limit:,} characters.")
        return text

    def lines(self, newline: str | None = None) -> Iterator[str]:
        """Yield each line with its ending. `newline` means what it does to `open`."""
        rest, number = "", 1
        for block in self.blocks():
            text = rest + block
            lines = io.StringIO(text, newline).readlines()
            if len(lines[0]) > MAX_LINE:
                raise VqaPrepError(
                    f"{self.location}, line {number}: longer than the limit of {MAX_LINE:,} "
                    "characters. Check that this is the right file."
                )
            # The last line may go on in the next block, and so may half of a CR LF.
            rest = lines.pop()[:-1] + text[-1]
            number += len(lines)
            yield from lines
        yield from io.StringIO(rest, newline)

    def member(self) -> zipfile.ZipInfo | None:
        """Return the zip member that would be read, or None if this is no zip."""
        with self.binary(), _open(outer_file(self.location)) as stream:
            if not _starts_with(stream, _ZIP_MAGIC):
                return None
            with zipfile.ZipFile(stream) as archive:
                return self._member(archive)

    def _member(self, archive: zipfile.ZipFile) -> zipfile.ZipInfo:
        outer = outer_file(self.location)
        names = [n for n in archive.namelist() if not re.search(r"/$|(^|/)(\.|__MACOSX)", n)]
        if wanted := self.location[len(outer) + 1 :]:
            chosen = [name for name in names if f"/{name}".endswith(f"/{wanted}")]
        elif self.prefer and len(names) > 1:
            chosen = [name for name in names if re.search(self.prefer, name)]
        else:
            chosen = names
        if len(chosen) != 1:
            listed = ", ".join(names[:8]) + (", ..." if len(names) > 8 else "")
            raise VqaPrepError(
                f"{outer} holds {listed or 'no files'}. Name one of its files, as {outer}/NAME."
            )
        member = archive.getinfo(chosen[0])
        if member.header_offset < 0:
            raise zipfile.BadZipFile("bytes are missing")
        if member.flag_bits & 1 or member.compress_type == 9:  # zipfile opens neither
            raise VqaPrepError(f"{outer} is encrypted or packed with Deflate64. Unpack it first.")
        return member


class NotText(VqaPrepError):
    """The error for bytes that do not decode.

    A caller that has an option for the encoding catches it, and names that option in the message.
    """


def outer_file(location: str) -> str:
    """Return the archive of `archive.zip/member`, and any other location as it is."""
    inside = re.match(r"(.+?\.zip)/.", location, re.IGNORECASE)
    return inside[1] if inside and not files.is_dir(inside[1]) else location


def input_exists(location: str) -> bool:
    """Return whether every file of an input exists. Of a zip's member, only the zip is checked."""
    return all(files.exists(outer_file(path)) for path in globs.expand(location))


def _open(location: str) -> IO[bytes]:
    if location == "-" or _is_pipe(location):
        return io.BytesIO(_drain(location))
    if not files.exists(location):
        raise VqaPrepError(f"{location}: no such file.")
    if files.is_dir(location):
        raise UsageError(f"{location} is a folder. Name a file in it.")
    return files.open_binary(location)


def _is_pipe(location: str) -> bool:
    return os.path.exists(location) and not (os.path.isfile(location) or os.path.isdir(location))


@cache
def _drain(location: str) -> bytes:
    """Return all the bytes of a pipe, and keep them.

    A pipe can be read only once, but recognising a format reads the start several times.
    """
    if location == "-":
        return sys.stdin.buffer.read()
    with open(location, "rb") as stream:
        return stream.read()


def _is_document(stream: IO[bytes]) -> bool:
    """Return whether a zip is a workbook or an office document, which is not to be unpacked."""
    with zipfile.ZipFile(stream) as archive:
        names = archive.namelist()
    stream.seek(0)
    return "[Content_Types].xml" in names or "mimetype" in names


def _starts_with(stream: IO[bytes], magic: bytes) -> bool:
    found = stream.read(len(magic))
    stream.seek(0)
    return found == magic
