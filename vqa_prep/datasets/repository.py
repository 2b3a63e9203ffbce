"""Ask the `datasets` library which files of a repository make up each split.

`load_dataset_builder` would do so only for a whole download in a local folder or on the hub, and
would follow a card to any path or server. So the repository is listed once, and the functions
behind it resolve their patterns against that list of names, which lies in memory.
"""

import logging
import os
import posixpath
import re
import uuid
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import fsspec
from datasets.data_files import (
    NON_WORDS_CHARS,
    SPLIT_KEYWORDS,
    get_data_patterns,
    resolve_pattern,
    sanitize_patterns,
)
from datasets.load import infer_module_for_data_files_list

from vqa_prep.core import files, globs
from vqa_prep.core.errors import UsageError, VqaPrepError
from vqa_prep.core.logs import at_level
from vqa_prep.core.split_names import split_of_file
from vqa_prep.datasets.cards import Card, explaining_card
from vqa_prep.datasets.containment import path_inside
from vqa_prep.datasets.declared import Found, FoundSplit
from vqa_prep.images.sources import is_image_name

Splits = dict[str, list[str]]  # for each split, its files' names in the repository, or globs

_TABLE = re.compile(r".*\.(parquet|arrow|jsonl?|ndjson|csv|tsv|xlsx)(\.gz)?", re.IGNORECASE)
# Data in a form that is not read. A name that ends in a slash is a link to a folder.
_OTHER_DATA = re.compile(
    r".*(\.(tar|tgz|zip|bz2|xz|zst|lz4|lance|h5|hdf5)(\.gz)?|/)", re.IGNORECASE
)
_EXPORTED_PICTURE = re.compile(r"images/[0-9]{4}/[0-9a-f]{32}\.")  # as `export llava` names one
_KEYWORDS = {word for words in SPLIT_KEYWORDS.values() for word in words}
_NAMES_SHOWN = 10


class _Names:
    """Empty files in memory, with a repository's names, for `datasets` to search."""

    def __init__(self, base: str) -> None:
        self._base = base

    def matching(self, pattern: str) -> list[str]:
        """Return the names that fit a glob, with `part-2` before `part-10`."""
        try:
            found = resolve_pattern(f"memory:/{self._base}/{posixpath.normpath(pattern)}", "")
        except FileNotFoundError:
            return []
        return sorted((path.partition(f"{self._base}/")[2] for path in found), key=globs.by_number)

    def default_patterns(self, folder: str) -> Splits:
        """Return the globs that `datasets` takes for each split where no card lists any.

        `datasets` joins `dev` with `val`. Here it is a split of its own.
        """
        try:
            found = get_data_patterns(f"memory:/{self._base}/{folder}".removesuffix("/."))
        except FileNotFoundError:
            return {}
        splits = defaultdict(list)
        for split, patterns in found.items():
            for pattern in patterns:
                name = str(split)
                if name == "validation" and len(patterns) > 1:  # it has globs for each keyword
                    name = "dev" if "dev" in pattern else "val"
                splits[name].append(pattern)
        return dict(splits)


@contextmanager
def _in_memory(names: Iterable[str]) -> Iterator[_Names]:
    memory, base = fsspec.filesystem("memory"), f"/{uuid.uuid4().hex}"
    memory.pipe({f"{base}/{name}": b"" for name in ("README.md", *names)})
    try:
        yield _Names(base)
    finally:
        memory.rm(base, recursive=True)


@at_level("datasets", logging.CRITICAL)
@at_level("huggingface_hub", logging.CRITICAL)
def read_repository(root: str, subset: str | None) -> Found:
    """Return the splits of one subset of a repository, local or remote, that were downloaded."""
    listing = _list_files(root)
    pictures = list(filter(is_image_name, listing))
    others = list(filter(_OTHER_DATA.fullmatch, listing))
    # Pictures are left out, or `images/train/` would hide the `train.jsonl` that asks about them.
    with _in_memory(filter(_TABLE.fullmatch, listing)) as names, explaining_card(root):
        card, tables = Card(root), names.matching("**")
        configs = card.configs or {"default": {"data_dir": _subset_folder(root, subset, listing)}}
        subsets = {name: _files_of(root, names, each, pictures) for name, each in configs.items()}
        subset = _choose_subset(root, card, subsets, subset, others)
        splits = {}
        for split, paths in subsets[subset].items():
            if paths:
                _require_present(root, paths, tables)
                splits[split] = _found_split(root, paths, card, subset, listing)
    _require_apart(root, subsets[subset])
    if list(splits) == ["train"] and not configs[subset].get("data_files"):
        splits["train"] = _divided_by_pictures(splits["train"], pictures)
    used = {path for each in subsets.values() for paths in each.values() for path in paths}
    folder = "" if card.configs else f"{configs['default']['data_dir']}/".removeprefix("./")
    unread = [name for name in (*tables, *others) if name not in used and name.startswith(folder)]
    notes = {
        f"Data files of {root} that are in no split, and were not read": unread,
        f"Splits that {root} lists, but has no files for": [
            split for split in subsets[subset] if split not in splits
        ],
    }
    return Found(splits, [f"{what}: {_listed(each)}." for what, each in notes.items() if each])


