"""Find the pictures that a folder's splits share, and word the findings on them."""

import hashlib
import shlex
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np

from vqa_prep.core import files
from vqa_prep.core.split_names import is_training
from vqa_prep.core.streams import input_exists
from vqa_prep.core.version import __version__
from vqa_prep.report import limits
from vqa_prep.report.pictures import add_pictures
from vqa_prep.report.rows import POINTERS, PictureNumbers, read_rows
from vqa_prep.report.wording import Finding, Row, listed
from vqa_prep.store.folder import WORK, Folder
from vqa_prep.store.image_table import signature_parts
from vqa_prep.store.manifest import Manifest

_NOTE = f"{WORK}/copies.json"
_SHOWN = ["question_id", *POINTERS]
_NAMED = 2  # pairs, in a finding's text


@dataclass(frozen=True)
class _Side:
    """The distinct pictures of one split, or its distinct image ids."""

    split: str
    numbers: np.ndarray
    questions: np.ndarray  # the place of the first question on each
    groups: np.ndarray  # a picture and its copies have one number here


@dataclass(frozen=True)
class _Overlap:
    """Two splits that share pictures or ids. If one is trained on, it is `first`."""

    first: _Side
    second: _Side
    count: int  # of the second's pictures

    def __str__(self) -> str:
        first, second = self.first.split, self.second.split
        share = f"{self.count:,} of {len(self.second.numbers):,}"
        return f"between {first} and {second}: {share} in {second}"


def overlap_findings(
    folder: Folder, manifest: Manifest, pictures: PictureNumbers, save: bool
) -> Iterator[Finding]:
    """Yield the findings on splits that share pictures, or else image ids, and should not.

    With `save`, the copies that are found are noted in the folder, for later calls.
    """
    names = sorted({**pictures.by_id, **pictures.by_file}, key=lambda n: not n.startswith("train"))
    # VQA's test-dev is a part of its test split, and training sets may be parts of each other.
    pairs = [
        pair
        for pair in combinations(names, 2)
        if not pair[1].startswith("train") and {*pair} != {"test", "test_dev"}
    ]
    by_file = {pair: {*pair} <= pictures.by_file.keys() for pair in pairs}
    if seen := [pair for pair in pairs if by_file[pair]]:
        sides = _with_copies(folder, manifest, _sides(pictures.by_file), save)
        for overlaps in _overlaps(sides, seen):
            yield _finding(folder, manifest, overlaps, sides, by_id=False)
    if unseen := [pair for pair in pairs if pair[0].startswith("train") and not by_file[pair]]:
        sides = _sides(pictures.by_id)
        for overlaps in _overlaps(sides, unseen):
            yield _finding(folder, manifest, overlaps, sides, by_id=True)


def exclusion_command(folder: Folder, manifest: Manifest, splits: Sequence[str]) -> str:
    """Return the command that leaves the pictures of some splits out of the training splits."""
    words = ["vqa-prep", "prepare", folder.root, "-o", folder.root]
    if any("images" in split.get("sources", {}) for split in manifest.splits.values()):
        words += ["--stages", "images"]  # so that no detector is loaded
    for split in splits:  # a file of the split's name, in this directory, would be ambiguous
        words += ["--exclude", f"split:{split}" if input_exists(files.absolute(split)) else split]
    return shlex.join(words)


def _sides(numbers: dict[str, np.ndarray]) -> dict[str, _Side]:
    sides = {}
    for split, own in numbers.items():
        distinct, questions = np.unique(own, return_index=True)
        distinct, questions = distinct[distinct >= 0], questions[distinct >= 0]
        sides[split] = _Side(split, distinct, questions, distinct)
    return sides


def _with_copies(
    folder: Folder, manifest: Manifest, sides: dict[str, _Side], save: bool
) -> dict[str, _Side]:
    """Return the sides with each picture of the table in the group of its copies."""
    used = np.unique(np.concatenate([side.numbers for side in sides.values()]))
    keep = np.isin(np.arange(sum(entry.rows for entry in manifest.image_files())), used)
    if not keep.any():
        return sides
    groups = np.arange(used[-1] + 1)
    copies, originals = _copies(folder, manifest, keep, save)
    groups[copies] = originals
    return {name: replace(side, groups=groups[side.numbers]) for name, side in sides.items()}


def _copies(folder: Folder, manifest: Manifest, keep: np.ndarray, save: bool) -> list[list[int]]:
    """Return the rows that `keep` marks and that copy an earlier one, and those earlier rows.

    Matching is the slowest part of the findings, and most commands change no picture.
    """
    from vqa_prep.images.matching import group_copies  # it needs Pillow

    table = [entry.sha256 for entry in manifest.image_files()]
    key = files.fingerprint(table, hashlib.sha256(keep.tobytes()).hexdigest(), __version__)
    note = folder.read_note(_NOTE) or {}
    if key not in note:
        rows = np.flatnonzero(keep)
        first = rows[group_copies(lambda: signature_parts(folder, manifest, keep))]
        note = {key: [rows[first != rows].tolist(), first[first != rows].tolist()]}
        if save:
            folder.write_json(_NOTE, note)
    return note[key]


