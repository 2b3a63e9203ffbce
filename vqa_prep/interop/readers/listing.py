"""List the feature files in a folder or zip, in the order in which they are read."""

import os
import re
from pathlib import Path
from typing import Any

from vqa_prep.core import files

Listing = dict[str, dict[str, Any]]  # a file's location -> fsspec's details of it


def list_files(location: str, ending: str) -> Listing:
    """Return the feature files at `location`. A folder's files must match the pattern `ending`.

    `location` is a file, a folder, or a name such as `f.tsv` that stands for `f.tsv.0`, `f.tsv.1`
    and so on.
    """
    fs, path = files.filesystem(location)
    prefix = location.removesuffix(path)  # a URL's scheme
    if fs.isfile(path):
        return {location: fs.info(path)}
    if fs.isdir(path):
        found = _find(fs, path, set())
        names = [name for name in found if is_feature_file(name[len(path) :], ending)]
    else:
        beside = fs.find(path.rpartition("/")[0] or "/", maxdepth=1)
        names = [name for name in beside if re.fullmatch(rf"{re.escape(path)}\.\d+", name)]
        found = {name: fs.info(name) for name in names}
    return {prefix + name: found[name] for name in sorted(names, key=natural_order)}


def is_feature_file(name: str, ending: str) -> bool:
    """Tell whether a path matches the pattern `ending`, and is not hidden."""
    return bool(re.search(ending, name)) and "/." not in f"/{name}"  # macOS leaves ._ copies


def natural_order(name: str) -> list[str]:
    """Return a sort key that puts shard 2 before shard 10."""
    return [part.zfill(20) if part.isdigit() else part for part in re.split(r"(\d+)", name)]


def _find(fs: Any, folder: str, followed: set[Path]) -> Listing:
    """List the files under a folder, following links, which fsspec does not do.

    A trainer's feature folders are often links to another disk.
    """
    found: Listing = {}
    for name, info in fs.find(folder, detail=True).items():
        if not info.get("islink") or not os.path.exists(name):
            found[name] = info
        elif not os.path.isdir(name):
            found[name] = fs.info(name)  # the file's own size and time, not the link's
        elif (target := Path(name).resolve()) not in followed:
            followed.add(target)
            if not Path(name).parent.resolve().is_relative_to(target):  # a link back up
                found |= _find(fs, name, followed)
    return found
