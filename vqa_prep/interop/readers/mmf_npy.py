"""Read one image's features as MMF's extractors write them: NAME.npy and NAME_info.npy."""

from typing import Any

import numpy as np

from vqa_prep.core.errors import BadRecord
from vqa_prep.core.files import open_binary
from vqa_prep.core.records import Regions
from vqa_prep.interop.readers.pickled_arrays import load_npy
from vqa_prep.interop.readers.rows import MAX_IMAGE_BYTES, checked, without_spatial

INFO_ENDING = "_info.npy"
_KEYS = ("bbox", "image_width", "image_height")
_WITH_BACKGROUND = 1601  # classes, when the extractor was run with --background


def read_mmf(location: str, info_location: str | None) -> Regions:
    """Return one image's regions, from its features file and its info file, if it has one."""
    features = _load(location)
    info = _load(info_location) if info_location else {}
    if isinstance(features, dict):  # older files hold everything in one dict
        info, features = features, features.get("features")
    if not isinstance(info, dict) or not isinstance(features, np.ndarray):
        raise BadRecord(f"it needs an array of features, and a dict in its {INFO_ENDING}")
    if missing := [key for key in _KEYS if key not in info]:
        where = INFO_ENDING if info else f"{INFO_ENDING}, which is not there,"
        raise BadRecord(f"its {where} must give {', '.join(missing)}")
    try:
        return _regions(np.ascontiguousarray(features), info)
    except (ValueError, TypeError, IndexError, OverflowError) as error:
        raise BadRecord(f"its {INFO_ENDING} does not fit its features ({error})") from None


def _load(location: str) -> Any:
    with open_binary(location) as stream:
        return load_npy(stream, MAX_IMAGE_BYTES)


def _regions(features: np.ndarray, info: dict[str, Any]) -> Regions:
    width, height, count = int(info["image_width"]), int(info["image_height"]), len(features)
    boxes = np.asarray(info["bbox"], np.float32)
    if boxes.shape[1:] == (6,):  # MMF's VinVL extractor: fractions, also appended to the features
        features, fractions = without_spatial(features)
        boxes = fractions * np.array([width, height] * 2, np.float32)
    if not boxes[count:].any():  # padded for ViLBERT
        boxes = boxes[:count]
    regions = checked(Regions(width, height, boxes, features))
    if info.get("cls_prob") is not None:
        scores = np.asarray(info["cls_prob"], np.float32)[:count]
        scores = scores[:, 1:] if scores.shape[1] == _WITH_BACKGROUND else scores
        regions.object_ids, regions.object_scores = scores.argmax(axis=1), scores.max(axis=1)
    elif "labels" in info and "scores" in info:  # VinVL's labels count from 1
        regions.object_ids = np.asarray(info["labels"], np.int64) - 1
        regions.object_scores = np.asarray(info["scores"], np.float32)
    return checked(regions)
