"""Plan and build vocabularies. A vocabulary only grows, so published ids never move."""

import hashlib
import json
from abc import abstractmethod
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import pyarrow as pa

from vqa_prep.core.errors import VqaPrepError
from vqa_prep.core.files import fingerprint
from vqa_prep.engine.splits import Split
from vqa_prep.engine.stage import ChunkStage, StageRecord, VocabularyFile
from vqa_prep.engine.workspace import Workspace, staged_path
from vqa_prep.store.folder import WORK, Folder
from vqa_prep.store.manifest import Manifest, find_manifest
from vqa_prep.store.reader import read_list
from vqa_prep.store.receipts import Receipt, produce, record

S = TypeVar("S")


class VocabularyStage(ChunkStage[S]):
    """A stage that builds a vocabulary: its shards' counts are summed into a list in vocab/."""

    def compute(self, rows: pa.Table) -> pa.Table:
        """Return the new columns. A stage whose shards only count replaces `run_one` instead."""
        raise NotImplementedError

    @abstractmethod
    def vocabulary_paths(self) -> list[str]:
        """Return the paths of the stage's files in vocab/, with the list of entries first."""

    @abstractmethod
    def read_counts(self, folder: Folder, path: str) -> Counter[str]:
        """Return the counts in one shard's result."""

    @abstractmethod
    def extend(self, entries: list[str], counts: Counter[str]) -> list[str]:
        """Return `entries`, followed by the new entries that `counts` qualify."""

    @abstractmethod
    def vocabulary(self, entries: list[str], counts: Counter[str]) -> Iterator[VocabularyFile]:
        """Yield the content of each file that `vocabulary_paths` names."""

    def check_vocabulary(self, folder: Folder, entries: list[str], splits: Sequence[Split]) -> None:
        """Raise if nothing could be trained with this vocabulary."""


@dataclass
class Vocabulary:
    """The plan for one stage's vocabulary."""

    stage: VocabularyStage[Any]
    fingerprint: str
    paths: list[str]
    sums: dict[str, list[str]]  # for each group of splits: its file of sums -> the results to sum

    def is_built(self, work: Workspace) -> bool:
        """Return whether all the vocabulary's files exist, whole and up to date."""
        # A list, not a generator: each call also clears its file away if that is damaged.
        return None not in [work.current(path, self.fingerprint) for path in self.paths]

    def list_path(self, work: Workspace) -> str:
        """Return the present path of the built list, which moves to vocab/ only at the end."""
        receipt = work.current(self.paths[0], self.fingerprint)
        assert receipt is not None
        return receipt.path

    def build(self, work: Workspace) -> None:
        """Write the vocabulary's files into .work/. The files of `sums` must exist by now."""
        self.stage.check_unchanged()
        base, counts = self.stage.record.vocabulary_base, Counter[str]()
        entries = _published_entries(work, self.paths[0], base) if base else []
        for path, parts in self.sums.items():
            counts.update(work.folder.read_json(path) if parts else {})
            entries = self.stage.extend(entries, counts)
        for file in self.stage.vocabulary(entries, counts):
            if file.path == self.paths[0]:
                copy = copy_path(hashlib.sha256(file.content).hexdigest())
                work.folder.write_bytes(copy, file.content)
                file.figures["rule"] = fingerprint(self.stage.record.identity)
            write_vocabulary_file(work, file, len(entries), self.fingerprint)


def write_vocabulary_file(work: Workspace, file: VocabularyFile, rows: int, key: str) -> Receipt:
    """Write a file for vocab/ into .work/, unless the folder has it with fingerprint `key`."""
    write = partial(Path.write_bytes, data=file.content)
    return work.current(file.path, key) or work.write(
        staged_path(file.path, key), "vocab", key, rows, write, **file.figures
    )


def plan_vocabulary(
    work: Workspace,
    stage: VocabularyStage[Any],
    splits: Sequence[Split],
    before: StageRecord | None,
    overwrite: bool = False,
) -> Vocabulary:
    """Plan a stage's vocabulary, and note in the stage's record what it is built from.

    `before` is the stage's record in the folder. Give None to number the entries anew. With
    `overwrite`, they are also numbered anew if the published list is damaged beyond repair.
    """
    chunks, sums = {split.name: split.chunks for split in splits}, {}
    for step in stage.record.vocabulary_steps:
        parts = [stage.result_path(chunk) for split in step for chunk in chunks[split]]
        sums[f"{WORK}/counts/{fingerprint(step, parts)}.json"] = parts
    key = fingerprint(stage.record.identity, list(sums))
    base = _list_to_keep(work, stage, before, key) if before else None
    if base and overwrite and not _whole_copy(work, stage.vocabulary_paths()[0], base):
        base = None
    stage.record.vocabulary_key, stage.record.vocabulary_base = key, base
    return Vocabulary(
        stage, fingerprint(key, base) if base else key, stage.vocabulary_paths(), sums
    )


def _list_to_keep(
    work: Workspace, stage: VocabularyStage[Any], before: StageRecord, key: str
) -> str | None:
    """Return the hash of the published list whose ids must stay, or None to start afresh.

    The ids stay if that list was made with the same settings.
    """
    if before.vocabulary_key == key:  # the same job, finished or not
        return before.vocabulary_base
    receipt = work.receipts.get(stage.vocabulary_paths()[0])
    if receipt is None or receipt.fingerprint == key:
        return None
    if not (rule := receipt.details.get("rule")):
        # Stored by an earlier release, or remade from the manifest: a receipt without its rule.
        published = (find_manifest(work.folder) or Manifest()).stages.get(stage.name, vars(before))
        rule = fingerprint(published["identity"])
    return receipt.sha256 if rule == fingerprint(stage.record.identity) else None


def copy_path(sha256: str) -> str:
    """Return the path in .work/ of the spare copy of a list with this hash.

    A damaged list cannot be counted again: if the data was edited since, its ids would differ.
    """
    return f"{WORK}/lists/{sha256[:16]}"


def _whole_copy(work: Workspace, path: str, base: str) -> str | None:
    """Return the path of the published list, or of its spare copy, or None if neither is whole."""
    digest = work.receipts[path].sha256 if path in work.receipts else base
    for place, wanted in [(copy_path(base), base), (path, digest), (copy_path(digest), digest)]:
        content = work.folder.read_bytes(place) if work.folder.exists(place) else b""
        if hashlib.sha256(content).hexdigest() == wanted:
            return place
    return None


def _published_entries(work: Workspace, path: str, base: str) -> list[str]:
    """Return the entries of the published list, from its spare copy if it is damaged."""
    if place := _whole_copy(work, path, base):
        return read_list(work.folder, place)
    raise VqaPrepError(
        f"{work.folder.location(path)} is damaged, and .work/ has no copy of it. Put it back, or "
        "add --overwrite --keep-rest to count it again; its ids may then change."
    )


def write_sum(root: str, path: str, counts: Counter[str]) -> str:
    """Write summed counts to `path` in the folder `root`, and return the path."""
    folder = Folder(root)
    produce(folder, path, lambda scratch: scratch.write_text(json.dumps(counts, sort_keys=True)))
    return record(folder, path, "counts", path, len(counts)).path
