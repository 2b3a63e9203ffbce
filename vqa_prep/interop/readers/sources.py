"""Find the feature files that `import` was given, and stream their rows in a fixed order."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

from vqa_prep.core import files
from vqa_prep.core.errors import VqaPrepError
from vqa_prep.interop.readers import vinvl_tsv
from vqa_prep.interop.readers.ban_hdf5 import hdf5_rows, index_location
from vqa_prep.interop.readers.listing import Listing, list_files
from vqa_prep.interop.readers.mmf_npy import INFO_ENDING, read_mmf
from vqa_prep.interop.readers.npz import read_npz
from vqa_prep.interop.readers.rows import Row
from vqa_prep.interop.readers.tsv import TSV_ENDING, tsv_file_rows

_ENDINGS = {
    "anderson-tsv": TSV_ENDING,
    "lxmert-tsv": TSV_ENDING,
    "ban-hdf5": r"\.(hdf5|h5)$",
    "openvqa-npz": r"\.npz$",
    "mmf-npy": r"\.npy$",
    "vinvl-tsv": r"\.tsv$",
}


@dataclass(frozen=True)
class FeatureSource:
    """The feature files of one `import`. Calling `rows` reads them."""

    location: str
    size: int | None  # in bytes; None if the files are compressed
    stamp: str  # changes when a file's size or time does
    rows: Callable[[], Iterator[Row]]


def find_source(
    format: str, location: files.Location, classes: Sequence[str] | None = None
) -> FeatureSource:
    """Find the files of this format at `location`. `classes` are the object names of --labels."""
    location = files.absolute(location)
    parts = list_files(location, _ENDINGS[format])
    if not parts:
        problem = f"holds no {format} files" if files.exists(location) else "does not exist"
        raise VqaPrepError(f"{location} {problem}. Give a feature file, or a folder of them.")
    if location.endswith((".tar", ".tar.gz", ".tgz")):
        raise VqaPrepError(f"{location} is a tar archive. Unpack it, and give its folder.")
    if format == "vinvl-tsv":
        parts = vinvl_tsv.feature_files(parts)
    if format == "mmf-npy" and location in parts:
        parts |= list_files(location.removesuffix(".npy") + INFO_ENDING, _ENDINGS[format])
    stamps = [files.stamp_of(info) + f":{info.get('created')}" for info in parts.values()]  # ctime
    if format == "ban-hdf5":
        stamps += [files.input_stamp(i) for i in map(index_location, parts) if files.exists(i)]
    if format == "vinvl-tsv":
        stamps += [files.input_stamp(c) for part in parts for c in vinvl_tsv.companions(part)]
    packed = any(name.endswith((".gz", ".zip")) for name in parts)
    size = None if packed else sum(info["size"] for info in parts.values())
    rows = partial(_rows, format, parts, classes)
    return FeatureSource(location, size, files.fingerprint(stamps), rows)


def _rows(format: str, parts: Listing, classes: Sequence[str] | None) -> Iterator[Row]:
    if format == "openvqa-npz":
        for location, name in _image_names(parts).items():
            decode = partial(read_npz, location, classes is not None)
            yield Row(name, location, "the file", parts[location]["size"], decode)
    elif format == "mmf-npy":
        yield from _mmf_rows(parts)
    else:
        for location in parts:
            if format == "ban-hdf5":
                with files.open_binary(location) as stream:
                    yield from hdf5_rows(stream, location)
            elif format == "vinvl-tsv":
                yield from vinvl_tsv.vinvl_rows(location, classes)
            else:
                yield from tsv_file_rows(location, format)


def _mmf_rows(parts: Listing) -> Iterator[Row]:
    described = [location for location in parts if not location.endswith(INFO_ENDING)]
    for location, name in _image_names(described).items():
        info = location.removesuffix(".npy") + INFO_ENDING
        size = sum(parts[each]["size"] for each in (location, info) if each in parts)
        decode = partial(read_mmf, location, info if info in parts else None)
        yield Row(name, location, "the file", size, decode)


def _image_names(locations: Collection[str]) -> dict[str, str]:
    """Return each file's image name: the file's name, with its folder if another file shares it."""
    uses = Counter(location.rpartition("/")[2] for location in locations)
    names = {}
    for location in locations:
        depth = 1 if uses[location.rpartition("/")[2]] == 1 else 2
        names[location] = re.sub(r"\.np[yz]$", "", "/".join(location.split("/")[-depth:]))
    return names
