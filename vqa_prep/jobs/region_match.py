"""Match the images that a job wants with the rows that region files already hold.

A row is reused for an image with the same content and file name, so moving the data, or losing
.work/, costs a hash of each image and no extraction.
"""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from functools import cache

from vqa_prep.core.errors import BadRecord
from vqa_prep.core.images import open_images
from vqa_prep.core.progress import progress
from vqa_prep.core.records import Id
from vqa_prep.jobs.images import Image, Wanted
from vqa_prep.store.folder import WORK, Folder
from vqa_prep.store.receipts import Receipt

_HASHES = f"{WORK}/image-hashes.json"

Row = tuple[str, int]  # a region file, and a row in it
Hashes = dict[str, list[str]]  # an image's location -> its stamp and SHA-256


@dataclass(frozen=True)
class WorkList:
    """The images planned for one region file. It lies in .work/ until the folder is finished."""

    path: str
    fingerprint: str
    images: list[Image]


@dataclass
class Match:
    rows: dict[str, Row] = field(default_factory=dict)  # by location
    failed: dict[str, str] = field(default_factory=dict)  # location -> why it was set aside
    pending: list[WorkList] = field(default_factory=list)
    unplanned: list[Image] = field(default_factory=list)


def match_images(
    folder: Folder, wanted: Wanted, receipts: Sequence[Receipt], lists: Iterable[WorkList] = ()
) -> Match:
    """Earlier receipts are preferred. The folder keeps the hashes that are learnt."""
    known = folder.read_note(_HASHES) or {}
    hashes = dict(known)
    match = _match(wanted, receipts, lists, hashes)
    if hashes != known:
        folder.write_json(_HASHES, hashes)
    return match


def _match(
    wanted: Wanted, receipts: Sequence[Receipt], lists: Iterable[WorkList], hashes: Hashes
) -> Match:
    match, left = Match(), dict(wanted.images)
    by_path = {receipt.path: receipt for receipt in receipts}
    for work_list in sorted(lists, key=lambda each: each.path not in by_path):
        if work_list.path in by_path:
            _take_results(work_list, by_path[work_list.path], left, wanted.gone, match, hashes)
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
    _hash_changed([image for image in candidates if image.source not in wanted.gone], hashes)
    # A source that is gone must not keep rows from the place that it moved to.
    candidates.sort(key=lambda image: image.source in wanted.gone)

    def claim(key: Callable[[str, Id, str], Hashable]) -> None:
        rows = defaultdict(list)
        for row, name, image_id, digest in free:
            if row not in taken:
                rows[key(name, image_id, digest)].append(row)
        for image in candidates:
            stamp, digest = hashes.get(image.location, ("", ""))
            fitting = rows.get(key(image.name, image.image_id, digest))
            if fitting and stamp == image.stamp and left.pop(image.location, None):
                match.rows[image.location] = fitting.pop()
                taken.add(match.rows[image.location])

    claim(lambda name, image_id, digest: (name, str(image_id), digest))
    if left:
        claim(lambda name, _, digest: (_base(name), digest))
    match.unplanned = list(left.values())
    return match


def _take_results(
    work_list: WorkList,
    receipt: Receipt,
    left: dict[str, Image],
    gone: set[str],
    match: Match,
    hashes: Hashes,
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


def _hash_changed(images: Sequence[Image], hashes: Hashes) -> None:
    changed = [image for image in images if hashes.get(image.location, [None])[0] != image.stamp]
    if not changed:
        return
    with ExitStack() as stack, progress("checking", len(changed), "images") as advance:
        opened = cache(lambda source: stack.enter_context(closing(open_images(source))))
        for image in changed:
            try:
                content = opened(image.source).read(image.name)
                hashes[image.location] = [image.stamp, hashlib.sha256(content).hexdigest()]
            except BadRecord:
                pass  # it goes to a worker, which sets it aside with the reason
            advance(1)
