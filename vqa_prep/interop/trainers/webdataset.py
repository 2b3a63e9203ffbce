"""WebDataset shards: one sample an image, with all its questions, so no feature is stored twice."""

import io
import json
import tarfile
from collections.abc import Iterator
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from vqa_prep.interop.contents import Contents, Image, Split
from vqa_prep.interop.formats import ExportOptions
from vqa_prep.interop.target import Output

IMAGES_PER_SHARD = 2000  # about 300 MB of 36 float16 regions each
_INTERNAL = ("image", "number", "region_file", "region_row")


def plan(contents: Contents, options: ExportOptions) -> list[Output]:
    splits = {split.name: split for split in contents.splits}

    @lru_cache(1)  # shards are written split by split
    def questions(name: str) -> dict[Image, list[str]]:
        """Questions lie in input order, so grouping them holds one split's text in memory."""
        grouped: dict[Image, list[str]] = {}
        for row in contents.questions(splits[name], *contents.columns):
            record = {column: value for column, value in row.items() if column not in _INTERNAL}
            grouped.setdefault(row["image"], []).append(json.dumps(record))
        return grouped

    def write(split: Split, rows: range, path: Path) -> None:
        with tarfile.open(path, "w", format=tarfile.USTAR_FORMAT) as archive:
            for row in rows:
                image = split.images[row]
                for ending, data in _sample(contents, image, questions(split.name).get(image, [])):
                    # A key ends at its first dot, so it cannot be the image's name.
                    member = tarfile.TarInfo(f"{split.name}_{row:09d}.{ending}")
                    member.size = len(data)
                    archive.addfile(member, io.BytesIO(data))

    size, outputs = options.shard_size or IMAGES_PER_SHARD, []
    for split in contents.splits:
        for number, start in enumerate(range(0, len(split.images), size)):
            rows = range(start, min(start + size, len(split.images)))
            name, reads = f"{split.name}-{number:06d}.tar", len(rows) * contents.has_regions
            outputs.append(Output(name, partial(write, split, rows), reads))
    return outputs + [
        Output(entry.path, partial(_copy, contents, entry.path))
        for entry in contents.manifest.files
        if entry.stage == "vocab"
    ]


def _sample(contents: Contents, image: Image, questions: list[str]) -> Iterator[tuple[str, bytes]]:
    about: dict[str, Any] = {"image_id": image.id}
    arrays = {}
    if contents.has_regions:
        regions = contents.read(image)
        about |= {"image_name": image.name, "width": regions.width, "height": regions.height}
        arrays = {k: v for k, v in vars(regions).items() if isinstance(v, np.ndarray)}
    yield "json", f'{json.dumps(about)[:-1]}, "questions": [{", ".join(questions)}]}}'.encode()
    for name, values in arrays.items():
        buffer = io.BytesIO()
        np.save(buffer, values)
        yield f"{name}.npy", buffer.getvalue()


def _copy(contents: Contents, name: str, path: Path) -> None:
    path.write_bytes(contents.folder.read_bytes(name))
