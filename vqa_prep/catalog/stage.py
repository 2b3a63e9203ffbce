"""The images stage. Its shards are planned from the pictures, by `catalog.plan`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import pyarrow as pa

from vqa_prep.core.progress import counted
from vqa_prep.engine.shards import Shard
from vqa_prep.engine.stage import Stage


@dataclass(frozen=True)
class ImageSettings:
    """The settings of the `[images]` section, which has none."""


class ImageStage(Stage[ImageSettings]):
    """Signs each picture, so that its copies can be found, and lists the pictures in a table."""

    name = "images"
    settings_type = ImageSettings
    columns: ClassVar = {"image_row": pa.int32()}
    unit = "images"

    def run(self, shards: Sequence[Shard]) -> None:
        from vqa_prep.catalog.worker import sign_shard

        for shard in shards:
            sign_shard(shard)

    @classmethod
    def describe(cls, entry: dict[str, Any]) -> str:
        line = f"{counted(entry['images'], 'images')}, with sizes, days and signatures"
        if unsigned := entry["unsigned"]:
            line += f"; {unsigned:,} were gone before they were signed, and match only equal files"
        return line
