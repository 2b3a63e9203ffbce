"""Extract one worker's shards, as one stream of images.

While a shard's last images are on the GPU, the next shard's are being decoded, and the shards
before it are being written in other threads. Each shard is still published by itself.
"""

import functools
import hashlib
import json
import re
import threading
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import asdict
from typing import Any

from vqa_prep.core.errors import BadRecord, VqaPrepError
from vqa_prep.core.processes import Background
from vqa_prep.core.records import ImageInput, Regions
from vqa_prep.engine.heartbeats import Heartbeat
from vqa_prep.engine.shards import Shard
from vqa_prep.engine.stage import Stage
from vqa_prep.images import decode
from vqa_prep.images.sources import ImageFile, ImageSource, open_images
from vqa_prep.regions.detectors import Detector, load_detector
from vqa_prep.regions.planning.shards import read_work_list
from vqa_prep.regions.settings import RegionSettings
from vqa_prep.store.receipts import produce
from vqa_prep.store.region_files import RegionWriter, StoredImage
from vqa_prep.store.region_summary import record_regions

SHARDS_WRITTEN_AT_ONCE = 2  # one thread cannot write and hash as fast as a GPU gives `grid`
_OPENING = threading.Lock()  # so that the decoding threads do not each open the same zip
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


@functools.lru_cache(maxsize=4)
def _open_source(location: str, run: str) -> ImageSource:
    """Open a folder or archive of images, and cache it: a zip of 80,000 takes a second to open.

    `run` differs between commands, so that each command opens the source anew.
    """
    return open_images(location)


class _ShardImages:
    """A shard's images as a detector takes them. It keeps the hash of each one that is read."""

    def __init__(self, shard: Shard) -> None:
        self.shard = shard
        self.digests: dict[int, str] = {}
        self.several_frames: set[str] = set()

    @functools.cached_property
    def images(self) -> list[ImageFile]:
        work_list = read_work_list(self.shard.folder, self.shard.input)
        if work_list is None:
            raise VqaPrepError(
                f"A worker cannot read the plan in {self.shard.root}. Every worker needs that "
                "folder at the same path."
            )
        return work_list.images

    def __iter__(self) -> Iterator[ImageInput]:
        for position, image in enumerate(self.images):
            yield ImageInput(image.image_id, image.name, functools.partial(self._read, position))

    def _read(self, position: int) -> bytes:
        image = self.images[position]
        if re.search("[\ud800-\udfff]", image.name):  # Python's stand-ins for non-UTF-8 bytes
            raise BadRecord("its file name is not UTF-8; rename it")
        with _OPENING:
            source = _open_source(image.source, self.shard.options["run"])
        content = source.read(image.name)
        self.digests[position] = hashlib.sha256(content).hexdigest()
        if decode.has_several_frames(content):
            self.several_frames.add(image.name)
        return content


def _collect(
    work: _ShardImages,
    results: Iterator[Regions | BadRecord],
    detector: Detector,
    dtype: str,
    publisher: Background,
) -> bool:
    """Take one shard's results, and write its file unless they fail the detector's check."""
    shard, set_aside = work.shard, []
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
            heartbeat.beat(position)
            publisher.raise_if_failed()
        ran = detector.finish_shard()
        if ran is None:
            return False
        publisher.start(
            _publish,
            shard,
            writer,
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


def _publish(shard: Shard, writer: RegionWriter, **details: Any) -> None:
    with writer:
        produce(shard.folder, shard.path, functools.partial(writer.write, **details))
    _mark_done(shard)


def _mark_done(shard: Shard) -> None:
    """Record a finished shard in the folder, and report it as done."""
    record_regions(shard.folder, shard.path, shard.fingerprint)
    shard.report_done()
