"""Find the splits of a Hugging Face dataset, or of any folder, glob or list of files."""

import glob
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
    guess_split,
    usual_name,
)
from vqa_prep.core.streams import Source, input_exists
from vqa_prep.datasets.readers import cocoqa

Entry = dict[str, str]  # a split's `questions`, and perhaps its `images`
MAX_DESCRIPTION = 10_000_000  # characters, in a card or a state file

_DATA = re.compile(r".*\.(parquet|arrow|jsonl?|csv|tsv|xlsx)(\.gz)?", re.IGNORECASE)
_NO_SPLIT = ("data", "part", "shard", "chunk")  # what shards are called when they do not say


def is_dataset_folder(location: str) -> bool:
    return files.is_dir(location) and not cocoqa.find_files(location)


def has_splits(folder: str) -> bool:
    """Whether a folder describes its splits itself."""
    return bool(_saved_to_disk(folder) or _from_card(folder))


def find_splits(places: Sequence[str], subset: str | None) -> dict[str, Entry]:
    """`places` are one dataset's folder, or files and globs. All are absolute."""
    if len(places) == 1 and is_dataset_folder(places[0]):
        return _folder_splits(places[0], subset)
    if subset:
        raise UsageError(f"--subset goes with a dataset's folder, and {places[0]} is none.")
    grouped: dict[str, list[str]] = defaultdict(list)
    for place in places:
        if not input_exists(place):
            raise UsageError(f"{place} does not exist. Check the path.")
        if len(paths := globs.expand(place)) > 1 and len(set(map(_split_of, paths))) == 1:
            paths = [place]  # it stays a glob, and so takes in files that are added later
        for path in paths:
            grouped[_split_of(globs.expand(path)[0])].append(path)
    return {name: {"questions": globs.join([*dict.fromkeys(p)])} for name, p in grouped.items()}


def one_split(location: str, split: str | None, subset: str | None) -> str:
    """Return the files of one split of a dataset's folder. Any other location stays as it is."""
    if not subset and not is_dataset_folder(location):
        return location
    entries = find_splits([files.absolute(location)], subset)
    return entries[choose_split(entries, split, location)]["questions"]


def _split_of(path: str) -> str:
    """`SPLIT-00000-of-00004.parquet` says its split, and so does `SPLIT/0000.parquet`."""
    folder, name = posixpath.split(path)
    number = globs.SHARD_NUMBER.search(name)
    if number and (prefix := clean_name(name[: number.start()])) and prefix not in _NO_SPLIT:
        if usual_name(prefix) in USUAL_SPLITS or prefix.startswith(("train", "val", "test")):
            return usual_name(prefix)
    elif number or re.fullmatch(r"(\d+|metadata)\..*", name):
        return guess_split(posixpath.basename(folder))
    return guess_split(path)


def _folder_splits(root: str, subset: str | None) -> dict[str, Entry]:
    subsets = _saved_to_disk(root) or _from_card(root) or _from_names(root)
    if not subsets:
        raise UsageError(
            f"{root} is a folder, but no Hugging Face dataset: it has no card with `configs`, no "
            "state.json, and no files named after splits. Name the files of questions."
        )
    if subset not in subsets and (subset or (len(subsets) > 1 and "default" not in subsets)):
        listed = ", ".join(list(subsets)[:60])
        raise UsageError(f"{root} has the subsets {listed}. Name one with --subset.")
    entries = {}
    for name, paths in subsets.get(subset or "default", next(iter(subsets.values()))).items():
        _require_all_shards(paths)
        entries[name] = {"questions": globs.join(paths)}
        if posixpath.basename(paths[0]).startswith("metadata."):  # the layout `imagefolder`
            entries[name]["images"] = posixpath.dirname(paths[0])
    return entries


Subsets = dict[str, dict[str, list[str]]]  # subset -> split -> files


def _saved_to_disk(root: str) -> Subsets:
    try:
        if files.exists(f"{root}/dataset_dict.json"):
            names = _read_json(f"{root}/dataset_dict.json")["splits"]
            return {"default": {name: _state_of(_inside(root, name))[1] for name in names}}
        if files.exists(f"{root}/state.json"):
            name, paths = _state_of(root)
            return {"default": {name: paths}}
    except (ValueError, LookupError, TypeError, RecursionError) as error:
        raise VqaPrepError(
            f"{root} is not as `save_to_disk` wrote it ({error!r}). Save the dataset again."
        ) from None
    return {}


