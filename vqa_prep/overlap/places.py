"""Give the names and signatures of the pictures in a prepared folder, a plain folder or a zip."""

import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import IO, Protocol

import numpy as np
import pyarrow as pa

from vqa_prep.core import files
from vqa_prep.core.errors import BadRecord, VqaPrepError
from vqa_prep.core.logs import log
from vqa_prep.core.processes import decoding_map
from vqa_prep.core.progress import counted, progress
from vqa_prep.images.signature import Signed, sign
from vqa_prep.images.sources import ImageSource, open_images
from vqa_prep.store import image_table
from vqa_prep.store.folder import Folder
from vqa_prep.store.manifest import read_manifest
from vqa_prep.store.publishing import is_prepared

_BATCH = 1024  # pictures whose signatures are in memory at once
_NAMED_FAILURES = 20


@dataclass(frozen=True)
class Picture:
    """One picture of a place. `splits` are those whose questions use it."""

    row: int
    source: str
    name: str
    width: int
    height: int
    sha256: str = ""
    splits: tuple[str, ...] = ()


Group = list[list[Picture]]  # copies of one picture: those of the first place, and of any second


class Place(Protocol):
    """A collection of signed pictures. `rows` are the sorted numbers of those that count."""

    location: str
    rows: np.ndarray

    def signatures(self, rows: np.ndarray) -> Iterator[pa.Array]:
        """Yield the signatures of some sorted rows, in parts."""

    def pictures(self, rows: np.ndarray) -> list[Picture]: ...


@contextmanager
def open_place(location: str) -> Iterator[Place]:
    """Yield the pictures of a prepared folder, or sign and yield those of a folder or zip."""
    if files.is_dir(location) and is_prepared(Folder(location)):
        yield _PreparedPlace(Folder(location))
    else:
        with tempfile.TemporaryFile() as file:
            yield _PlainPlace(location, file)


class _PreparedPlace:
    """The pictures that a prepared folder uses. Their files are not read."""

    def __init__(self, folder: Folder) -> None:
        self._folder, self._manifest = folder, read_manifest(folder)
        image_table.require_image_table(folder, self._manifest)
        self._is_used = image_table.rows_in_use(folder, self._manifest)
        self.location, self.rows = folder.root, np.flatnonzero(self._is_used)
        widths = image_table.read_image_table(folder, self._manifest, ["width"])["width"]
        if unsigned := widths.filter(self._is_used).null_count:
            log.warning(
                f"{counted(unsigned, 'pictures')} of {folder} cannot be compared: the files were "
                "gone before they were signed. Put them back, and prepare the folder again."
            )

    def signatures(self, rows: np.ndarray) -> Iterator[pa.Array]:
        keep = np.isin(np.arange(len(self._is_used)), rows)
        return image_table.signature_parts(self._folder, self._manifest, keep)

    def pictures(self, rows: np.ndarray) -> list[Picture]:
        folder, manifest = self._folder, self._manifest
        columns = ["source", "name", "width", "height", "sha256"]
        found = image_table.read_image_table(folder, manifest, columns).take(rows).to_pylist()
        in_split = {
            split: image_table.rows_of_split(folder, manifest, split) for split in manifest.splits
        }
        return [
            Picture(row, **cells, splits=tuple(s for s, used in in_split.items() if used[row]))
            for row, cells in zip(rows.tolist(), found, strict=True)
        ]


class _PlainPlace:
    """The pictures of a folder or zip. Their signatures wait in `file`, as an Arrow stream."""

    def __init__(self, location: str, file: IO[bytes]) -> None:
        self.location, self._file = location, file
        self._pictures: list[tuple[str, int, int]] = []
        failures: list[str] = []
        schema = pa.schema({"signature": pa.binary()})
        with closing(open_images(location)) as source, pa.ipc.new_stream(file, schema) as stream:
            for batch in _sign_all(source):
                signed = {name: each for name, each in batch.items() if isinstance(each, Signed)}
                failures += [f"{name}: {why}" for name, why in batch.items() if name not in signed]
                self._pictures += [(name, each.width, each.height) for name, each in signed.items()]
                stream.write(pa.record_batch([[s.signature for s in signed.values()]], schema))
        self.rows = np.arange(len(self._pictures))
        if failures:
            _warn_of(failures, location)
        if not self._pictures:
            raise VqaPrepError(
                f"{location} holds no picture that can be read. Give a folder or zip of pictures, "
                "or a prepared folder."
            )

    def signatures(self, rows: np.ndarray) -> Iterator[pa.Array]:
        keep, start = np.isin(self.rows, rows), 0
        self._file.seek(0)
        for batch in pa.ipc.open_stream(self._file):
            yield batch["signature"].filter(keep[start : start + len(batch)])
            start += len(batch)

    def pictures(self, rows: np.ndarray) -> list[Picture]:
        return [Picture(row, self.location, *self._pictures[row]) for row in rows.tolist()]


def _sign_all(source: ImageSource) -> Iterator[dict[str, Signed | str]]:
    """Sign a source's pictures on all cores. Yield batches of each name's result, or its fault."""
    names = list(source.stamps())
    with decoding_map() as each, progress("signing", len(names), "pictures") as advance:
        for start in range(0, len(names), _BATCH):
            batch, results = names[start : start + _BATCH], {}
            for name, result in zip(batch, each(partial(_sign, source), batch), strict=True):
                results[name] = result
                advance(1)
            yield results


def _sign(source: ImageSource, name: str) -> Signed | str:
    try:
        return sign(source.read(name))
    except BadRecord as error:
        return str(error)


def _warn_of(failures: list[str], location: str) -> None:
    log.warning(f"Left out {counted(len(failures), 'files')} of {location} that cannot be read:")
    for failure in failures[:_NAMED_FAILURES]:
        log.warning(f"  {repr(failure)[1:-1]}")  # a name's control characters are escaped
    if len(failures) > _NAMED_FAILURES:
        log.warning(f"  and {len(failures) - _NAMED_FAILURES:,} more")
