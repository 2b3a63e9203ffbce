"""Read each source once, into chunks of rows in .work/ that are named by their content."""

from collections import Counter
from collections.abc import Callable, Collection, Hashable
from dataclasses import asdict, dataclass, replace
from functools import cached_property, partial

import pyarrow as pa
import pyarrow.compute as pc

from vqa_prep.core import files
from vqa_prep.core.errors import VqaPrepError
from vqa_prep.core.logs import log
from vqa_prep.core.processes import in_threads
from vqa_prep.core.records import SetAside
from vqa_prep.core.settings import as_dict, build
from vqa_prep.core.split_names import find_split
from vqa_prep.core.streams import input_exists
from vqa_prep.datasets.answer_lists import describe_lists
from vqa_prep.datasets.collect import NOT_CHOSEN
from vqa_prep.datasets.declared import Declared
from vqa_prep.datasets.ids import ROW_NUMBER, Held
from vqa_prep.datasets.read import (
    VERSION,
    QuestionTable,
    input_files,
    read_questions,
    without_lone_split,
)
from vqa_prep.datasets.settings import InputSettings
from vqa_prep.datasets.splits import Known, divide, without_imageless
from vqa_prep.engine.splits import Split, SplitSource
from vqa_prep.engine.workspace import Workspace, read_table, write_table
from vqa_prep.jobs.job import Job
from vqa_prep.layouts.lay_out import refusal
from vqa_prep.layouts.words import MAX_WORDS
from vqa_prep.store.folder import WORK
from vqa_prep.store.manifest import Manifest, find_manifest
from vqa_prep.store.receipts import record

QUESTIONS_PER_SHARD = 20_000
MAX_SHARDS_PER_SPLIT = 2_000
_HASHES = f"{WORK}/question-hashes.json"
# Stored by an earlier release: notes whose names were made without these settings.
_LATER_SETTINGS = ("choice_answer", "columns", "sheet", "where", "keep", "limit")
_COMPARED = ["question_id", "image_id", "question", "answers"]  # both chunks and examples have them


def read_source(
    name: str,
    source: SplitSource,
    known: Known | None = None,
    needs_image: bool = False,
    held: Held | None = None,
) -> tuple[QuestionTable, dict[str, pa.Table], dict[str, dict[str, int]]]:
    """Return what was read, each split's rows, and why others were left out of it.

    `name` is the split for rows that name none. `held` gives the folder's rows of this source.
    """
    settings, known = build(InputSettings, source.input, "input"), known or Known()
    declared = Declared(**source.declared)
    read = read_questions(
        source.questions, source.annotations, settings, pictures=True, declared=declared, held=held
    )
    if ROW_NUMBER in read.table.column_names:
        read = replace(read, table=read.table.drop_columns(ROW_NUMBER))
    is_told = source.given_name or name != "train" or name in known.stored or settings.val_fraction
    tables = divide(without_lone_split(read) if is_told else read.table, settings, name, known)
    left_out: dict[str, Counter[str]] = {split: Counter() for split in tables}
    for split, count in read.not_chosen.items():
        left_out[_owner(split or name, tables)][NOT_CHOSEN] += count
    for split, table in tables.items():
        if needs_image:
            table, reasons = without_imageless(table)
            left_out[split].update(reasons)
        tables[split] = table.slice(0, settings.limit)
    if not any(map(len, tables.values())):
        raise VqaPrepError(
            f"No question of {source.location} has exactly one image. Name the column of images "
            "with --image-column or, for the text alone, add --stages tokens,layouts,answers."
        )
    return read, tables, {split: dict(counts) for split, counts in left_out.items()}


def _owner(split: str, splits: Collection[str]) -> str:
    """A row that was not used may not show its split, or be of one that has no other rows."""
    return found if (found := find_split(split, splits)) in splits else next(iter(splits))