def _state_of(folder: str) -> tuple[str, list[str]]:
    state = _read_json(f"{folder}/state.json")
    paths = [_inside(folder, entry["filename"]) for entry in state["_data_files"]]
    # After train_test_split, both parts say "train", and only the folder's name tells.
    by_name = usual_name(clean_name(posixpath.basename(folder)) or "")
    return by_name if by_name in USUAL_SPLITS else split_called(state.get("_split")), paths


def split_called(described: object) -> str:
    """`datasets` describes a part of a split as `train[:10%]`."""
    return clean_name(re.split(r"[\[+]", str(described or ""))[0]) or "train"


def _read_json(location: str) -> Any:
    return json.loads(Source(location).text(MAX_DESCRIPTION))


def _from_card(root: str) -> Subsets:
    import yaml

    card = f"{root}/README.md"
    text = Source(card, errors="replace").text(MAX_DESCRIPTION) if files.exists(card) else ""
    header = re.match(r"\s*---[ \t]*\n(.*?)\n---", text, re.DOTALL)
    try:
        described = yaml.safe_load(header[1]) if header else None
        configs = (described.get("configs") if isinstance(described, dict) else None) or []
        configs = [config for config in configs if isinstance(config, dict)]
        subsets = {str(c.get("config_name", "default")): _config_files(root, c) for c in configs}
    except (yaml.YAMLError, RecursionError, LookupError, TypeError) as error:
        why = " ".join(str(error).split())
        raise VqaPrepError(
            f"{card}: its `configs` cannot be read ({why}). Mend the card, or name the data files."
        ) from None
    for config in (config for config in configs if config.get("default") is True):
        subsets["default"] = subsets[str(config.get("config_name", "default"))]
    # People download one subset or one split of a large dataset, and get the whole card.
    return {name: splits for name, splits in subsets.items() if splits}


def _config_files(root: str, config: dict[str, Any]) -> dict[str, list[str]]:
    root = _inside(root, config.get("data_dir") or ".")
    listed = config.get("data_files")
    if not listed:
        return next(iter(_from_names(root).values()), {}) if files.is_dir(root) else {}
    if isinstance(listed, dict):
        listed = [{"split": split, "path": path} for split, path in listed.items()]
    splits: dict[str, list[str]] = defaultdict(list)
    for entry in listed if isinstance(listed, list) else [listed]:
        split, patterns = (
            (entry["split"], entry["path"]) if isinstance(entry, dict) else ("train", entry)
        )
        for pattern in patterns if isinstance(patterns, list) else [patterns]:
            for path in _data_files(_inside(glob.escape(root), pattern)):
                splits[str(split)].append(path)
    return dict(splits)


def _from_names(root: str) -> Subsets:
    """Without a card, a file's name or its folder's tells the split, and the folder the subset."""
    patterns = (
        "*.*",
        "*/*-of-*.*",
        "*/*.parquet",
        "*/metadata.*",
        "*/*/*.parquet",
        "*/*/metadata.*",
    )
    paths = (path for each in patterns for path in _data_files(f"{glob.escape(root)}/{each}"))
    subsets: Subsets = defaultdict(lambda: defaultdict(list))
    for path in dict.fromkeys(paths):
        *folders, name = path[len(root) + 1 :].split("/")
        others = [f for f in folders if usual_name(f.lower()) not in (*USUAL_SPLITS, "data")]
        stem = usual_name(clean_name(name.partition(".")[0]) or "")
        is_data = name.endswith((".parquet", ".arrow")) or globs.SHARD_NUMBER.search(name)
        if is_data or stem in (*USUAL_SPLITS, "metadata"):
            subsets["/".join(others) or "default"][_split_of(path)].append(path)
    return subsets


def _data_files(pattern: str) -> list[str]:
    found = globs.expand(pattern)
    return [
        path for path in found if _DATA.fullmatch(path) and (path != pattern or files.exists(path))
    ]


def _inside(root: str, name: object) -> str:
    """A downloaded dataset must not lead to other files of this machine, or to other servers."""
    if not isinstance(name, str) or re.search(r"^/|://| \+ /|(^|/)\.\.(/|$)", name):
        raise VqaPrepError(f"The dataset in {root} names {name!r}, which is not a file inside it.")
    return f"{root}/{posixpath.normpath(name)}".removesuffix("/.")


def _require_all_shards(paths: list[str]) -> None:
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
