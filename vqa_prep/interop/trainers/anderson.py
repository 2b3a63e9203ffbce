"""Export the TSV of peteanderson80/bottom-up-attention: features only, in the folder's order."""

from collections.abc import Sequence

from vqa_prep.interop.contents import Contents, Image
from vqa_prep.interop.encoding import lines_file
from vqa_prep.interop.formats import ExportOptions
from vqa_prep.interop.readers.tsv import ANDERSON, tsv_line
from vqa_prep.interop.target import Output
from vqa_prep.interop.trainers.features import FIXED
from vqa_prep.interop.trainers.spec import ExportSpec


def plan(contents: Contents, options: ExportOptions) -> list[Output]:
    """Return one TSV for the images of the test splits, and one for the rest."""
    tested: set[Image] = set()
    trained: set[Image] = set()
    for split in contents.splits:
        (tested if split.name in ("test", "test_dev") else trained).update(split.images)
    groups = {
        "trainval": [i for i in contents.images if i in trained or i not in tested],
        "test2015": [i for i in contents.images if i in tested],
    }
    # Readers of a file named _36 copy each row into an array of 36, so the name must be true.
    fixed = f"_{FIXED}" if all(image.count == FIXED for image in contents.images) else ""
    return [
        _tsv(contents, images, f"{group}_resnet101_faster_rcnn_genome{fixed}.tsv")
        for group, images in groups.items()
        if images
    ]


def one_file(contents: Contents, options: ExportOptions, name: str) -> Output:
    """Return a single TSV of all images."""
    return _tsv(contents, contents.images, name)


def _tsv(contents: Contents, images: Sequence[Image], name: str) -> Output:
    return lines_file(
        name, lambda: (tsv_line(i.number, contents.read(i), ANDERSON) for i in images), len(images)
    )


SPEC = ExportSpec(plan, one_file=one_file, has_text=False)
