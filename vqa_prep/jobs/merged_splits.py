"""Stop if a folder's split holds rows that its dataset now puts elsewhere.

Earlier releases merged a repository's test rows into train in some layouts, and a card can change.
Going on would drop those rows without a word, or leave them in both splits.
"""

from collections.abc import Iterator

from vqa_prep.core import globs
from vqa_prep.core.errors import VqaPrepError
from vqa_prep.core.files import real_location
from vqa_prep.core.split_names import usual_name
from vqa_prep.core.streams import input_exists
from vqa_prep.engine.splits import Split, SplitSource
from vqa_prep.jobs.inputs import Inputs
from vqa_prep.jobs.job import Job
from vqa_prep.jobs.request import Request

_ADVICE = (
    "A model that was trained on it has seen those rows. To divide the folder rightly, add "
    "--overwrite --keep-rest. Its settings, regions and vocabularies stay, but the ids of "
    "questions that are numbered by row may change."
)


def merged_sources(earlier: Job, request: Request) -> Iterator[tuple[str, VqaPrepError]]:
    """Yield each source with files that the request no longer gives to it, and the refusal."""
    asked = {name: _files(source) for name, source in request.sources.items()}
    for origin, old in earlier.sources.items():
        held = _files(old)
        for name, new in request.sources.items():
            is_its_split = usual_name(name) == usual_name(origin)
            shared = [path for real, path in held.items() if real in asked[name]]
            if not shared or not (is_its_split or origin in ("train", "val")):
                continue
            others = [p for real, p in held.items() if real not in asked[name] and input_exists(p)]
            is_divided = sum(not held.keys().isdisjoint(each) for each in asked.values()) > 1
            if others and (new.declared or is_divided):
                why = f"merges {shared[0]} with {others[0]}, which are not one split of the dataset"
                yield origin, VqaPrepError(f"The folder's split {origin} {why}. {_ADVICE}")
            # Stored by an earlier release, which took any split that it did not know for train.
            if new.declared and not old.declared and old.given_name == "train" != usual_name(name):
                why = f"was read from {shared[0]}, which is the dataset's split {name}"
                yield origin, VqaPrepError(f"The folder's split train {why}. {_ADVICE}")


def refuse_merged_rows(inputs: Inputs, origin: str, new: SplitSource, splits: list[Split]) -> None:
    """Stop if a card's filters, or the pictures' folders, now take rows out of a split."""
    old = inputs.earlier.sources.get(origin, new)
    if all(old.declared.get(k) == new.declared.get(k) for k in ("filters", "picture_splits")):
        return
    rows = {split.name: split.rows for split in splits}
    for name, table in inputs.held_tables(origin).items():
        if rows.get(name, 0) < len(table):
            raise VqaPrepError(
                f"The folder's split {name} has {len(table):,} questions of {new.location}, but "
                f"the dataset gives it only {rows.get(name, 0):,}; the others are filtered out by "
                f"its card, or belong to another split. {_ADVICE}"
            )


def _files(source: SplitSource) -> dict[str, str]:
    """Map the real location of each of a source's files to the one that it was given by."""
    return {real_location(path): path for path in globs.expand(source.location)}