@dataclass
class Inputs:
    """Reads the sources of one command, and knows what the folder held before it."""

    work: Workspace
    earlier: Job
    parsed: bool  # if so, questions past the parser's limits are set aside too
    overwrite: bool  # if so, stored names and divisions do not count
    needs_image: Callable[[SplitSource], bool]  # if so, rows without exactly one are left out
    find_twins: Callable[[SplitSource, pa.Table], list[Hashable]]  # see `Known.find_twins`

    @cached_property
    def _hashes(self) -> files.HashCache:
        return files.HashCache(self.work.folder.location(_HASHES))

    @cached_property
    def _manifest(self) -> Manifest:
        return find_manifest(self.work.folder) or Manifest()

    def hashed(self, source: SplitSource) -> SplitSource:
        """Return a source with the hashes that its files have now."""
        hashes: dict[str, str] = {}
        for role in ("questions", "annotations"):
            location = getattr(source, role)
            if location and not input_exists(location) and role in source.hashes:
                hashes[role] = source.hashes[role]  # the file is gone, but was read before
            elif location:
                digests = [self._hashes.sha256(file) for file in input_files(location)]
                hashes[role] = digests[0] if len(digests) == 1 else files.fingerprint(digests)
        return replace(source, hashes=hashes)

    def save_hashes(self) -> None:
        """Store the files' hashes, so that an unchanged large file is not hashed again."""
        self._hashes.save()
        # Stored by an earlier release: the same cache, whose URLs may hold secrets.
        self.work.folder.remove(f"{WORK}/input-hashes.json")

    def read(self, origin: str, source: SplitSource) -> tuple[SplitSource, list[Split]]:
        """Return the source with its files' hashes, and its splits as the files are now."""
        source = self.hashed(source)
        gone = [place for place, _ in source.files() if not input_exists(place)]
        splits = self._stored(origin, source, self.parsed)
        if splits and (gone or self._are_current(source, splits)):
            return source, splits
        if gone:
            raise VqaPrepError(
                f"Split {origin} was made from {gone[0]}, which is gone. Name it again from its "
                "new place, or use a new folder."
            )
        return source, self._read_files(origin, source)

    def as_held(self, origin: str) -> tuple[SplitSource, list[Split]]:
        """Return a source that this command does not name, and its splits as last read."""
        source = self.earlier.sources[origin]
        splits = self._stored(origin, source, self.parsed)
        if splits and not self._hold_imageless(source, splits):
            return source, splits
        return replace(self, overwrite=False).read(origin, source)

    def _are_current(self, source: SplitSource, splits: list[Split]) -> bool:
        """Return whether stored splits can be used as they are, without reading their files."""
        is_stale = self.overwrite or splits[0].reader != VERSION
        return not is_stale and not self._hold_imageless(source, splits)

    def _hold_imageless(self, source: SplitSource, splits: list[Split]) -> bool:
        """Return whether splits were read before regions joined, and so keep rows with no image."""
        return self.needs_image(source) and any("image_count" in s.columns for s in splits)

    def held_names(self) -> dict[str, str]:
        """Return the folder's splits, each with the file that it came from."""
        sources = self.earlier.sources.items()
        return {name: source.location for key, source in sources for name in self._names_of(key)}

    def held_tables(self, origin: str) -> dict[str, pa.Table]:
        """Return the rows that a source gave the folder: from .work/, or else from the examples."""
        if splits := self._held(origin):
            return {split.name: self.table(split) for split in splits}
        tables, folder = {}, self.work.folder
        for name in self._names_of(origin):
            paths = [entry.path for entry in self._manifest.example_files(name)]
            if paths and all(map(self.work.is_intact, paths)):
                table = pa.concat_tables(read_table(folder, path) for path in paths)
                present = (column for column in _COMPARED if column in table.column_names)
                tables[name] = table.select(
                    [c for c in present if table[c].null_count < len(table)]
                )
        return tables

    def table(self, split: Split) -> pa.Table:
        """Return the columns of a split that tell its questions apart."""
        tables = list(split.tables(self.work.folder, _COMPARED))
        return pa.concat_tables(tables) if tables else pa.table({})

    def _held(self, origin: str) -> list[Split]:
        """Return the splits of one of the folder's sources, as the previous command left them."""
        source = self.earlier.sources[origin]
        splits = self._stored(origin, source, self.parsed)
        return splits or self._stored(origin, source, not self.parsed)

    def _names_of(self, origin: str) -> list[str]:
        """Return the names of the folder's splits that came from a source."""
        if origin not in self.earlier.sources:
            return []
        published = [name for name, s in self._manifest.splits.items() if s["origin"] == origin]
        return [split.name for split in self._held(origin)] or published

    def _stored(self, origin: str, source: SplitSource, parsed: bool) -> list[Split]:
        """Return the splits of a source that was read before, if their chunks are whole."""
        entries = self.work.folder.read_note(note_path(origin, source, parsed)) or []
        splits = [
            Split(
                **e | {"origin": origin, "set_aside": [SetAside(**bad) for bad in e["set_aside"]]}
            )
            for e in entries
        ]
        # A list, not a generator: each call also clears its chunk away if that is damaged.
        whole = [self.work.is_done(chunk) for split in splits for chunk in split.chunks]
        return splits if all(whole) else []

    def _known(self, origin: str, source: SplitSource) -> Known:
        """Return what dividing a source must keep to: the folder's names, and its train and val."""
        stored = [] if self.overwrite else self._names_of(origin)
        taken = self.held_names().keys() - set(self._names_of(origin))
        if _division(source)[0] is None:
            return Known(stored, taken)
        stays = stored and _division(self.earlier.sources[origin]) == _division(source)
        tables = self.held_tables(origin) if stays else {}
        division = {name: table for name, table in tables.items() if name in ("train", "val")}
        return Known(stored, taken, division, partial(self.find_twins, source))

    def _with_fixed_ids(self, origin: str) -> list[pa.Table]:
        """Return the folder's rows of a source, unless their ids may change."""
        is_held = origin in self.earlier.sources and not self.overwrite
        return list(self.held_tables(origin).values()) if is_held else []

    def _read_files(self, origin: str, source: SplitSource) -> list[Split]:
        """Read a source's files, and store its splits as chunks with a note that lists them."""
        names = [place.rpartition("/")[2] for place, _ in source.files()]
        log.info(f"Reading {' and '.join(names)}")
        default, note = source.default_split or origin, note_path(origin, source, self.parsed)
        known, needs_image = self._known(origin, source), self.needs_image(source)
        held = partial(self._with_fixed_ids, origin)
        read, tables, left_out = read_source(default, source, known, needs_image, held)
        lists = describe_lists(read.table)
        splits = {}
        for name, table in tables.items():
            if self.parsed and "question" in table.column_names:
                table = _without_unparsable(table, name, names[0], read.set_aside)
            # A small size that is meant for images must not cut the text into 100,000 files.
            size = source.shard_size or QUESTIONS_PER_SHARD
            step = max(size, -(-len(table) // MAX_SHARDS_PER_SPLIT))
            parts = [table.slice(start, step) for start in range(0, len(table), step)]
            splits[name] = Split(
                name=name,
                origin=origin,
                format=read.format,
                columns=table.column_names,
                chunks=in_threads(partial(write_chunk, self.work), parts, len(table)),
                chunk_rows=[len(part) for part in parts],
                set_aside=[],
                note=note,
                reader=VERSION,
                answer_lists=lists,
                unread=read.unread,
                left_out=left_out[name],
                header=list(read.header[:50]),
            )
        for bad in read.set_aside:
            owner = splits[_owner(bad.split or default, splits)]
            owner.set_aside.append(replace(bad, split=owner.name))
        entries = [{k: v for k, v in asdict(s).items() if k != "source"} for s in splits.values()]
        self.work.folder.write_json(note, entries)
        return list(splits.values())


def note_path(origin: str, source: SplitSource, parsed: bool) -> str:
    """Name the file that lists a source's splits. Stored folders rely on this name, so a setting
    that the first release lacked takes part only when it is set.
    """
    settings = as_dict(build(InputSettings, source.input, "input"))
    settings = {k: v for k, v in settings.items() if v or k not in _LATER_SETTINGS}
    if declared := {k: v for k, v in source.declared.items() if k != "root"}:
        settings["declared"] = declared
    # The file's name takes part, because it can say what the file is.
    names = [(path or "").rpartition("/")[2] for path in (source.questions, source.annotations)]
    size, name = source.shard_size or QUESTIONS_PER_SHARD, source.default_split or origin
    key = files.fingerprint(1, name, names, source.hashes, settings, size, parsed)
    return f"{WORK}/inputs/{key}.json"


def _division(source: SplitSource) -> tuple[float | None, str | None, int]:
    """Return the settings that decide which rows go to val."""
    settings = build(InputSettings, source.input, "input")
    return settings.val_fraction, settings.split_by, settings.seed


def _without_unparsable(
    table: pa.Table, split: str, file_name: str, set_aside: list[SetAside]
) -> pa.Table:
    """Return a table without the questions that are too long to parse, and set those aside."""
    questions = table["question"]
    is_long = pc.greater(pc.binary_length(questions), MAX_WORDS)  # a word has a byte at least
    reasons = {
        q: why for q in questions.filter(is_long).unique().to_pylist() if (why := refusal(q))
    }
    if not reasons:
        return table
    refused = pc.is_in(table["question"], pa.array(list(reasons)))
    for row in table.filter(refused).to_pylist():
        reason = reasons[row["question"]]
        set_aside.append(SetAside("question", row["question_id"], reason, file_name, split))
    return table.filter(pc.invert(refused))


def write_chunk(work: Workspace, table: pa.Table) -> str:
    """Store a table under a name made from its content, and return that name."""
    with work.folder.scratch() as scratch:
        write_table(table.combine_chunks(), scratch)
        key = files.sha256(scratch)[:16]
        path = f"{WORK}/inputs/{key}.parquet"
        if not work.is_done(path):
            work.folder.publish(scratch, path, replace=False)
            work.add(record(work.folder, path, "inputs", key, len(table)))
    return path
