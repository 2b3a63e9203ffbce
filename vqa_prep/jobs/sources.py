"""Add a request's files to those that a folder has. A split is never lost to another file."""

import itertools
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import pyarrow as pa

from vqa_prep.core import files, globs
from vqa_prep.core.errors import UsageError, VqaPrepError
from vqa_prep.core.files import real_location
from vqa_prep.core.split_names import name_splits, usual_name
from vqa_prep.core.streams import input_exists
from vqa_prep.datasets.kept import kept_names
from vqa_prep.datasets.selection import no_such_column
from vqa_prep.engine.splits import Split, SplitSource
from vqa_prep.jobs.frames import is_stored_table, with_unstored_rows
from vqa_prep.jobs.inputs import Inputs
from vqa_prep.jobs.job import Job
from vqa_prep.jobs.merged_splits import merged_sources, refuse_merged_rows
from vqa_prep.jobs.request import Request
from vqa_prep.store.manifest import Manifest, find_manifest

# These mean the same for every file, so a new file gets them from the folder's others.
_FOLDER_WIDE = ("answer_separator", "max_question_length", "keep", "where")
_DIVIDING = ("val_fraction", "split_by", "seed")
_ADVICE = (
    "To add it as a new split, name that with --split NAME (and --split-column '' if it has that "
    "column). To replace the split, add --overwrite --keep-rest: the folder's settings, regions "
    "and other splits stay, and words and answers keep their ids. Questions that are numbered by "
    "row take the new file's numbers."
)


def plan_sources(inputs: Inputs, job: Job, request: Request) -> list[Split]:
    """Put the request's sources into `job`, and return all of its splits."""
    read: dict[str, list[Split]] = {}
    inherited = shared_settings(job)
    for origin, refusal in merged_sources(inputs.earlier, request):
        if not request.overwrite:
            raise refusal
        if usual_name(origin) not in map(usual_name, request.sources):
            job.sources.pop(origin, None)  # its rows are in the request's splits
    for name, new in request.sources.items():
        new = inputs.hashed(new)
        origin = _origin_of(name, new, inputs, job, request)
        if origin in job.sources:
            _refuse_cutting(inputs, origin, new, request.overwrite)
            origin, source, splits = _update(origin, new, inputs, job, request)
        else:
            source, splits = inputs.read(origin, replace(new, input=inherited | new.input))
            if request.overwrite and (holder := _holder_of(splits, inputs, job)):
                if "train" in (split.name for split in splits):  # it may have to be divided too
                    origin, source, splits = _update(holder, new, inputs, job, request)
                elif not (new.images or job.sources[holder].embeds):
                    images = job.sources[holder].images
                    source, splits = inputs.read(origin, replace(source, images=images))
        job.sources[origin], read[origin] = source, splits
    given = {s.name for o in read for s in read[o] if s.name not in job.sources[o].replaced}
    by_name: dict[str, Split] = {}
    for origin in list(job.sources):
        is_named = origin in read
        if not is_named and _ends_trial(request, source := job.sources[origin]):
            job.sources[origin], read[origin] = inputs.read(origin, _without_limit(source))
        elif not is_named:  # a file that this command does not name is left as it was read
            job.sources[origin], read[origin] = inputs.as_held(origin)
        source, names = job.sources[origin], {split.name for split in read[origin]}
        if request.overwrite and not is_named:
            source = replace(source, replaced=sorted({*source.replaced, *(names & given)}))
        job.sources[origin] = source
        if names <= set(source.replaced):
            del job.sources[origin]
        for split in with_unstored_rows(source, read[origin]):
            if split.name in source.replaced:
                continue
            if other := by_name.get(split.name):
                raise VqaPrepError(
                    f"Both {other.source.location} and {source.location} give a split named "
                    f"{split.name}. {_ADVICE}"
                )
            by_name[split.name] = replace(split, source=source)
    inputs.save_hashes()
    _require_kept(request, list(by_name.values()))
    if "answers" in request.given:
        named = {source.location for source in request.sources.values()}
        _require_answers_read([s for s in by_name.values() if s.source.location in named])
    return list(by_name.values())


def _holder_of(splits: list[Split], inputs: Inputs, job: Job) -> str | None:
    """Return the key of the folder's source that gives one of these splits now, if any does."""
    held = inputs.held_names()
    places = {held[split.name] for split in splits if split.name in held}
    return next((origin for origin, old in job.sources.items() if old.location in places), None)


