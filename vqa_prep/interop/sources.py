"""Find the feature files that a SOURCE means, and stream their rows in a fixed order."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

from vqa_prep.core import files
from vqa_prep.core.errors import VqaPrepError
from vqa_prep.interop.ban_hdf5 import hdf5_rows, index_location
from vqa_prep.interop.listing import Listing, list_files
from vqa_prep.interop.npz import read_npz
from vqa_prep.interop.rows import Row
from vqa_prep.interop.tsv import TSV_ENDING, tsv_file_rows

_ENDINGS = {
    "anderson-tsv": TSV_ENDING,
    "lxmert-tsv": TSV_ENDING,
    "ban-hdf5": r"\.(hdf5|h5)$",
    "openvqa-npz": r"\.npz$",
}


@dataclass(frozen=True)
class FeatureSource:
    location: str
    size: int | None  # None if the files are packed
    stamp: str  # a cheap sign of change
    rows: Callable[[], Iterator[Row]]


def find_source(format: str, location: files.Location) -> FeatureSource:
    location = files.absolute(location)
    parts = list_files(location, _ENDINGS[format])
    if not parts:
        problem = f"holds no {format} files" if files.exists(location) else "does not exist"
        raise VqaPrepError(f"{location} {problem}. Give a feature file, or a folder of them.")
    if location.endswith((".tar", ".tar.gz", ".tgz")):
        raise VqaPrepError(f"{location} is a tar archive. Unpack it, and give its folder.")
    stamps = [files.stamp_of(info) + f":{info.get('created')}" for info in parts.values()]  # ctime
    if format == "ban-hdf5":
        stamps += [files.input_stamp(i) for i in map(index_location, parts) if files.exists(i)]
    packed = any(name.endswith((".gz", ".zip")) for name in parts)
    size = None if packed else sum(info["size"] for info in parts.values())
    return FeatureSource(location, size, files.fingerprint(stamps), partial(_rows, format, parts))


def _rows(format: str, parts: Listing) -> Iterator[Row]:
    if format == "openvqa-npz":
        yield from _npz_rows(parts)
        return
    for location in parts:
        if format == "ban-hdf5":
            with files.open_binary(location) as stream:
                yield from hdf5_rows(stream, location)
        else:
            yield from tsv_file_rows(location, format)


def _npz_rows(parts: Listing) -> Iterator[Row]:
    uses = Counter(location.rpartition("/")[2] for location in parts)
    for location, info in parts.items():
        # train/0.png and val/0.png are two images, so such names keep their folder.
        depth = 1 if uses[location.rpartition("/")[2]] == 1 else 2
        name = "/".join(location.split("/")[-depth:]).removesuffix(".npz")
        decode = partial(read_npz, partial(files.open_binary, location))
        yield Row(name, location, "the file", info["size"], decode)
