"""Find the splits of a Hugging Face dataset, or of any folder, glob or list of files."""

import json
import posixpath
import re
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from vqa_prep.core import files, globs
from vqa_prep.core.errors import UsageError, VqaPrepError
from vqa_prep.core.split_names import (
    USUAL_SPLITS,
    choose_split,
    clean_name,
    split_of_file,
    usual_name,
)
from vqa_prep.core.streams import Source, input_exists
from vqa_prep.datasets.containment import path_inside
from vqa_prep.datasets.declared import Declared, Found, FoundSplit
from vqa_prep.datasets.readers import cocoqa

MAX_DESCRIPTION = 10_000_000  # characters, in a state file


def is_dataset_folder(location: str) -> bool:
    """Return whether a location is a folder, other than one of COCO-QA's text files."""
    return files.is_dir(location) and not cocoqa.find_files(location)


def has_splits(folder: str) -> bool:
    """Return whether a folder lists its splits, in a card or as `save_to_disk` does."""
    card = f"{folder}/README.md"
    text = Source(card, errors="replace").head(MAX_DESCRIPTION) if files.exists(card) else ""
    return bool(re.search(r"^configs\s*:", text, re.MULTILINE) or _saved_to_disk(folder))


def find_splits(places: Sequence[str], subset: str | None) -> Found:
    """Return the splits of one dataset's folder, or of files and globs. All are absolute."""
    if len(places) == 1 and is_dataset_folder(places[0]):
        return _folder_splits(places[0], subset)
    if subset:
        raise UsageError(f"--subset goes with a dataset's folder, and {places[0]} is none.")
    for place in places:
        if not input_exists(place):
            raise UsageError(f"{place} does not exist. Check the path.")
    expanded = {place: globs.expand(place) for place in places}
    split_of = _splits_of_files([path for paths in expanded.values() for path in paths])
    grouped: dict[str, list[str]] = defaultdict(list)
    for place, paths in expanded.items():
        names = [split_of[path] for path in paths]
        if len(paths) > 1 and len(set(names)) == 1:
            paths = [place]  # it stays a glob, and so takes in files that are added later
        for name, path in zip(names, paths, strict=False):
            grouped[name].append(path)
    return Found({name: FoundSplit([*dict.fromkeys(paths)]) for name, paths in grouped.items()})


def _splits_of_files(paths: list[str]) -> dict[str, str]:
    """Return each file's split. Files named `dev` are val, unless others are named `val`."""
    by_folder = len(set(map(posixpath.dirname, paths))) > 1
    splits = {path: split_of_file(path, by_folder) for path in paths}
    val = [path for path in paths if splits[path] == "val"]
    # The last such word in a path is the one that named the split.
    dev = [path for path in val if re.findall("dev|val", path.lower())[-1:] == ["dev"]]
    return splits | dict.fromkeys(dev if dev != val else (), "dev")


def select_split(location: str, split: str | None, subset: str | None) -> tuple[str, Declared]:
    """Return the files of one split of a dataset's folder, and how to read them.

    Any other location is returned as it is.
    """
    if not subset and not is_dataset_folder(location):
        return location, Declared()
    splits = find_splits([files.absolute(location)], subset).splits
    chosen = next(iter(splits.values()))
    if len(splits) > 1 or not chosen.declared.picture_splits:  # else its rows are divided later
        chosen = splits[choose_split(splits, split, location)]
    return globs.join(chosen.paths), chosen.declared


def split_called(described: object) -> str:
    """Return the name in a split's description by `datasets`: `train` for `train[:10%]`."""
    return clean_name(re.split(r"[\[+]", str(described or ""))[0]) or "train"


def _folder_splits(root: str, subset: str | None) -> Found:
    if saved := _saved_to_disk(root):
        if subset not in (None, "default"):
            raise UsageError(f"{root} was written by `save_to_disk`, and so has no --subset.")
        found = Found({name: FoundSplit(paths, Declared(root)) for name, paths in saved.items()})
    else:
        from vqa_prep.datasets.repository import read_repository  # it imports `datasets`

        found = read_repository(root, subset)
    for split in found.splits.values():
        _require_all_shards(split.paths)
    return found


def _saved_to_disk(root: str) -> dict[str, list[str]]:
    """Return each split's files if `save_to_disk` wrote the folder, and otherwise nothing.

    `load_from_disk` is not asked, since it would download a remote folder whole.
    """
    try:
        if files.exists(f"{root}/dataset_dict.json"):
            names = _read_json(f"{root}/dataset_dict.json")["splits"]
            return {name: _state_of(path_inside(root, name))[1] for name in names}
        if files.exists(f"{root}/state.json"):
            return dict([_state_of(root)])
    except (ValueError, LookupError, TypeError, RecursionError) as error:
        raise VqaPrepError(
            f"{root} is not as `save_to_disk` wrote it ({error!r}). Save the dataset again."
        ) from None
    return {}


def _state_of(folder: str) -> tuple[str, list[str]]:
    """Return the split's name and the files that a saved Dataset lists in its state.json."""
    state = _read_json(f"{folder}/state.json")
    paths = [path_inside(folder, entry["filename"]) for entry in state["_data_files"]]
    # After train_test_split, both parts say "train", and only the folder's name tells.
    by_name = usual_name(clean_name(posixpath.basename(folder)) or "")
    return by_name if by_name in USUAL_SPLITS else split_called(state.get("_split")), paths


def _read_json(location: str) -> Any:
    return json.loads(Source(location).text(MAX_DESCRIPTION))


def _require_all_shards(paths: list[str]) -> None:
    """Stop if files named like `-00001-of-00004` are fewer than their names say."""
    sets: dict[tuple[str, int], set[str]] = defaultdict(set)
    for path in paths:
        if number := globs.SHARD_NUMBER.search(path):
            sets[path[: number.start()], int(number[2])].add(number[1])
    for (prefix, total), present in sets.items():
        if len(present) < total:
            raise VqaPrepError(
                f"{prefix}-* has {len(present):,} of its {total:,} shards. Finish the download or, "
                "to use only those, name them in place of the folder."
            )
