"""Read, decode and resize images in threads, a bounded distance ahead of the network."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice
from typing import TypeVar

import numpy as np

from vqa_prep.core.decode import decode_image
from vqa_prep.core.errors import BadRecord
from vqa_prep.core.records import ImageInput, Regions

T = TypeVar("T")


def extract_in_groups(
    images: Iterable[ImageInput],
    prepare: Callable[[ImageInput, np.ndarray], T],
    compute: Callable[[list[T]], Sequence[Regions | BadRecord]],
    group_size: int,
    threads: int,
) -> Iterator[Regions | BadRecord]:
    """Yield one result an image, in order.

    `prepare` gets each image's RGB pixels in a thread, and may raise BadRecord. `compute` gets
    up to `group_size` prepared images at a time, while the next two groups are being prepared.
    """

    def load(image: ImageInput) -> T | BadRecord:
        try:
            return prepare(image, decode_image(image.read()))
        except BadRecord as bad:
            return BadRecord(str(bad))  # without the traceback, which holds the pixels

    remaining = iter(images)
    pending: deque[Future[T | BadRecord]] = deque()
    pool = ThreadPoolExecutor(threads, thread_name_prefix="decode")
    try:
        while True:
            room = 3 * group_size - len(pending)
            pending.extend(pool.submit(load, image) for image in islice(remaining, room))
            if not pending:
                return
            group = [pending.popleft().result() for _ in range(min(group_size, len(pending)))]
            good = [item for item in group if not isinstance(item, BadRecord)]
            results = deque(compute(good) if good else ())
            for item in group:
                yield item if isinstance(item, BadRecord) else results.popleft()
    finally:
        pool.shutdown(cancel_futures=True)
