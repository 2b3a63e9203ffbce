"""Extract regions without a folder, for `vqa_prep.extract` and ExtractRegions."""

import io
import os
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import partial
from itertools import tee
from typing import Any

import numpy as np
from PIL import Image

from vqa_prep.core import files
from vqa_prep.core.errors import BadRecord, UsageError
from vqa_prep.core.records import ImageInput, Regions
from vqa_prep.core.setting_paths import locate
from vqa_prep.engine.stage import StageRecord, Values
from vqa_prep.images.names import id_from_name
from vqa_prep.images.sources import read_image_file
from vqa_prep.regions.detectors import Detector
from vqa_prep.regions.settings import RegionSettings, reject_unused
from vqa_prep.regions.stage import RegionStage
from vqa_prep.store.region_files import cast_features

_ORIENTATION = 274  # the EXIF and TIFF tag


@dataclass
class NamedRegions(Regions):
    """Regions with the name of each one's labels, where the detector knows them."""

    objects: list[str] | None = None
    attributes: list[str] | None = None


def region_stage(options: Values) -> RegionStage:
    """Build the stage from the options of `vqa-prep regions`, with their paths made absolute."""
    values = {key.removeprefix("detector_"): value for key, value in options.items()}
    stage = RegionStage(StageRecord(locate(RegionSettings, values)))
    reject_unused(stage.settings.detector, values)
    if stage.settings.from_ or stage.settings.names:
        key = "from" if stage.settings.from_ else "names"
        raise UsageError(f"regions.{key} needs a folder. Use it with `prepare`.")
    return stage


def extract_images(
    detector: Detector, images: Iterable[Any], dtype: str, root: str = "."
) -> Iterator[tuple[str, Regions | BadRecord]]:
    """Yield each image's name and result, in order. A relative path starts from `root`."""
    inputs, ahead = tee(_as_input(image, number, root) for number, image in enumerate(images))
    with closing(detector.extract_shards([ahead], dtype)) as results:
        for found, image in zip(results, inputs, strict=True):
            if isinstance(found, Regions):
                found.features = cast_features(found.features, dtype, image.name)
                found = NamedRegions(
                    **vars(found),
                    objects=_names(detector.object_names, found.object_ids),
                    attributes=_names(detector.attribute_names, found.attribute_ids),
                )
            yield image.name, found


def _names(names: list[str] | None, ids: np.ndarray | None) -> list[str] | None:
    return None if names is None or ids is None else [names[each] for each in ids]


def _as_input(image: Any, number: int, root: str) -> ImageInput:
    """Wrap a path, URL, bytes, PIL image or array as an ImageInput."""
    if isinstance(image, dict):  # as Hugging Face datasets store an image
        image = image.get("bytes") or image.get("path")
    if isinstance(image, ImageInput):
        return image
    if isinstance(image, str | os.PathLike):
        location = files.absolute(image, root)
        name = location if files.is_url(location) else os.fspath(image)
        return ImageInput(id_from_name(name), name, partial(read_image_file, location))
    if isinstance(image, Image.Image):  # encode it now, before the caller can close or change it
        with suppress(OSError, ValueError):  # if that fails, _file_bytes refuses it
            image = _as_tiff(image)
    return ImageInput(number, f"image {number}", partial(_file_bytes, image))


def _file_bytes(image: Any) -> bytes:
    """Return an in-memory image as the bytes of an image file, or raise BadRecord."""
    if isinstance(image, bytes | bytearray | memoryview):
        return bytes(image)
    if isinstance(image, np.ndarray) and image.dtype == np.uint8 and image.shape[2:] == (3,):
        return _as_tiff(Image.fromarray(image))
    raise BadRecord(
        f"it is a {type(image).__name__}, not a path, a URL, a file's bytes, a whole PIL "
        "image or a uint8 [H, W, 3] array"
    )


def _as_tiff(image: Image.Image) -> bytes:
    """Encode an image as an uncompressed TIFF, with its orientation.

    It can then be turned upright and converted by the same code as an image from a file.
    """
    plain = image.convert("RGBA") if image.has_transparency_data else image.copy()
    stream, orientation = io.BytesIO(), image.getexif().get(_ORIENTATION, 1)
    plain.save(stream, "TIFF", compression="raw", tiffinfo={_ORIENTATION: orientation})
    return stream.getvalue()
