"""Extract one worker's shards, as one stream of images.

While a shard's last images are on the GPU, the next shard's are being decoded, and the shards
before it are being written in other threads. Each shard is still published by itself.
"""

import functools
import hashlib
import json
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import asdict
from typing import Any

import numpy as np

from vqa_prep.catalog.worker import Result, listed_images, read_image, sign_image, store_signed
from vqa_prep.core.errors import BadRecord
from vqa_prep.core.processes import Background
from vqa_prep.core.records import ImageInput, Regions
from vqa_prep.engine.heartbeats import Heartbeat
from vqa_prep.engine.shards import Shard
from vqa_prep.engine.stage import Stage
from vqa_prep.images import decode
from vqa_prep.images.sources import ImageFile
from vqa_prep.regions.detectors import Detector, load_detector
from vqa_prep.regions.settings import RegionSettings
from vqa_prep.store.receipts import produce
from vqa_prep.store.region_files import RegionWriter, StoredImage
from vqa_prep.store.region_summary import record_regions

SHARDS_WRITTEN_AT_ONCE = 2  # one thread cannot write and hash as fast as a GPU gives `grid`
_loaded: dict[str, Detector] = {}


def extract_shards(stage: Stage[RegionSettings], shards: Sequence[Shard]) -> None:
    """Extract the regions of these shards of images, and write each shard's file into the folder.

    If a shard's file exists already, it is only recorded as done.
    """
    todo: deque[_ShardImages] = deque()
    for shard in shards:
        if shard.folder.exists(shard.path):  # its worker died before it wrote the receipt
            _mark_done(shard)
        else:
            todo.append(_ShardImages(shard))
    if not todo:
        return
    detector, dtype = cached_detector(stage), stage.settings.dtype
    with closing(Background(SHARDS_WRITTEN_AT_ONCE)) as publisher:
        # If a shard fails its check against float32, the detector falls back to a slower way, and
        # extraction starts again from that shard.
        while todo:
            waiting = deque(todo)
            feed = (waiting.popleft() for _ in range(len(waiting)))  # lets finished shards be freed
            with closing(detector.extract_shards(feed, dtype)) as results:
                while todo and _collect(todo[0], results, detector, dtype, publisher):
                    todo.popleft()


def cached_detector(stage: Stage[RegionSettings]) -> Detector:
    """Return the stage's detector, loading it only if the last call had other settings or weights.

    The cache is global, because each list of shards arrives with its own copy of the stage.
    """
    key = json.dumps(asdict(stage.record))
    if key not in _loaded:
        _loaded.clear()
        stage.check_unchanged()
        _loaded[key] = load_detector(stage.settings)
    return _loaded[key]


class _ShardImages:
    """A shard's images as a detector takes them. It hashes and signs each one that is read."""

    def __init__(self, shard: Shard) -> None:
        self.shard = shard
        self.digests: dict[int, str] = {}
        self.signed: dict[int, Result] = {}
        self.several_frames: set[str] = set()

    @functools.cached_property
    def images(self) -> list[ImageFile]:
        return listed_images(self.shard)

    def __iter__(self) -> Iterator[ImageInput]:
        for position, image in enumerate(self.images):
            read = functools.partial(self._read, position)
            sign = functools.partial(self._sign, position)
            yield ImageInput(image.image_id, image.name, read, sign)

    def _read(self, position: int) -> bytes:
        content = read_image(self.shard, image := self.images[position])
        self.digests[position] = hashlib.sha256(content).hexdigest()
        if decode.has_several_frames(content):
            self.several_frames.add(image.name)
        return content

    def _sign(self, position: int, content: bytes, pixels: np.ndarray) -> None:
        self.signed[position] = sign_image(self.shard, self.images[position], content, pixels)

    def signature(self, position: int) -> Result:
        """Return an extracted image's result. Another package's detector may have decoded it."""
        return self.signed.get(position) or sign_image(self.shard, self.images[position])


def _collect(
    work: _ShardImages,
    results: Iterator[Regions | BadRecord],
    detector: Detector,
    dtype: str,
    publisher: Background,
) -> bool:
    """Take one shard's results, and write its file unless they fail the detector's check."""
    shard, set_aside, signed = work.shard, [], {}
    heartbeat = Heartbeat(shard.folder, shard.path)
    heartbeat.beat(0)
    with shard.folder.scratch() as scratch, ExitStack() as unless_published:
        writer = RegionWriter(scratch.parent, dtype)
        unless_published.enter_context(writer)
        for position, image in enumerate(work.images):
            result = next(results)
            if isinstance(result, BadRecord):
                set_aside.append((position, str(result).rstrip(".")))
            else:
                writer.add(StoredImage(image.image_id, image.name, result, work.digests[position]))
                signed[image] = work.signature(position)
            heartbeat.beat(position)
            publisher.raise_if_failed()
        ran = detector.finish_shard()
        if ran is None:
            return False
        publisher.start(
            _publish,
            shard,
            writer,
            signed,
            object_names=detector.object_names,
            attribute_names=detector.attribute_names,
            notes={
                "ran": ran | {"decoding": decode.VERSION},
                "path": shard.path,
                "set_aside": set_aside,
                "several_frames": sorted(work.several_frames),
            },
        )
        unless_published.pop_all()
    return True


def _publish(
    shard: Shard, writer: RegionWriter, signed: dict[ImageFile, Result], **details: Any
) -> None:
    with writer:
        store_signed(shard.folder, signed)
        produce(shard.folder, shard.path, functools.partial(writer.write, **details))
    _mark_done(shard)


def _mark_done(shard: Shard) -> None:
    """Record a finished shard in the folder, and report it as done."""
    record_regions(shard.folder, shard.path, shard.fingerprint)
    shard.report_done()
