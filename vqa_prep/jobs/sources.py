"""Add a request's files to those that a folder has. A split is never lost to another file."""

import itertools
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import pyarrow as pa

from vqa_prep.answers.metrics import require_column_for
from vqa_prep.core import files, globs
from vqa_prep.core.errors import UsageError, VqaPrepError
from vqa_prep.core.split_names import name_splits, usual_name
from vqa_prep.core.streams import input_exists
from vqa_prep.datasets.answer_lists import decide_lists, default_metric, describe_lists, is_own
from vqa_prep.datasets.kept import kept_names
from vqa_prep.datasets.selection import no_such_column
from vqa_prep.engine.splits import Split, SplitSource
from vqa_prep.engine.stage import StageRecord
from vqa_prep.jobs.inputs import Inputs
from vqa_prep.jobs.job import Job
from vqa_prep.jobs.merged_splits import refuse_merged_files, refuse_merged_rows
from vqa_prep.jobs.request import Request
from vqa_prep.regions.planning.wanted import real_location
from vqa_prep.store.folder import Folder

# These mean the same for every file, so a new file gets them from the folder's others.
_FOLDER_WIDE = ("answer_separator", "max_question_length", "keep", "where")
_ADVICE = (
    "To add it as a new split, name that with --split NAME (and --split-column '' if it has that "
    "column). To replace what the folder holds, pass --overwrite."
)


def plan_sources(inputs: Inputs, job: Job, request: Request) -> list[Split]:
    """Put the request's sources into `job`, and return all of its splits."""
    read: dict[str, list[Split]] = {}
    inherited = _shared_settings(job)
    if not request.overwrite:
        refuse_merged_files(inputs.earlier, request)
    for name, new in request.sources.items():
        new = inputs.hashed(new)
        origin = _origin_of(name, new, inputs, job, request)
        if origin in job.sources:
            _refuse_cutting(inputs, origin, new, request.overwrite)
            origin, source, splits = _update(origin, new, inputs, job, request.overwrite)
        else:
            source, splits = inputs.read(origin, replace(new, input=inherited | new.input))
        job.sources[origin], read[origin] = source, splits
    by_name: dict[str, Split] = {}
    for origin in list(job.sources):
        if origin not in read and _ends_trial(request, source := job.sources[origin]):
            job.sources[origin], read[origin] = inputs.read(origin, _without_limit(source))
        elif origin not in read:  # a file that this command does not name is left as it was read
            job.sources[origin], read[origin] = inputs.as_held(origin)
        for split in read[origin]:
            if other := by_name.get(split.name):
                raise VqaPrepError(
                    f"Both {job.sources[other.origin].location} and {job.sources[origin].location} "
                    f"give a split named {split.name}. {_ADVICE}"
                )
            by_name[split.name] = replace(split, source=job.sources[origin])
    inputs.save_hashes()
    _require_kept(request, list(by_name.values()))
    if "answers" in request.given:
        named = {source.location for source in request.sources.values()}
        _require_answers_read([s for s in by_name.values() if s.source.location in named])
    return list(by_name.values())


def _shared_settings(job: Job) -> dict[str, Any]:
    """Return the reading settings that a new file inherits from the folder's other files.

    A `where` is passed on only if it is every file's, and so does not define a split.
    """
    settings = [source.input for source in job.sources.values()]
    shared = {k: v for each in settings for k, v in each.items() if k in _FOLDER_WIDE}
    if any(each.get("where") != shared.get("where") for each in settings):
        del shared["where"]
    return shared


def _without_limit(source: SplitSource) -> SplitSource:
    return replace(source, input={k: v for k, v in source.input.items() if k != "limit"})


def _ends_trial(request: Request, source: SplitSource) -> bool:
    """Return whether a source's stored --limit ends now: a command without one lifts them all."""
    limits = [each.input.get("limit") for each in request.sources.values()]
    is_at_hand = all(input_exists(place) for place, _ in source.files())
    return "limit" in source.input and bool(limits) and not any(limits) and is_at_hand