def shared_settings(job: Job) -> dict[str, Any]:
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
                    f"drop all but {limit}. Use a new folder for the trial. To cut the split, "
                    "add --overwrite --keep-rest; ids stay until the limit is lifted."
                )


def _refuse_filtering(inputs: Inputs, origin: str, new: SplitSource, splits: list[Split]) -> None:
    """Stop if another --where would drop questions from a finished split."""
    old = inputs.earlier.sources.get(origin, new)
    where = new.input.get("where")
    if not where or where == old.input.get("where") or "limit" in old.input:
        return
    finished = (find_manifest(inputs.work.folder) or Manifest()).splits
    after = {split.name: inputs.table(split) for split in splits if split.rows}
    for name, table in inputs.held_tables(origin).items():
        kept = set(_rows(after[name], ["question_id"])) if name in after else set()
        lost = len(set(_rows(table, ["question_id"])) - kept) if len(table) else 0
        if lost and name in finished and name not in old.replaced:
            raise UsageError(
                f"The folder's split {name} has {len(table):,} questions, and --where would drop "
                f"{lost:,} of them. To drop them, add --overwrite --keep-rest: nothing else "
                "changes, and no id, so the vocabularies keep their words and answers."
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
    origin: str, new: SplitSource, inputs: Inputs, job: Job, request: Request
) -> tuple[str, SplitSource, list[Split]]:
    """Read new files for a source that the folder has. Return their key, source and splits.

    Files with other questions become a source of their own. If they would replace a split, that
    takes --overwrite.
    """
    old, overwrite = job.sources[origin], request.overwrite
    joined = _joined(old, new)
    if all(any(_is_same(theirs, ours) for theirs in old.files()) for ours in new.files()):
        source, splits = inputs.read(origin, replace(joined, replaced=[]) if overwrite else joined)
        if not overwrite:
            refuse_merged_rows(inputs, origin, source, splits)
            _refuse_filtering(inputs, origin, source, splits)
        return origin, source, splits
    held = inputs.held_names()
    why, others = "", {name for name in held if held[name] == old.location} - set(old.replaced)
    try:
        source, splits = inputs.read(origin, joined)
    except VqaPrepError as error:
        why = f" {error}"
    else:
        if not overwrite and is_stored_table(old.location):  # its filter decides what is stored
            _refuse_filtering(inputs, origin, source, splits)
        if request.resets or _keeps_questions(inputs, origin, old, source, new, splits):
            if not overwrite:
                _refuse_filtering(inputs, origin, source, splits)
            return origin, source, splits
        if overwrite and others <= {split.name for split in splits}:
            return origin, replace(source, replaced=[]), splits
    if overwrite:
        # The old file's annotations or column names may not fit the new one.
        general = {k: v for k, v in old.input.items() if k in (*_FOLDER_WIDE, *_DIVIDING)}
        settings = (general if why else joined.input) if request.keep_rest else {}
        new = replace(new, images=joined.images, input=settings | new.input)
        source, splits = inputs.read(origin, new)
        if request.resets or others <= {split.name for split in splits}:
            return origin, source, splits
    # The two may share no split, if one of them has a split column.
    free = next(f"{origin}_{n}" for n in itertools.count(2) if f"{origin}_{n}" not in job.sources)
    source, splits = inputs.read(free, replace(new, default_split=old.default_split or origin))
    clash = next((split.name for split in splits if split.name in held), None)
    if clash and not overwrite:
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
        metric=new.metric or old.metric,
        # Naming a repository's files one by one does not undo what its card declared.
        declared=new.declared or (old.declared if questions == old.questions else {}),
    )


def _keeps_questions(
    inputs: Inputs,
    origin: str,
    old: SplitSource,
    joined: SplitSource,
    new: SplitSource,
    splits: list[Split],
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
        # A table from Python is stored without its dropped rows, which must not renumber others.
        wanted += ["question_id"] if is_stored_table(old.location) and "question" in wanted else []
        columns = [c for c in (*wanted, "answers") if c in table.column_names]
        if not set(columns) <= set(after[name].column_names):
            return False
        compared = [c for c in columns if c != "answers" or not new.annotations]
        held.update((name, row) for row in _rows(table, compared))
        found.update((name, row) for row in _rows(after[name], compared))
    if held == found:
        return True
    kept = (held & found).total() / held.total()
    if is_stored_table(old.location) and old.input.get("where") != joined.input.get("where"):
        return kept == 1  # the same table, with a filter that lets more through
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
