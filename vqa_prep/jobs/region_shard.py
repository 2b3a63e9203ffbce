"""The map step of the regions stage."""

import functools
import hashlib
import json
import re
from dataclasses import asdict
from pathlib import Path

from vqa_prep.core.errors import BadRecord, VqaPrepError
from vqa_prep.core.images import ImageSource, open_images
from vqa_prep.core.records import ImageInput
from vqa_prep.jobs.heartbeats import Heartbeat
from vqa_prep.jobs.job import Stage
from vqa_prep.jobs.region_plan import read_work_list
from vqa_prep.jobs.shards import Shard
from vqa_prep.jobs.stages import confirmed_settings
from vqa_prep.regions.detectors import Detector, load_detector
from vqa_prep.store.receipts import produce
from vqa_prep.store.region_files import RegionWriter, StoredImage
from vqa_prep.store.region_summary import record_regions


def extract_shard(shard: Shard) -> None:
    produce(shard.folder, shard.path, functools.partial(_extract, shard))
    record_regions(shard.folder, shard.path, shard.fingerprint)


@functools.lru_cache(maxsize=1)
def _detector(stage_json: str) -> Detector:
    """Runners call a transform's set-up for every shard, so the model is cached here."""
    return load_detector(confirmed_settings("regions", Stage(**json.loads(stage_json))))


@functools.lru_cache(maxsize=4)
def _source(location: str, run: str) -> ImageSource:
    """Opening a zip of 80,000 images takes a second. `run` keeps a worker from a stale one."""
    return open_images(location)


def _extract(shard: Shard, path: Path) -> None:
    work_list = read_work_list(shard.folder, shard.inputs["in"])
    if work_list is None:
        raise VqaPrepError(
            f"A worker cannot read the plan in {shard.root}. Every worker needs that folder at "
            "the same path."
        )
    images, stage = work_list.images, shard.stages["regions"]
    heartbeat = Heartbeat(shard.folder, shard.path)
    heartbeat.beat(0)
    sources = {s: _source(s, shard.options["run"]) for s in {image.source for image in images}}
    digests: dict[int, str] = {}

    def read(position: int) -> bytes:
        if re.search("[\ud800-\udfff]", images[position].name):  # how Python shows such bytes
            raise BadRecord("its file name is not UTF-8; rename it")
        content = sources[images[position].source].read(images[position].name)
        digests[position] = hashlib.sha256(content).hexdigest()
        return content

    detector = _detector(json.dumps(asdict(stage)))
    results = detector.extract(
        ImageInput(image.image_id, image.name, functools.partial(read, position))
        for position, image in enumerate(images)
    )
    set_aside = []
    with RegionWriter(path.parent, stage.settings["dtype"]) as writer:
        for position, (image, result) in enumerate(zip(images, results, strict=True)):
            if isinstance(result, BadRecord):
                set_aside.append((position, str(result).rstrip(".")))
            else:
                writer.add(StoredImage(image.image_id, image.name, result, digests[position]))
            heartbeat.beat(position)
        writer.write(
            path,
            object_names=detector.object_names,
            attribute_names=detector.attribute_names,
            notes={"ran": detector.ran(), "set_aside": set_aside},
        )
