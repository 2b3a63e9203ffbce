"""The base classes of the stages. CONTRIBUTING.md shows how to add one."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, ClassVar, Generic, NamedTuple, Self, TypeVar

import pyarrow as pa

from vqa_prep.core.errors import VqaPrepError
from vqa_prep.core.files import fingerprint
from vqa_prep.core.settings import as_dict, build, differences
from vqa_prep.engine.shards import Shard, for_each
from vqa_prep.engine.splits import Split
from vqa_prep.engine.workspace import Workspace, read_table, write_table
from vqa_prep.store.folder import WORK

S = TypeVar("S")
Values = dict[str, Any]  # settings by key, as a config or a manifest has them
Figures = dict[str, Mapping[str, float]]  # groups of counts, to be summed over files of examples


@dataclass
class StageRecord:
    """What a folder stores about a stage."""

    settings: Values
    identity: dict[str, Any] = field(default_factory=dict)
    # The splits behind the vocabulary, grouped by when they joined. Building it group by group
    # gives every earlier entry the id that it had.
    vocabulary_steps: list[list[str]] = field(default_factory=list)
    vocabulary_key: str | None = None  # a fingerprint of the settings and the counted text
    vocabulary_base: str | None = None  # the hash of the published list that the vocabulary extends
    answer_lists: str | None = None  # "votes" or "alternatives", once some input has shown it
    # Which of `metric` and `normalize` the user set, for all splits. Otherwise each has its own.
    for_all_splits: list[str] | None = None


class VocabularyFile(NamedTuple):
    """A file to write into vocab/."""

    path: str
    content: bytes
    figures: dict[str, Any]  # for the stage's entry in the manifest


class Stage(ABC, Generic[S]):
    """One step of `prepare`. It is pickled for the workers, so it must hold no model."""

    name: ClassVar[str]  # its config section and its key in the manifest
    settings_type: ClassVar[type]  # a frozen dataclass
    columns: ClassVar[dict[str, pa.DataType]]  # what it adds to the examples
    unit: ClassVar[str] = "questions"  # what its progress counts
    version: ClassVar[int] = 1  # raise it when the same settings start to give other output

    def __init__(self, record: StageRecord) -> None:
        self.record = record

    @cached_property
    def settings(self) -> S:
        """The record's settings, checked and built into a `settings_type`."""
        return build(self.settings_type, self.record.settings, self.name)

    @classmethod
    def overlay(cls, base: Values, given: Values) -> Values:
        """Return the settings `base`, of a folder or a config, updated with the `given` ones."""
        return base | given

    def identity(self) -> dict[str, Any]:
        """Return everything that decides the stage's output, as JSON values.

        It may check the files that the settings name, and download missing ones.
        """
        return {"version": self.version, **as_dict(self.settings)}

    def downloads(self) -> list[tuple[str, int]]:
        """Return the name and size of each file that `identity` would download."""
        return []

    def check(self) -> None:
        """Raise what `identity` would raise, as far as that is possible without a download."""
        if not self.downloads():
            self.identity()

    @abstractmethod
    def run(self, shards: Sequence[Shard]) -> None:
        """Compute and publish each shard. This runs on a worker."""

    @classmethod
    def describe(cls, entry: dict[str, Any]) -> str:
        """Return the stage's line in the summary, from its entry in the manifest."""
        return f"adds {', '.join(cls.columns)}"

    def resolve(self) -> Self:
        """Put all the settings, and the facts that decide the output, in `self.record`."""
        self.record = StageRecord(as_dict(self.settings), self.identity())
        return self

    def check_unchanged(self) -> None:
        """Stop if a file that the settings name has changed since the job was planned."""
        if changed := differences(self.record.identity, self.identity()):
            raise VqaPrepError(
                f"The {self.name} stage is not what this folder was planned with: {changed}. "
                "Restore the file, or run `vqa-prep prepare` again with the settings that you want."
            )


class TextStage(Stage[S]):
    """A stage that works on the questions or their answers, and needs no image."""

    reads: ClassVar[str] = "question"  # the stage skips a split that lacks this column
    suits_threads: ClassVar[bool] = False  # whether its methods may run in several threads at once

    def with_defaults(self, defaults: Values) -> Self:
        """Return the stage with the dataset's `defaults` for settings that the user left out."""
        return type(self)(StageRecord(defaults | self.record.settings)) if defaults else self

    def usable(self, splits: Sequence[Split]) -> list[Split]:
        """Return the splits that have the column which this stage reads."""
        return [split for split in splits if self.reads in split.columns]

    @abstractmethod
    def plan(self, work: Workspace, splits: Sequence[Split]) -> Iterator[Shard]:
        """Yield the shards for these splits, done or not. The planner numbers them."""

    @abstractmethod
    def results(self, work: Workspace, shards: list[Shard], chunks: list[str]) -> dict[str, str]:
        """Return, for each chunk, the path of a Parquet file of columns to join to it.

        It is called once the stage's shards are done.
        """

    def encode(self, rows: pa.Table, vocabulary: list[str], metric: str) -> tuple[Values, Figures]:
        """Return more columns for one file of examples, and counts for the manifest."""
        return {}, {}

    def split_figures(self, total: dict[str, float]) -> dict[str, float]:
        """Return the stage's entry for one split in the manifest.

        `total` sums, over that split, the counts that `encode` returned under the stage's name.
        """
        return total

    def final_file(self, totals: Mapping[str, Counter[str]]) -> tuple[VocabularyFile, int] | None:
        """Return a last file for vocab/ and its number of entries, or None if there is none.

        `totals` sums the counts of `encode` over the splits that build the vocabulary.
        """
        return None


class ChunkStage(TextStage[S]):
    """A text stage that works on each chunk of rows by itself. A subclass supplies `compute`.

    A chunk is a Parquet file in .work/ that holds consecutive questions of one split.
    """

    @abstractmethod
    def compute(self, rows: pa.Table) -> pa.Table:
        """Return the new columns, with a row for each of `rows`."""

    def result_path(self, chunk: str) -> str:
        """Return the path of a chunk's result, which is named after all that decides it."""
        return f"{WORK}/{self.name}/{fingerprint(self.name, chunk, self.record.identity)}.parquet"

    def plan(self, work: Workspace, splits: Sequence[Split]) -> Iterator[Shard]:
        for split in splits:
            for chunk, rows in zip(split.chunks, split.chunk_rows, strict=True):
                path = self.result_path(chunk)
                yield Shard(self, 0, work.folder.root, path, path, rows, chunk)

    def run(self, shards: Sequence[Shard]) -> None:
        for_each(self.run_one, shards, self.suits_threads)

    def run_one(self, shard: Shard) -> None:
        """Compute and publish the result of one chunk."""
        shard.deliver(partial(write_table, self.compute(read_table(shard.folder, shard.input))))

    def results(self, work: Workspace, shards: list[Shard], chunks: list[str]) -> dict[str, str]:
        return {chunk: self.result_path(chunk) for chunk in chunks}
