"""Read one image's npz file, as openvqa or bottom-up-attention.pytorch has it."""

import zipfile
import zlib
from collections.abc import Callable
from typing import IO, cast

import numpy as np

from vqa_prep.core.errors import BadRecord
from vqa_prep.core.records import Regions
from vqa_prep.interop.rows import MAX_IMAGE_BYTES, checked

_KEYS = ("x", "bbox", "image_w", "image_h")
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, MemoryError, OverflowError, ValueError)


def read_npz(opener: Callable[[], IO[bytes]]) -> Regions:
    """Return an image's regions. The pickled `info` of some files is never loaded."""
    with opener() as stream:
        try:
            with np.lib.npyio.NpzFile(stream, allow_pickle=False) as file:
                if missing := [key for key in _KEYS if key not in file]:
                    raise BadRecord(f"it has no {', '.join(missing)}")
                members = cast(zipfile.ZipFile, file.zip).infolist()
                if any(member.file_size > MAX_IMAGE_BYTES for member in members):
                    raise BadRecord(f"an array exceeds {MAX_IMAGE_BYTES >> 20} MiB")
                features, boxes = (
                    np.asarray(file["x"]),
                    np.atleast_2d(file["bbox"]).astype(np.float32),
                )
                width, height = (
                    int(np.asarray(file[key]).item()) for key in ("image_w", "image_h")
                )
                has_info = "info" in file
        except _DAMAGE as error:
            raise BadRecord(f"not a whole npz file of plain arrays ({error})") from None
    # openvqa's x is (D, N). The other project's is (N, D), and only its files have `info`.
    upright = features.shape[:1] == (len(boxes),) and (has_info or features.shape[-1] != len(boxes))
    features = features if upright else np.ascontiguousarray(features.T)
    return checked(Regions(width, height, boxes, features))
