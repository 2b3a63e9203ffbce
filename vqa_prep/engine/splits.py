"""A split's files, and its rows once they are read into chunks."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa

from vqa_prep.core.records import SetAside
from vqa_prep.engine.workspace import read_table
from vqa_prep.store.folder import Folder


@dataclass(frozen=True)
class SplitSource:
    """The files of one split, or of several if a column or a fraction divides them."""

    questions: str | None = None
    annotations: str | None = None
    images: str | None = None
    input: dict[str, Any] = field(default_factory=dict)  # InputSettings values
    shard_size: int | None = None
    hashes: dict[str, str] = field(default_factory=dict)  # by role, once the files are read
    given_name: str | None = None  # its split's name, if the user or a dataset's folder gave it
    default_split: str | None = None  # of rows that name none; None: its key in the job
    declared: dict[str, Any] = field(default_factory=dict)  # by a dataset's folder; see `Declared`
    metric: str | None = None  # its dataset's, if a shipped config names one
    replaced: list[str] = field(default_factory=list)  # its splits that another file now gives

    @property
    def location(self) -> str:
        return self.questions or self.annotations or ""

    @property
    def embeds(self) -> bool:
        """Whether its images are the pictures inside its own table."""
        return self.images is not None and self.images == self.questions

    def files(self) -> list[tuple[str, str | None]]:
        """Return the location and the hash of its questions and its annotations."""
        roles = {"questions": self.questions, "annotations": self.annotations}
        return [(place, self.hashes.get(role)) for role, place in roles.items() if place]


@dataclass
class Split:
    """A split that has been read: where its rows lie, and what reading found."""

    name: str
    origin: str  # its source's key in the job
    format: str
    columns: list[str]
    chunks: list[str]  # Parquet files in .work/, named by their content
    chunk_rows: list[int]
    set_aside: list[SetAside]
    note: str  # the work file that describes it
    reader: int = 1  # the VERSION of datasets/read.py that read it
    answer_lists: str | None = None  # what `describe_lists` made of its whole file
    unread: str | None = None  # a column that may hold answers, if it has none
    left_out: dict[str, int] = field(default_factory=dict)  # rows that are not at fault, by reason
    header: list[str] = field(default_factory=list)  # its file's own columns, for messages
    # Each command fills these in, after reading.
    metric: str = ""
    rule: str = ""  # how answers are normalised when predictions are scored
    has_one_answer: bool = False  # no question has several
    source: SplitSource = field(default_factory=SplitSource)

    @property
    def rows(self) -> int:
        return sum(self.chunk_rows)

    def tables(self, folder: Folder, columns: list[str]) -> Iterator[pa.Table]:
        """Yield each chunk of rows, with those of `columns` that the split has."""
        present = [column for column in columns if column in self.columns]
        return (read_table(folder, chunk, present) for chunk in self.chunks)