def _list_files(root: str) -> list[str]:
    """Return the names of a repository's files, but for those of prepared folders inside it."""
    if files.is_url(root):
        with files.reaching(root) as (fs, path):
            names = [name[len(path) + 1 :] for name in fs.find(path)]
    else:
        names = []
        for folder, folders, inside in os.walk(root):
            folders[:] = [name for name in folders if name == ".work" or name[0] != "."]
            links = [f"{name}/" for name in folders if os.path.islink(f"{folder}/{name}")]
            names += [f"{folder}/{name}"[len(root) + 1 :] for name in (*inside, *links)]
    signs = (re.match(r"(.+/)(\.work/|examples/|manifest\.json$)", name) for name in names)
    seen = {sign.groups() for sign in signs if sign}
    prepared = tuple(
        folder
        for folder, sign in seen
        if sign == ".work/" or (sign == "examples/" and (folder, "manifest.json") in seen)
    )
    return [name for name in names if not name.startswith(prepared)]


def _subset_folder(root: str, subset: str | None, listing: list[str]) -> str:
    """Return the folder that `--subset` means where no card lists subsets."""
    if subset in (None, "default"):
        return "."
    for folder in (subset, f"data/{subset}"):
        if any(name.startswith(f"{folder}/") for name in listing):
            return str(folder)
    raise UsageError(f"{root} has no card that lists subsets, and no folder named {subset}.")


def _files_of(root: str, names: _Names, config: dict[str, Any], pictures: list[str]) -> Splits:
    """Return the files of each split of a subset. A split that was not downloaded has none."""
    folder = config.get("data_dir") or "."
    path_inside(root, folder)
    if not config.get("data_files"):
        return _files_by_name(root, names, posixpath.normpath(folder), pictures)
    splits = {}
    for split, patterns in sanitize_patterns(config["data_files"]).items():
        patterns = [posixpath.join(folder, pattern) for pattern in patterns]
        paths: list[str] = []
        is_downloaded = False
        for pattern in patterns:
            path_inside(root, pattern)
            if found := names.matching(pattern):
                paths, is_downloaded = paths + found, True
            elif _TABLE.fullmatch(pattern) and not re.search(r"[*?\[]", pattern):
                paths.append(posixpath.normpath(pattern))  # for `_require_present` to name
        splits[split] = _of_one_kind(paths, pictures) if is_downloaded else []
    return splits


def _files_by_name(root: str, names: _Names, folder: str, pictures: list[str]) -> Splits:
    """Return the files of each split, as the names of files and folders tell them."""
    splits = defaultdict(list)
    try:
        patterns = names.default_patterns(folder)
    except ValueError:  # a shard such as `data/test-dev-00000-of-00001`: no split has a hyphen
        for path in names.matching(f"{folder}/data/*-of-*"):
            splits[globs.SHARD_NUMBER.split(posixpath.basename(path))[0]].append(path)
        return dict(splits)
    claims: Splits = defaultdict(list)
    for split, each in patterns.items():
        for path in {path for pattern in each for path in names.matching(f"{folder}/{pattern}")}:
            claims[path].append(split)
    for path in sorted(claims, key=globs.by_number):
        if patterns == {"train": ["**"]}:  # `datasets` saw no split, but misses `Test.csv`
            splits[split_of_file(f"{root}/{path}", by_folder=True)].append(path)
        else:  # a file that it gives to two splits, such as `train_val.csv`, is kept apart
            splits["_".join(sorted(claims[path], key="dev".__eq__))].append(path)
    order = {split: number for number, split in enumerate(patterns)}
    in_order = sorted(splits, key=lambda split: order.get(split, len(order)))
    return {split: _of_one_kind(splits[split], pictures) for split in in_order}


