"""Read one image's npz file, as openvqa or bottom-up-attention.pytorch has it."""

import zipfile
import zlib
from typing import Any

import numpy as np

from vqa_prep.core.errors import BadRecord
from vqa_prep.core.files import open_binary
from vqa_prep.core.records import Regions
from vqa_prep.interop.readers.pickled_arrays import load_npy
from vqa_prep.interop.readers.rows import MAX_IMAGE_BYTES, checked

_SIZE = ("image_w", "image_h")
_LABELS = {
    "object_ids": ("objects_id", np.int64),
    "object_scores": ("objects_conf", np.float32),
    "attribute_ids": ("attrs_id", np.int64),
    "attribute_scores": ("attrs_conf", np.float32),
}
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, OverflowError, ValueError, TypeError)


def read_npz(location: str, with_labels: bool) -> Regions:
    """Return an image's regions. The pickled `info` of some files is read only if it is needed."""
    with open_binary(location) as stream:
        try:
            with zipfile.ZipFile(stream) as archive:
                return _regions(archive, with_labels)
        except _DAMAGE as error:
            raise BadRecord(f"not a whole npz file of plain arrays ({error})") from None


def _regions(archive: zipfile.ZipFile, with_labels: bool) -> Regions:
    keys = {name.removesuffix(".npy") for name in archive.namelist()}

    def load(key: str) -> Any:
        with archive.open(f"{key}.npy") as member:
            return load_npy(member, MAX_IMAGE_BYTES)

    needs_info = "info" in keys and (with_labels or not keys.issuperset(_SIZE))
    info = dict(load("info")) if needs_info else {}
    box_key = "boxes" if "boxes" in keys and "bbox" not in keys else "bbox"  # it differs by release
    missing = [key for key in ("x", box_key) if key not in keys]
    if missing := missing + [key for key in _SIZE if key not in keys and key not in info]:
        raise BadRecord(f"it has no {', '.join(missing)}")
    features, boxes = np.asarray(load("x")), np.atleast_2d(load(box_key)).astype(np.float32)
    width, height = (int(np.asarray(load(k) if k in keys else info[k]).item()) for k in _SIZE)
    # openvqa's x is (D, N). bottom-up-attention.pytorch's is (N, D), and only it has these keys.
    is_theirs = "info" in keys or box_key == "boxes"
    upright = features.shape[:1] == (len(boxes),) and (
        is_theirs or features.shape[-1] != len(boxes)
    )
    regions = Regions(
        width, height, boxes, np.ascontiguousarray(features if upright else features.T)
    )
    if with_labels and "objects_id" not in info:
        raise BadRecord("it has no info with objects_id, so it cannot have --labels")
    for name, (key, kind) in _LABELS.items() if with_labels else ():
        if key in info:
            setattr(regions, name, np.asarray(info[key], kind))
    return checked(regions)