def _refuse_cutting(inputs: Inputs, origin: str, new: SplitSource, overwrite: bool) -> None:
    """Stop if --limit would drop questions from a split that was read whole."""
    limit, old = new.input.get("limit"), inputs.earlier.sources.get(origin)
    if limit and old and "limit" not in old.input and not overwrite:
        for name, table in inputs.held_tables(origin).items():
            if len(table) > int(limit):
                raise UsageError(
                    f"The folder's split {name} has {len(table):,} questions, and --limit would "
                    f"drop all but {limit}. Use a new folder for the trial, or pass --overwrite."
                )


def _require_kept(request: Request, splits: list[Split]) -> None:
    """Stop if no split has a column of --keep. One split, such as test, may lack it."""
    present = {name for split in splits for name in kept_names(split.columns)}
    for source in request.sources.values():
        for name in (name for name in source.input.get("keep", ()) if name not in present):
            raise no_such_column("--keep", name, splits[-1].source.location, splits[-1].header)


def _require_answers_read(splits: list[Split]) -> None:
    """Stop if a split has no answers, but a column that looks like them."""
    for split in (split for split in splits if split.unread):
        raise UsageError(
            f"{split.source.location} has no column 'answer', but {split.unread!r} may hold its "
            "answers. Name that with --answer-column, or give --answer-column '' to go without."
        )


def choose_metrics(folder: Folder, job: Job, splits: list[Split]) -> None:
    """Set each split's metric. What a list of answers means is decided once for a folder."""
    record = job.stages.get("answers") or StageRecord({})
    if record.answer_lists is None:
        own = [split for split in splits if is_own(split.format)]
        # Stored by an earlier release: version 1 of the readers did not describe a split's lists.
        undescribed = (t for s in own if s.reader == 1 for t in s.tables(folder, ["answers"]))
        described = [*(split.answer_lists for split in own), *map(describe_lists, undescribed)]
        record.answer_lists = decide_lists(described)
    for split in splits:
        default = default_metric(split.format, record.answer_lists, split.columns)
        split.metric = record.settings.get("metric") or default
        if "answers" in split.columns:
            require_column_for(split.metric, split.columns, split.source.location)


def _origin_of(name: str, new: SplitSource, inputs: Inputs, job: Job, request: Request) -> str:
    """Return the key in `job.sources` that `new` updates, or a free one."""
    holders = [origin for origin, old in job.sources.items() if _is_its_file(old, new)]
    if new.given_name is None:  # the name was only read off the file's
        return holders[0] if holders and name not in holders else name
    if same := [origin for origin in holders if job.sources[origin].given_name == name]:
        return same[0]
    if name in job.sources:
        return name
    for origin, old in job.sources.items():
        if old.given_name == name or (origin == usual_name(name) and origin in holders):
            return origin
    return name_splits(request.known_splits, taken={*inputs.held_names(), *job.sources})[name]


def _is_its_file(old: SplitSource, new: SplitSource) -> bool:
    """Return whether one of the new files is one of the old, at the same place or moved."""
    return any(
        _is_same_place(place, new_place) or (digest == new_digest and not input_exists(place))
        for place, digest in old.files()
        for new_place, new_digest in new.files()
    )


