"""Leave out the training questions whose picture is also somewhere else: `--exclude OTHER`.

A job stores each OTHER as an absolute location, or as `split:NAME`.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from vqa_prep.catalog.others import store_other
from vqa_prep.catalog.plan import Compute, SigningPlan
from vqa_prep.catalog.signatures import joined_texts
from vqa_prep.core import files
from vqa_prep.core.errors import UsageError
from vqa_prep.core.files import real_location
from vqa_prep.core.logs import log
from vqa_prep.core.split_names import find_split, is_training
from vqa_prep.core.streams import input_exists
from vqa_prep.engine.splits import Split
from vqa_prep.engine.workspace import Workspace, read_table
from vqa_prep.jobs.inputs import write_chunk

EXCLUDED, _SPLIT = "by --exclude", "split:"
_LIFT = "To lift the folder's exclusions, give --exclude ''."


def choose_excluded(
    typed: Sequence[str], stored: list[str], splits: Mapping[str, str | None]
) -> list[str]:
    """Return the folder's exclusions with the typed ones added. An empty text lifts the former.

    `splits` has the place of each split's pictures.
    """
    chosen = [] if "" in typed else list(stored)
    for text in filter(None, typed):
        name, place = find_split(text.removeprefix(_SPLIT), splits), files.absolute(text)
        is_split = name in splits and "/" not in text
        is_place = not text.startswith(_SPLIT) and input_exists(place)
        if is_split and is_place:
            if real_location(place) != real_location(splits[name] or "."):
                raise UsageError(
                    f"--exclude {text} may mean the split or the path. Write --exclude "
                    f"{_SPLIT}{name} or --exclude ./{text}."
                )
        elif not is_split and not is_place and place not in stored:
            raise UsageError(
                f"--exclude {text}: there is no such path, and the splits are "
                f"{', '.join(splits)}. Give a split, a prepared folder, or a folder or zip of "
                "pictures."
            )
        chosen.append(_SPLIT + name if is_split else place)
    return list(dict.fromkeys(chosen))


@dataclass
class Exclusion:
    """Finds the questions that one job leaves out. `signing` is None if it has no pictures."""

    work: Workspace
    splits: list[Split]
    signing: SigningPlan | None
    compute: Compute
    shard_size: int | None

    def apply(self, others: Sequence[str], galleries: Sequence[str]) -> list[Split]:
        """Return the splits without those questions, and take them out of the wanted images."""
        training = [split for split in self.splits if is_training(split.name)]
        if not [split for split in training if [*others] != [_SPLIT + split.name]]:
            raise UsageError(
                "--exclude leaves questions out of the training splits, whose names start with "
                f"train, and the folder has no other than those that it names. {_LIFT}"
            )
        if self.signing:
            self.signing.sign_now(self.compute, self.shard_size)
        found = {split.name: np.zeros(split.rows, bool) for split in training}
        for other in others:
            for name, is_shared in self._shared_with(other, training).items():
                found[name] |= is_shared
        if all(each.all() for each in found.values()):
            named = ", ".join(other.removeprefix(_SPLIT) for other in others)
            raise UsageError(
                f"Every training question has a picture of {named}, so --exclude would leave none. "
                "Check that it names the pictures that you score on."
            )
        before = self._used_images()
        splits = [self._without(s, found[s.name]) if s.name in found else s for s in self.splits]
        if self.signing:
            wanted, whole = self.signing.wanted, set(map(real_location, galleries))
            unused = np.setdiff1d(before, self._used_images()).tolist()
            wanted.excluded = {n for n in unused if wanted.images.sources[n] not in whole}
        return splits

    def _images_of(self, split: str) -> np.ndarray | None:
        """Return the number of each question's picture, or None if the split has no pictures."""
        lookup = self.signing.wanted.splits.get(split) if self.signing else None
        return np.concatenate([np.zeros(0, int), *lookup.chunks]) if lookup else None

    def _used_images(self, splits: Sequence[Split] = ()) -> np.ndarray:
        """Return the numbers of the pictures of these splits, or of all."""
        each = (self._images_of(split.name) for split in splits or self.splits)
        numbers = np.concatenate([np.zeros(0, int), *(one for one in each if one is not None)])
        return np.unique(numbers[numbers >= 0])

    def _shared_with(self, other: str, training: list[Split]) -> dict[str, np.ndarray]:
        """Mark, in each training split, the questions whose picture is in `other`."""
        bare = [split for split in training if split.rows and self._images_of(split.name) is None]
        if not other.startswith(_SPLIT):
            if bare or not self.signing:
                raise UsageError(
                    f"Split {(bare or training)[0].name} has no pictures to compare with those of "
                    f"{other}. Give them with --images. {_LIFT}"
                )
            digests = store_other(self.work, other, self.compute, self.shard_size)
            self.signing.refresh()
            return self._by_pictures(self.signing, training, digests)
        theirs = next((s for s in self.splits if _SPLIT + s.name == other), None)
        if theirs is None:
            raise UsageError(f"The folder excludes {other}, and has no such split now. {_LIFT}")
        ours = [split for split in training if split is not theirs]
        found = {}
        if self.signing and self._images_of(theirs.name) is not None:
            digests = self.signing.digests.take(self._used_images([theirs]))
            found = self._by_pictures(self.signing, ours, digests)
        return found | {s.name: self._by_ids(s, theirs) for s in ours if s.name not in found}

    def _by_pictures(
        self, signing: SigningPlan, splits: list[Split], theirs: pa.ChunkedArray
    ) -> dict[str, np.ndarray]:
        """Mark the questions whose picture is a copy of one that has a hash in `theirs`."""
        ours, left = self._used_images(splits), self._used_images()
        digests = joined_texts([signing.digests.take(left), theirs])
        if unsigned := (signing.signatures.places(digests) < 0).sum() - digests.null_count:
            log.warning(
                f"--exclude finds only equal files for {unsigned:,} pictures, which were gone "
                "before they were signed."
            )
        shared = np.zeros(0, int)
        # Taking pictures away can regroup borderline copies, so look again until none is found.
        while True:
            groups = signing.signatures.groups(joined_texts([signing.digests.take(left), theirs]))
            own, other = groups[: len(left)], groups[len(left) :]
            is_shared = (own >= 0) & np.isin(own, other) & np.isin(left, ours)
            if not is_shared.any():
                break
            shared, left = np.append(shared, left[is_shared]), left[~is_shared]
        numbers = {split.name: self._images_of(split.name) for split in splits}
        return {name: np.isin(each, shared) for name, each in numbers.items() if each is not None}

    def _by_ids(self, split: Split, other: Split) -> np.ndarray:
        """Mark the questions whose image id is also in `other`."""
        for each in (each for each in (split, other) if "image_id" not in each.columns):
            raise UsageError(
                f"Split {each.name} has neither pictures nor image ids for --exclude to compare. "
                f"Name its column of images with --image-column. {_LIFT}"
            )
        log.warning(
            f"--exclude compares the image ids of {split.name} and {other.name}, since the "
            "pictures of both are not there."
        )
        ours, theirs = (self._ids(each) for each in (split, other))
        return pc.is_in(ours, theirs, skip_nulls=True).to_numpy()

    def _ids(self, split: Split) -> pa.ChunkedArray:
        parts = split.tables(self.work.folder, ["image_id"])
        return joined_texts(rows["image_id"] for rows in parts)

    def _without(self, split: Split, is_out: np.ndarray) -> Split:
        """Return a split without the marked questions, and drop them from its images' lookup."""
        if not is_out.any():
            return split
        kept = np.split(~is_out, np.cumsum(split.chunk_rows)[:-1])
        chunks = [
            chunk if keep.all() else write_chunk(self.work, self._read(chunk).filter(keep))
            for chunk, keep in zip(split.chunks, kept, strict=True)
            if keep.any()
        ]
        if self.signing and (lookup := self.signing.wanted.splits.get(split.name)):
            pairs = zip(lookup.chunks, kept, strict=True)
            lookup.chunks = [numbers[keep] for numbers, keep in pairs if keep.any()]
        count = split.left_out.get(EXCLUDED, 0) + int(is_out.sum())
        rows = [int(keep.sum()) for keep in kept if keep.any()]
        left_out = split.left_out | {EXCLUDED: count}
        return replace(split, chunks=chunks, chunk_rows=rows, left_out=left_out)

    def _read(self, chunk: str) -> pa.Table:
        return read_table(self.work.folder, chunk)