def _of_one_kind(paths: list[str], pictures: list[str]) -> list[str]:
    """Keep the metadata files that have pictures beside them, or else the commonest format."""
    paths = list(dict.fromkeys(paths))
    metadata = [path for path in paths if _is_metadata(path)]
    homes = tuple(posixpath.join(posixpath.dirname(path), "") for path in metadata)
    if homes and any(name.startswith(homes) for name in pictures):
        paths = metadata
    builder = _builder(paths)
    paths = [path for path in paths if _builder([path]) == builder]
    return [path for path in paths if not _is_metadata(path)] or paths


def _is_metadata(path: str) -> bool:
    return posixpath.basename(path).startswith("metadata.")


def _builder(paths: list[str]) -> str | None:
    """Return the name of the reader that `datasets` has for most of these files."""
    return infer_module_for_data_files_list(paths)[0]


def _choose_subset(
    root: str, card: Card, subsets: dict[str, Splits], subset: str | None, others: list[str]
) -> str:
    # People download one subset of a large dataset, and get the whole card.
    present = [name for name, splits in subsets.items() if any(splits.values())]
    if not present and others:
        raise VqaPrepError(
            f"{root} has {_listed(others)}, but tar shards, other archives and links to folders "
            "are not read. Name the files of questions, or save the dataset as Parquet."
        )
    if not present:
        what = "none of the data files that its card lists" if card.configs else "no data files"
        raise UsageError(
            f"{root} is a folder, but has {what}. Questions are read from Parquet, Arrow, JSON, "
            "CSV or Excel. Finish the download, or name the files of questions."
        )
    if not card.configs:
        return "default"
    if subset in (None, "default"):
        subset = present[0] if len(present) == 1 else card.configs.get_default_config_name()
    if subset is None or subset not in present:
        raise UsageError(f"{root} has the subsets {_listed(present, 60)}. Name one with --subset.")
    return subset


def _found_split(
    root: str, names: list[str], card: Card, subset: str, listing: list[str]
) -> FoundSplit:
    paths = [path_inside(root, name) for name in names]
    if not _is_metadata(names[0]):
        declared = card.declared(subset, _builder(names), listing)
        is_export = "dataset_info.json" in listing and any(map(_EXPORTED_PICTURE.match, listing))
        return FoundSplit(paths, replace(declared, pictures=root) if is_export else declared)
    folder = posixpath.commonpath([posixpath.dirname(name) for name in names])
    declared = card.declared(subset, "imagefolder", listing)
    return FoundSplit(paths, replace(declared, pictures=f"{root}/{folder}".rstrip("/")))


def _divided_by_pictures(split: FoundSplit, pictures: list[str]) -> FoundSplit:
    """Note each split's pictures, if one metadata file serves folders like `train/` and `test/`."""
    declared = split.declared
    if not declared.pictures or len(split.paths) > 1:
        return split
    prefix = f"{declared.pictures}/"[len(declared.root) + 1 :]
    kinds = {_keywords_of(n.removeprefix(prefix)) for n in pictures if n.startswith(prefix)}
    with _in_memory(kinds) as names:
        patterns = names.default_patterns(".")
        held = {s: {n for p in each for n in names.matching(p)} for s, each in patterns.items()}
    patterns = {name: each for name, each in patterns.items() if held[name] and each != ["**"]}
    if len(patterns) > 1 or any(held[name] == kinds for name in patterns):
        return replace(split, declared=replace(declared, picture_splits=patterns))
    return split


def _keywords_of(picture: str) -> str:
    """Cut a picture's name down to the words that can tell a split, so that few names remain."""
    parts = (re.split(f"[{NON_WORDS_CHARS}]", part) for part in picture.split("/"))
    return "/".join("_".join(w for w in part if w in _KEYWORDS) or "x" for part in parts) + ".png"


def _require_present(root: str, paths: list[str], tables: Collection[str]) -> None:
    if missing := sorted(set(paths).difference(tables)):
        raise VqaPrepError(
            f"The card of {root} lists {_listed(missing)}, which the folder lacks. Finish the "
            "download or, to use only the other files, name them in place of the folder."
        )


def _require_apart(root: str, splits: Splits) -> None:
    """Stop if a card gives one file to two splits."""
    owners: dict[str, str] = {}
    for split, paths in splits.items():
        for path in paths:
            if owners.setdefault(path, split) != split:
                raise VqaPrepError(
                    f"The card of {root} gives {path} to both {owners[path]} and {split}. Mend "
                    "the card, or name each split's files in place of the folder, with --split."
                )


def _listed(names: list[str], most: int = _NAMES_SHOWN) -> str:
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more
