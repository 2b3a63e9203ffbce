"""Match the images that a job wants with the rows that region files already hold.

A row is reused for an image with the same content and file name, so moving the data, or losing
.work/, costs a hash of each image and no extraction.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field

from vqa_prep.core.records import Id
from vqa_prep.engine.image_hashes import ImageHashes
from vqa_prep.regions.planning.wanted import ImageFile, Wanted
from vqa_prep.store.receipts import Receipt

Row = tuple[str, int]  # a region file, and a row in it


@dataclass(frozen=True)
class WorkList:
    """The images planned for one region file. It lies in .work/ until the folder is finished."""

    path: str
    fingerprint: str
    images: list[ImageFile]


@dataclass
class Match:
    rows: dict[str, Row] = field(default_factory=dict)  # by location
    failed: dict[str, str] = field(default_factory=dict)  # location -> why it was set aside
    pending: list[WorkList] = field(default_factory=list)
    unplanned: list[ImageFile] = field(default_factory=list)


def match_images(
    hashes: ImageHashes, wanted: Wanted, receipts: Sequence[Receipt], lists: Iterable[WorkList] = ()
) -> Match:
    """Where two files hold an image, the earlier in `receipts` is used. New hashes are saved."""
    match, left = Match(), dict(wanted.images)
    by_path = {receipt.path: receipt for receipt in receipts}
    for work_list in sorted(lists, key=lambda each: each.path not in by_path):
        if work_list.path in by_path:
            _take_results(
                work_list, by_path[work_list.path], left, wanted.gone, match, hashes.known
            )
        elif all(
            left.get(i.location) == i and i.source not in wanted.gone for i in work_list.images
        ):
            match.pending.append(work_list)
            for image in work_list.images:
                del left[image.location]

    taken = set(match.rows.values())
    free = [
        ((receipt.path, row), name, image_id, digest)
        for receipt in reversed(receipts)  # popped from the end
        for row, (name, image_id, digest) in reversed(list(enumerate(_rows_of(receipt))))
        if (receipt.path, row) not in taken
    ]
    base_names = {_base(name) for _, name, _, _ in free}
    candidates = [image for image in left.values() if _base(image.name) in base_names]
    for source in {image.source for image in candidates} - wanted.gone:
        hashes.of(source, {i.name: i.stamp for i in candidates if i.source == source})
    # If a folder was moved, its images appear under both paths. Match the new path first.
    candidates.sort(key=lambda image: image.source in wanted.gone)

    def claim(key: Callable[[str, Id, str], Hashable]) -> None:
        rows = defaultdict(list)
        for row, name, image_id, digest in free:
            if row not in taken:
                rows[key(name, image_id, digest)].append(row)
        for image in candidates:
            stamp, digest = hashes.known.get(image.location, ("", ""))
            fitting = rows.get(key(image.name, image.image_id, digest))
            if fitting and stamp == image.stamp and left.pop(image.location, None):
                match.rows[image.location] = fitting.pop()
                taken.add(match.rows[image.location])

    claim(lambda name, image_id, digest: (name, str(image_id), digest))
    if left:
        claim(lambda name, _, digest: (_base(name), digest))
    match.unplanned = list(left.values())
    hashes.save()
    return match


def _take_results(
    work_list: WorkList,
    receipt: Receipt,
    left: dict[str, ImageFile],
    gone: set[str],
    match: Match,
    hashes: dict[str, list[str]],
) -> None:
    failures = dict(receipt.details["notes"]["set_aside"])
    row = 0
    for position, image in enumerate(work_list.images):
        is_wanted = left.get(image.location) == image and image.source not in gone
        if position in failures:
            if is_wanted:
                match.failed[image.location] = failures[position]
        else:
            if is_wanted or image.location not in hashes:
                hashes[image.location] = [image.stamp, receipt.details["sha256s"][row]]
            if is_wanted:
                match.rows[image.location] = (receipt.path, row)
            row += 1
        if is_wanted:
            del left[image.location]


def _rows_of(receipt: Receipt) -> Iterable[tuple[str, Id, str]]:
    details = receipt.details
    return zip(details["names"], details["ids"], details["sha256s"], strict=True)


def _base(name: str) -> str:
    return name.rpartition("/")[2]
