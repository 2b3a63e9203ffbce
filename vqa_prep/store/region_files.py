"""Write and read regions/*.h5, which hold many images' regions in contiguous arrays."""

import json
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from vqa_prep.core import files
from vqa_prep.core.errors import VqaPrepError
from vqa_prep.core.records import Id, Regions

LABEL_TYPES = {
    "object_ids": np.int32,
    "object_scores": np.float32,
    "attribute_ids": np.int32,
    "attribute_scores": np.float32,
}
_COPY_BYTES = 8 << 20
_FLOAT16_EXPONENT = 0x7C00


@dataclass
class StoredImage:
    image_id: Id
    name: str
    regions: Regions
    sha256: str = ""  # of the image file; empty for imported features


@dataclass
class RegionIndex:
    """What a region file says of its images and labels: everything but the large arrays."""

    image_ids: list[Id]
    image_names: list[str]
    image_sha256: list[str]
    offsets: np.ndarray
    feature_size: int
    dtype: str
    object_names: list[str] | None
    attribute_names: list[str] | None
    notes: dict[str, Any]


class RegionWriter:
    """Gathers images' regions, and writes them as one file.

    A contiguous HDF5 dataset needs its size up front. So features wait in a temporary file in
    `spool_directory`, and memory does not grow with the shard. Without that directory, they wait in
    memory.
    """

    def __init__(self, spool_directory: Path | None, dtype: str | None = None) -> None:
        self._spool = spool_directory and tempfile.TemporaryFile(dir=spool_directory)  # noqa: SIM115
        self._held: list[np.ndarray] = []
        self._dtype = dtype  # None keeps the features' own type
        self._shape: tuple[np.dtype, int] | None = None
        self._columns: dict[str, list[Any]] = {}

    def __enter__(self) -> "RegionWriter":
        return self

    def __exit__(self, *_: object) -> None:
        if self._spool:
            self._spool.close()

    def add(self, image: StoredImage) -> None:
        regions = image.regions
        features = np.ascontiguousarray(cast_features(regions.features, self._dtype, image.name))
        self._shape = self._shape or (features.dtype, features.shape[1])
        row = {k: v for k in LABEL_TYPES if (v := getattr(regions, k)) is not None}
        row |= {"ids": image.image_id, "names": image.name, "sha256": image.sha256}
        row |= {"sizes": (regions.width, regions.height), "boxes": regions.boxes}
        if self._shape != (features.dtype, features.shape[1]) or (
            self._columns and row.keys() != self._columns.keys()
        ):
            raise VqaPrepError(
                f"{image.name} has {features.shape[1]} {features.dtype} values a region, or other "
                f"labels, than the images before it ({self._shape[1]} {self._shape[0]}). "
                "One folder holds one kind of features."
            )
        if self._spool:
            self._spool.write(features.data if features.size else b"")
        else:
            self._held.append(features)
        for key, value in row.items():
            self._columns.setdefault(key, []).append(value)

    def write(
        self,
        path: Path,
        *,
        object_names: Sequence[str] | None = None,
        attribute_names: Sequence[str] | None = None,
        notes: dict[str, Any] | None = None,
    ) -> None:
        column = self._columns.get
        ids, boxes = column("ids", []), column("boxes", [])
        arrays = {
            "image_ids": np.array(ids, np.int64)
            if all(isinstance(i, int) for i in ids)
            else _texts(ids),
            "image_names": _texts(column("names", [])),
            "image_sha256": np.array(column("sha256", []), "S64"),
            "image_sizes": np.array(column("sizes", []), np.int32).reshape(-1, 2),
            "offsets": np.cumsum([0, *map(len, boxes)], dtype=np.int64),
            "boxes": np.concatenate([np.zeros((0, 4)), *boxes], dtype=np.float32),
        }
        for key, kind in LABEL_TYPES.items():
            if key in self._columns:
                arrays[key] = np.concatenate(self._columns[key]).astype(kind)
        for key, names in (("object_names", object_names), ("attribute_names", attribute_names)):
            if names is not None:
                arrays[key] = _texts(names)
        dtype, width = self._shape or (np.dtype(self._dtype or "float32"), 0)
        # Through a file object, a full disk is a plain OSError.
        with path.open("w+b") as stream, h5py.File(stream, "w") as file:
            file.attrs["notes"] = json.dumps(notes or {}, sort_keys=True)
            for key, array in arrays.items():
                file.create_dataset(key, data=array)
            features = file.create_dataset("features", (len(arrays["boxes"]), width), dtype)
            start = 0
            for block in self._blocks(width, dtype):
                features[start : start + len(block)] = block
                start += len(block)

    def _blocks(self, width: int, dtype: np.dtype) -> Iterator[np.ndarray]:
        yield from self._held
        if self._spool:
            self._spool.seek(0)
            row_bytes = max(width * dtype.itemsize, 1)
            while block := self._spool.read(max(_COPY_BYTES // row_bytes, 1) * row_bytes):
                yield np.frombuffer(block, dtype).reshape(-1, width)


def names_path(region_path: str) -> str:
    """Return the path of the file with open-vocab's names for a region file's regions."""
    return region_path.replace("regions/", "names/", 1)


def has_name(file: h5py.File, path: str) -> bool:
    """Tell whether a region file was written as `path`, and is not a copy of another file."""
    # Stored by an earlier release: a file without this note passes.
    return json.loads(file.attrs["notes"]).get("path", path) == path


def cast_features(features: np.ndarray, dtype: str | None, name: str) -> np.ndarray:
    """Return the features of the image `name` in their stored type; None keeps their own."""
    with np.errstate(over="ignore"):
        cast = features.astype(dtype or features.dtype, copy=False)
    if dtype is None or _all_finite(cast):
        return cast
    if np.isfinite(features).all():
        raise VqaPrepError(
            f"{name}: a feature is too large for {dtype}. "
            "Store float32 with --set regions.dtype=float32."
        )
    raise VqaPrepError(f"{name}: the detector gave NaN or infinite features. Check its weights.")


def _all_finite(values: np.ndarray) -> bool:
    if values.dtype != np.float16:
        return bool(np.isfinite(values).all())
    # NumPy is slow with float16. Infinity and NaN are the values with every exponent bit set.
    return (values.view(np.uint16) & _FLOAT16_EXPONENT).max(initial=0) < _FLOAT16_EXPONENT


@contextmanager
def open_region_file(location: files.Location) -> Iterator[h5py.File]:
    # Through a file object, HDF5 reads URLs too and takes no lock of its own.
    with files.open_binary(location, scattered=True) as stream:
        try:
            file = h5py.File(stream, "r")
        except OSError as error:
            raise VqaPrepError(
                f"{location} is damaged ({error}). Run `vqa-prep verify` on its folder."
            ) from None
        with file:
            yield file


def read_index(location: files.Location) -> RegionIndex:
    with open_region_file(location) as file:
        return RegionIndex(
            image_ids=_values(file["image_ids"]),
            image_names=_values(file["image_names"]),
            image_sha256=_values(file["image_sha256"]),
            offsets=file["offsets"][:],
            feature_size=file["features"].shape[1],
            dtype=str(file["features"].dtype),
            object_names=_values(file["object_names"]) if "object_names" in file else None,
            attribute_names=_values(file["attribute_names"]) if "attribute_names" in file else None,
            notes=json.loads(file.attrs["notes"]),
        )


def read_images(
    location: files.Location, rows: Sequence[int] | None = None
) -> Iterator[StoredImage]:
    """Yield a region file's images, or those in `rows`.

    The labels of an open-vocab folder lie in other files, and only RegionReader adds them.
    """
    index = read_index(location)
    with open_region_file(location) as file:
        arrays = {key: file[key] for key in ("boxes", "features", *LABEL_TYPES) if key in file}
        sizes = file["image_sizes"][:].tolist()
        for row in range(len(sizes)) if rows is None else rows:
            span = slice(index.offsets[row], index.offsets[row + 1])
            width, height = sizes[row]
            regions = Regions(width, height, **{key: a[span] for key, a in arrays.items()})
            yield StoredImage(
                index.image_ids[row], index.image_names[row], regions, index.image_sha256[row]
            )


def _texts(values: Sequence[Any]) -> np.ndarray:
    return np.array([str(value) for value in values], h5py.string_dtype())


def _values(dataset: h5py.Dataset) -> list[Any]:
    return (dataset.asstr() if h5py.check_string_dtype(dataset.dtype) else dataset)[:].tolist()
