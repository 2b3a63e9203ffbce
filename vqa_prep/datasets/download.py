"""Fetch a dataset's official zips. The shipped configs read them without unpacking."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from vqa_prep.core import files
from vqa_prep.core.errors import UsageError
from vqa_prep.core.logs import log
from vqa_prep.core.transfer import check_mirror, download_zip

_VQA = "https://s3.amazonaws.com/cvmlp/vqa/mscoco/vqa"
_OKVQA = "https://okvqa.allenai.org/static/data"
_COCO = "http://images.cocodataset.org/zips"


@dataclass(frozen=True)
class Archive:
    """One zip of a dataset: where it lies, its split, and whether it holds images."""

    host: str
    name: str
    split: str
    images: bool = False


def _vqa(prefix: str) -> list[Archive]:
    return [
        *(
            Archive(_VQA, f"{prefix}{kind}_{split.title()}_mscoco.zip", split)
            for split in ("train", "val")
            for kind in ("Questions", "Annotations")
        ),
        Archive(_VQA, f"{prefix}Questions_Test_mscoco.zip", "test"),
        *_COCO_2014,
        Archive(_COCO, "test2015.zip", "test", images=True),
    ]


_COCO_2014 = [Archive(_COCO, f"{split}2014.zip", split, images=True) for split in ("train", "val")]

# The small files come first, so that work on the text can start while the images arrive.
DATASETS = {
    "vqa2": _vqa("v2_"),
    "vqa1": _vqa(""),
    "okvqa": [
        *(
            Archive(_OKVQA, name.format(split), split)
            for split in ("train", "val")
            for name in (
                "OpenEnded_mscoco_{}2014_questions.json.zip",
                "mscoco_{}2014_annotations.json.zip",
            )
        ),
        *_COCO_2014,
    ],
}


def plan(
    name: str, splits: Sequence[str] = (), images: bool = True, mirror: str | None = None
) -> dict[str, str]:
    """Return the URL of each file to fetch, by name. A mirror holds all of them in one folder."""
    if name not in DATASETS:
        raise UsageError(
            f"download knows {', '.join(DATASETS)}, not {name!r}. "
            "Get other datasets from their own sites."
        )
    if mirror is not None:
        check_mirror(mirror, "--mirror")
    known = dict.fromkeys(archive.split for archive in DATASETS[name])
    wanted = [split.replace("-", "_").replace("test_dev", "test") for split in splits]
    for split in wanted:
        if split not in known:
            raise UsageError(f"{name} has no split {split!r}. Use: {', '.join(known)}.")
    return {
        archive.name: f"{(mirror or archive.host).rstrip('/')}/{archive.name}"
        for archive in DATASETS[name]
        if archive.split in (wanted or known) and (images or not archive.images)
    }


def download(urls: dict[str, str], root: str) -> list[Path]:
    """Fetch what `root` lacks, and return the path of every file."""
    if files.is_url(root):
        raise UsageError(f"-o {root}: download writes to a local folder.")
    paths = [Path(root) / name for name in urls]
    for url, path in zip(urls.values(), paths, strict=True):
        if not download_zip(url, path):
            log.info(f"{path.name}: already there")
    return paths