def _overlaps(sides: dict[str, _Side], pairs: list[tuple[str, str]]) -> list[list[_Overlap]]:
    """Return the pairs of splits that overlap, in lists that each call for the same advice."""
    found = defaultdict(list)
    for first, second in pairs:
        if count := int(np.isin(sides[second].groups, sides[first].groups).sum()):
            kind = is_training(first), first.startswith("train")
            found[kind].append(_Overlap(sides[first], sides[second], count))
    return list(found.values())


def _finding(
    folder: Folder,
    manifest: Manifest,
    overlaps: list[_Overlap],
    sides: dict[str, _Side],
    by_id: bool,
) -> Finding:
    """Word the finding on some overlaps of one kind."""
    first = overlaps[0].first.split
    scored = list(dict.fromkeys(each.second.split for each in overlaps))
    pairs = _pairs(folder, manifest, overlaps)
    if by_id:
        ids = dict.fromkeys(limits.clip(row["image_id"], 80) for _, row in pairs[:_NAMED])
        example = f"For example, {' and '.join(ids)}."
        advice = (
            "Some datasets only number each split's images from 0. If these ids name the same "
            f"photographs, scores on {listed(scored, ' and ')} will be too high."
        )
    else:
        rows = [row for pair in pairs for row in pair]
        add_pictures(folder, manifest, rows)
        for row in rows:
            row["picture_name"] = _name(row)
        example = f"For example, {', and '.join(map(_name_pair, pairs[:_NAMED]))}."
        advice = "These splits are not independent."
        if first.startswith("train"):
            advice = f"Scores on {listed(scored, ' and ')} will be too high."
        if manifest.image_files():
            advice += f" `vqa-prep copies {shlex.quote(folder.root)}` lists the copies."
    command = ""
    if is_training(first) and _keeps_training(sides, scored):
        advice += " To leave them out of training, run:"
        command = exclusion_command(folder, manifest, scored)
    else:
        advice += " Divide the questions by picture, as --val-fraction does."
    return Finding(
        f"{'Image ids' if by_id else 'Images'} are shared {listed([*map(str, overlaps)], '; ')}",
        advice,
        serious=first.startswith("train") and not by_id,
        example=example,
        command=command,
        pairs=[] if by_id else pairs,
    )


def _keeps_training(sides: dict[str, _Side], excluded: list[str]) -> bool:
    """Return whether any training picture would be left. `--exclude` refuses to leave none."""
    theirs = np.concatenate([sides[name].groups for name in excluded])
    return any(not np.isin(sides[n].groups, theirs).all() for n in sides if is_training(n))


def _pairs(folder: Folder, manifest: Manifest, overlaps: list[_Overlap]) -> list[tuple[Row, Row]]:
    """Return a few pairs of examples that share a picture, from each overlap in turn."""
    overlaps = overlaps[: limits.PAIRS]
    ranked: list[tuple[int, tuple[Row, Row]]] = []
    for overlap in overlaps:
        first, second = overlap.first, overlap.second
        _, ours, theirs = np.intersect1d(first.groups, second.groups, return_indices=True)
        # Different files come first, since only a look can confirm that they are copies.
        is_equal = first.numbers[ours] == second.numbers[theirs]
        chosen = np.lexsort((second.questions[theirs], is_equal))[: limits.PAIRS // len(overlaps)]
        left, right = (
            read_rows(folder, manifest, side.split, side.questions[own[chosen]].tolist(), _SHOWN)
            for side, own in ((first, ours), (second, theirs))
        )
        ranked += enumerate(zip(left, right, strict=True))
    return [pair for _, pair in sorted(ranked, key=lambda each: each[0])]


def _name(row: Row) -> str:
    """Return a name for an example's picture. One inside a table is named after its question."""
    picture = row["picture"]
    if picture.sha256 and picture.label.endswith(f"/{picture.sha256}"):
        return f"the picture of question {limits.clip(row['question_id'], 60)}"
    return limits.clip(picture.label)


def _name_pair(pair: tuple[Row, Row]) -> str:
    first, second = (row["picture_name"] for row in pair)
    if pair[0]["picture"] is pair[1]["picture"] and first == second == pair[0]["picture"].label:
        return f"{first} is in both {pair[0]['split']} and {pair[1]['split']}"
    return f"{second} in {pair[1]['split']} is {first} in {pair[0]['split']}"
