"""Sign pictures on a worker, and store the results in .work/ until the folder is finished."""

import functools
import hashlib
import re
import threading
from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from vqa_prep.catalog.signatures import signed_path, signing_key
from vqa_prep.core.errors import BadRecord, VqaPrepError
from vqa_prep.core.processes import decoding_map
from vqa_prep.engine.heartbeats import Heartbeat
from vqa_prep.engine.shards import Shard
from vqa_prep.engine.workspace import write_table
from vqa_prep.images.signature import sign
from vqa_prep.images.sources import ImageFile, ImageSource, open_images
from vqa_prep.store.folder import Folder
from vqa_prep.store.image_table import SCHEMA
from vqa_prep.store.receipts import produce, record

_OPENING = threading.Lock()  # so that the decoding threads do not each open the same zip

Result = dict[str, Any] | str  # the columns that an image's content decides, or why it is of no use


def listed_images(shard: Shard) -> list[ImageFile]:
    """Return the images that a shard is to work on."""
    note = shard.folder.read_note(shard.input)
    if note is None:
        raise VqaPrepError(
            f"A worker cannot read the plan in {shard.root}. Every worker needs that folder at "
            "the same path."
        )
    return [ImageFile(*each) for each in note["images"]]


def read_image(shard: Shard, image: ImageFile) -> bytes:
    """Return the file of one of a shard's images, or raise BadRecord."""
    if re.search("[\ud800-\udfff]", image.location):  # Python's stand-ins for non-UTF-8 bytes
        raise BadRecord("its file name is not UTF-8; rename it")
    with _OPENING:
        source = _open_source(image.source, shard.options["run"])
    return source.read(image.name)


@functools.lru_cache(maxsize=4)
def _open_source(location: str, run: str) -> ImageSource:
    """Open a folder or archive of images, and cache it: a zip of 80,000 takes a second to open.

    `run` differs between commands, so that each command opens the source anew.
    """
    return open_images(location)


def sign_image(
    shard: Shard, image: ImageFile, content: bytes | None = None, pixels: np.ndarray | None = None
) -> Result:
    """Sign one of a shard's images. Give its `content` and its `pixels` if they are at hand."""
    try:
        content = read_image(shard, image) if content is None else content
        return sign(content, pixels)._asdict() | {"sha256": hashlib.sha256(content).hexdigest()}
    except BadRecord as bad:
        return str(bad).rstrip(".")


def sign_shard(shard: Shard) -> None:
    """Sign a shard's images in threads, and store the results."""
    heartbeat, images = Heartbeat(shard.folder, shard.path), listed_images(shard)
    results: dict[ImageFile, Result] = {}
    with decoding_map() as each:
        signed = each(functools.partial(sign_image, shard), images)
        for image, result in zip(images, signed, strict=True):
            results[image] = result
            heartbeat.beat(len(results))
    store_signed(shard.folder, results)
    shard.report_done()


def store_signed(folder: Folder, results: Mapping[ImageFile, Result]) -> None:
    """Store the signed images as rows, and the others' reasons in that file's receipt."""
    rows = [image._asdict() | row for image, row in results.items() if isinstance(row, dict)]
    failed = [(image, why) for image, why in results.items() if isinstance(why, str)]
    table = pa.Table.from_pylist(rows, SCHEMA.append(pa.field("stamp", pa.string())))
    produce(folder, path := signed_path([*results]), functools.partial(write_table, table))
    record(folder, path, "images", signing_key(), len(rows), failed=failed)