def _update(
    origin: str, new: SplitSource, inputs: Inputs, job: Job, overwrite: bool
) -> tuple[str, SplitSource, list[Split]]:
    """Read new files for a source that the folder has. Return their key, source and splits.

    Files with other questions become a source of their own, or stop the run if they would replace a
    split.
    """
    old = job.sources[origin]
    joined = _joined(old, new)
    if all(any(_is_same(theirs, ours) for theirs in old.files()) for ours in new.files()):
        source, splits = inputs.read(origin, joined)
        if not overwrite:
            refuse_merged_rows(inputs, origin, source, splits)
        return origin, source, splits
    why = ""
    try:
        source, splits = inputs.read(origin, joined)
        if overwrite or _keeps_questions(inputs, origin, old, new, splits):
            return origin, source, splits
    except VqaPrepError as error:
        why = f" {error}"
    if overwrite:
        return origin, *inputs.read(origin, replace(new, images=joined.images))
    # The two may share no split, if one of them has a split column.
    free = next(f"{origin}_{n}" for n in itertools.count(2) if f"{origin}_{n}" not in job.sources)
    source, splits = inputs.read(free, replace(new, default_split=origin))
    held = inputs.held_names()
    if clash := next((split.name for split in splits if split.name in held), None):
        raise VqaPrepError(
            f"The folder's split {clash} was made from {held[clash]}, and {new.location} would "
            f"replace it.{why} {_ADVICE}"
        )
    return free, source, splits


def _joined(old: SplitSource, new: SplitSource) -> SplitSource:
    """Return the old source with the new one's files and settings. What is not given stays."""
    questions, annotations = new.questions or old.questions, new.annotations or old.annotations
    if len(old.files()) == len(new.files()) == 1:  # perhaps one file, given in its other role
        (theirs,), (ours,) = old.files(), new.files()
        if _is_same(theirs, ours) or _was_moved(theirs[0], ours[0]):
            questions, annotations = (ours[0], None) if questions else (None, ours[0])
    return replace(
        old,
        questions=questions,
        annotations=annotations,
        images=new.images or (questions if old.embeds else old.images),
        input=_without_limit(old).input | new.input,
        shard_size=new.shard_size or old.shard_size,
        given_name=new.given_name or old.given_name,
        # Naming a repository's files one by one does not undo what its card declared.
        declared=new.declared or (old.declared if questions == old.questions else {}),
    )


def _keeps_questions(
    inputs: Inputs, origin: str, old: SplitSource, new: SplitSource, splits: list[Split]
) -> bool:
    """Return whether the new file has the old one's questions, or is that file moved and edited."""
    before = inputs.held_tables(origin)
    after = {split.name: inputs.table(split) for split in splits}
    if not before or before.keys() - after.keys():
        return False
    held: Counter[object] = Counter()
    found: Counter[object] = Counter()
    for name, table in before.items():
        # Annotations may bring other answers for the same questions.
        wanted = ["image_id", "question" if "question" in table.column_names else "question_id"]
        columns = [c for c in (*wanted, "answers") if c in table.column_names]
        if not set(columns) <= set(after[name].column_names):
            return False
        compared = [c for c in columns if c != "answers" or not new.annotations]
        held.update((name, row) for row in _rows(table, compared))
        found.update((name, row) for row in _rows(after[name], compared))
    if held == found:
        return True
    kept = (held & found).total() / held.total()
    has_its_name = _was_moved(old.location, new.location)
    return not input_exists(old.location) and (kept == 1 or (has_its_name and kept >= 0.5))


def _rows(table: pa.Table, columns: list[str]) -> Iterator[tuple[str, ...]]:
    values: Mapping[str, list[object]] = table.select(columns).to_pydict()
    return zip(*(map(str, column) for column in values.values()), strict=True)


def _is_same(one: tuple[str, str | None], other: tuple[str, str | None]) -> bool:
    """Return whether two pairs of location and hash have the same place or the same content."""
    return _is_same_place(one[0], other[0]) or one[1] == other[1]


def _is_same_place(one: str, other: str) -> bool:
    """Return whether `other` lists the files of `one`, perhaps with more shards after them."""
    ours, theirs = (list(map(real_location, globs.expand(place))) for place in (one, other))
    return ours == theirs[: len(ours)]


def _was_moved(old: str, new: str) -> bool:
    """Return whether the local file `old` is gone, and `new` has its name.

    Two URLs with one name may be two files (`?gid=1`), so for them only the content tells.
    """
    same_name = old.rpartition("/")[2] == new.rpartition("/")[2]
    return same_name and not files.is_url(old) and not input_exists(old)
