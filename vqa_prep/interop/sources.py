"""Find the feature files that a SOURCE means, and stream their rows in a fixed order."""

import gzip
import io
import re
import zipfile
import zlib
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import IO, Any, cast

from vqa_prep.core import files
from vqa_prep.core.errors import VqaPrepError
from vqa_prep.interop.ban_hdf5 import hdf5_rows, index_location
from vqa_prep.interop.npz import read_npz
from vqa_prep.interop.rows import Row
from vqa_prep.interop.tsv import tsv_rows

_TSV = r"\.tsv(\.\d+)?(\.gz)?$"  # Anderson's extractor appends a number for each GPU
_ENDINGS = {
    "anderson-tsv": _TSV,
    "lxmert-tsv": _TSV,
    "ban-hdf5": r"\.(hdf5|h5)$",
    "openvqa-npz": r"\.npz$",
}
_BUFFER = 1 << 20


@dataclass(frozen=True)
class Source:
    location: str
    size: int | None  # None if the files are packed
    stamp: str  # a cheap sign of change
    rows: Callable[[], Iterator[Row]]


def find_source(format: str, location: files.Location) -> Source:
    """`location` is a file, a folder of them, or a TSV's name without its shard numbers."""
    location = files.absolute(location)
    found = _list(location, _ENDINGS[format])
    if not found:
        problem = f"holds no {format} files" if files.exists(location) else "does not exist"
        raise VqaPrepError(f"{location} {problem}. Give a feature file, or a folder of them.")
    parts = {name: found[name] for name in sorted(found, key=_natural)}
    if location.endswith((".tar", ".tar.gz", ".tgz")):
        raise VqaPrepError(f"{location} is a tar archive. Unpack it, and give its folder.")
    stamps = [files.stamp_of(info) for info in parts.values()]
    if format == "ban-hdf5":
        stamps += [files.stamp(i) for i in map(index_location, parts) if files.exists(i)]
    packed = any(name.endswith((".gz", ".zip")) for name in parts)
    size = None if packed else sum(info["size"] for info in parts.values())
    return Source(location, size, files.fingerprint(stamps), partial(_rows, format, parts))


def _list(location: str, ending: str) -> dict[str, dict[str, Any]]:
    fs, path = files.filesystem(location)
    prefix = location.removesuffix(path)  # a URL's scheme
    if fs.isfile(path):
        return {location: fs.info(path)}
    if fs.isdir(path):
        found = fs.find(path, detail=True)
        names = [name for name in found if _is_feature_file(name[len(path) :], ending)]
    else:
        found = fs.find(path.rpartition("/")[0] or "/", maxdepth=1, detail=True)
        names = [name for name in found if re.fullmatch(rf"{re.escape(path)}\.\d+", name)]
    return {prefix + name: found[name] for name in names}


def _is_feature_file(name: str, ending: str) -> bool:
    return bool(re.search(ending, name)) and "/." not in f"/{name}"  # macOS leaves ._ copies


def _natural(name: str) -> list[str]:
    """Sort shard 2 before shard 10."""
    return [part.zfill(20) if part.isdigit() else part for part in re.split(r"(\d+)", name)]


def _rows(format: str, parts: dict[str, dict[str, Any]]) -> Iterator[Row]:
    if format == "openvqa-npz":
        yield from _npz_rows(parts)
        return
    for location in parts:
        with files.open_binary(location) as stream:
            if format == "ban-hdf5":
                yield from hdf5_rows(stream, location)
                continue
            try:
                for name, member in _unpacked(stream, location):
                    # The default 8 kB buffer would make 50 reads of each row.
                    yield from tsv_rows(io.BufferedReader(cast(Any, member), _BUFFER), name, format)
            except (zipfile.BadZipFile, gzip.BadGzipFile, zlib.error, EOFError) as error:
                raise VqaPrepError(
                    f"{location} cannot be unpacked ({error}). Fetch it again."
                ) from None


def _unpacked(stream: IO[bytes], location: str) -> Iterator[tuple[str, object]]:
    """The features are published zipped; reading them in place saves their size in disk."""
    if not location.endswith(".zip"):
        yield location, gzip.GzipFile(fileobj=stream) if location.endswith(".gz") else stream
        return
    with zipfile.ZipFile(stream) as archive:
        for name in sorted(archive.namelist(), key=_natural):
            if _is_feature_file(name, _TSV):
                with archive.open(name) as member:
                    yield f"{location}/{name}", member


def _npz_rows(parts: dict[str, dict[str, Any]]) -> Iterator[Row]:
    uses = Counter(location.rpartition("/")[2] for location in parts)
    for location, info in parts.items():
        # train/0.png and val/0.png are two images, so such names keep their folder.
        depth = 1 if uses[location.rpartition("/")[2]] == 1 else 2
        name = "/".join(location.split("/")[-depth:]).removesuffix(".npz")
        decode = partial(read_npz, partial(files.open_binary, location))
        yield Row(name, location, "the file", info["size"], decode)
