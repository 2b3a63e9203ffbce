"""Read, decode and resize images in threads, a bounded distance ahead of the network."""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from itertools import islice
from typing import TypeVar

import numpy as np

from vqa_prep.core.errors import BadRecord
from vqa_prep.core.records import ImageInput
from vqa_prep.images.decode import decode_image

Prepared = TypeVar("Prepared")
Result = TypeVar("Result")
GROUPS_AHEAD = 2  # how many groups are decoded ahead, for each computing thread (lane)


def extract_in_groups(
    shards: Iterable[Iterable[ImageInput]],
    prepare: Callable[[ImageInput, np.ndarray], Prepared],
    compute: Callable[[list[Prepared]], Sequence[Result | BadRecord]],
    group_size: int,
    threads: int,
    lanes: int = 1,
) -> Generator[Result | BadRecord, None, None]:
    """Yield one result an image, in order, reading ahead from one shard into the next.

    `prepare` gets each image's RGB pixels in one of `threads`, and may raise BadRecord. `compute`
    gets up to `group_size` prepared images at a time: in the caller's thread or, with several
    `lanes`, in that many threads.
    """

    def load(image: ImageInput) -> Prepared | BadRecord:
        try:
            pixels = decode_image(content := image.read())
            if image.on_decoded:
                image.on_decoded(content, pixels)
            return prepare(image, pixels)
        except BadRecord as bad:
            return BadRecord(str(bad))  # without the traceback, which holds the pixels

    def finish(loads: list[Future[Prepared | BadRecord]]) -> list[Result | BadRecord]:
        group = [each.result() for each in loads]
        good = [item for item in group if not isinstance(item, BadRecord)]
        results = deque(compute(good) if good else ())
        return [item if isinstance(item, BadRecord) else results.popleft() for item in group]

    def start(group: list[ImageInput]) -> Callable[[], list[Result | BadRecord]]:
        loads = [decoding.submit(load, image) for image in group]
        return computing.submit(finish, loads).result if lanes > 1 else partial(finish, loads)

    decoding = ThreadPoolExecutor(threads, thread_name_prefix="decode")
    computing = ThreadPoolExecutor(lanes, thread_name_prefix="lane")
    groups = _groups(shards, group_size)
    try:
        pending = deque(map(start, islice(groups, GROUPS_AHEAD * lanes)))
        while pending:
            pending.extend(map(start, islice(groups, 1)))
            yield from pending.popleft()()
    finally:
        computing.shutdown(cancel_futures=True)
        decoding.shutdown(cancel_futures=True)


def _groups(shards: Iterable[Iterable[ImageInput]], size: int) -> Iterator[list[ImageInput]]:
    """Yield the images in batches of up to `size`, none of which spans two shards.

    A shard then has the same batches, and so the same rounding, wherever a job resumes.
    """
    for images in map(iter, shards):
        while group := list(islice(images, size)):
            yield group
