"""Match the images that a job wants with the rows that region files already hold.

A row is reused for an image with the same content and file name, so moving the data, or losing
.work/, costs a hash of each image and no extraction.
"""

from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace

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
    """Where two files hold an image, the earlier in `receipts` is used. New hashes are saved.

    The `lists` that have a receipt must come first.
    """
    match, left = Match(), dict(wanted.images)
    by_path = {receipt.path: receipt for receipt in receipts}
    for work_list in lists:
        if work_list.path in by_path:
            _take_results(
                work_list, by_path[work_list.path], left, wanted.gone, match, hashes.known
            )
        elif all(
            left.get(i.location) == i and i.source not in wanted.gone for i in work_list.images
        ):
            images = [left.pop(image.location) for image in work_list.images]
            match.pending.append(replace(work_list, images=images))

    if left and receipts:
        _match_by_content(hashes, wanted.gone, receipts, left, match)
    match.unplanned = list(left.values())
    hashes.save()
    return match


def _match_by_content(
    hashes: ImageHashes,
    gone: set[str],
    receipts: Sequence[Receipt],
    left: dict[str, ImageFile],
    match: Match,
) -> None:
    taken = set(match.rows.values())

    def free_rows() -> Iterator[tuple[Row, str, Id, str]]:
        for receipt in receipts:
            for number, (name, image_id, digest) in enumerate(_rows_of(receipt)):
                if (row := (receipt.path, number)) not in taken:
                    yield row, name, image_id, digest

    def claim(image: ImageFile, row: Row) -> None:
        match.rows[left.pop(image.location).location] = row
        taken.add(row)

    def digest_of(image: ImageFile) -> str | None:
        stamp, digest = hashes.known.get(image.location, (None, None))
        return digest if stamp == image.stamp else None

    base_names = {_base(name) for _, name, _, _ in free_rows()}
    unhashed = [i for i in left.values() if not digest_of(i) and _base(i.name) in base_names]
    for source in {image.source for image in unhashed} - gone:
        hashes.of(source, {i.name: i.stamp for i in unhashed if i.source == source})

    # If a folder was moved, its images appear under both paths. Match the new path first.
    sources = sorted(dict.fromkeys(i.source for i in left.values()), key=gone.__contains__)
    for row, name, image_id, digest in free_rows():  # the same name, id and content
        for image in filter(None, (left.get(f"{source}/{name}") for source in sources)):
            if digest_of(image) == digest and str(image.image_id) == str(image_id):
                claim(image, row)
                break

    rows: dict[tuple[str, str | None], deque[Row]] = defaultdict(
        deque
    )  # the same base name and content
    for row, name, _, digest in free_rows() if left else ():
        rows[_base(name), digest].append(row)
    for image in sorted(left.values(), key=lambda image: image.source in gone):
        if fitting := rows.get((_base(image.name), digest_of(image))):
            claim(image, fitting.popleft())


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
        image = left[image.location] if is_wanted else image  # an equal one, which is held anyway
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
