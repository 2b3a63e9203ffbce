"""Expand and write locations that stand for several files: globs, or places joined by ` + `."""

import glob
import re
from collections.abc import Sequence

from vqa_prep.core import files

_JOINT = re.compile(r" \+ (?=/|[a-z][a-z0-9+]+://)")  # each joined path or URL is absolute
SHARD_NUMBER = re.compile(r"-(\d{3,9})-of-(\d{3,9})(?=[-.][^/]*$)")


def places(location: str) -> list[str]:
    """Return the paths or globs that a location is joined from."""
    return _JOINT.split(location)


def expand(location: str) -> list[str]:
    """Return the files that a location names, in order. A glob without a match is kept as it is."""
    return [path for place in places(location) for path in _matches(place) or [place]]


def join(paths: Sequence[str]) -> str:
    """Return one location that names all these files.

    A whole set of numbered shards gives a glob. Other files are joined by ` + `.
    """
    if len(paths) > 1 and (number := SHARD_NUMBER.search(paths[0])):
        suffix = paths[0].rpartition(".")[2]
        pattern = f"{glob.escape(paths[0][: number.start()])}-*-of-{number[2]}*.{suffix}"
        if expand(pattern) == list(paths):
            return pattern
    return " + ".join(paths)


def _matches(pattern: str) -> list[str]:
    if not re.search(r"[*\[]", pattern) or files.exists(pattern):  # such as "qa [final].csv"
        return []
    with files.reaching(pattern) as (fs, path):
        found = fs.glob(path, detail=True)
    # fsspec's paths lack the scheme, so the part before the first wildcard is put back.
    root = re.split(r"[*\[]", pattern)[0].rpartition("/")[0]
    skipped = len(re.split(r"[*\[]", path)[0].rpartition("/")[0])
    names = [name[skipped:] for name, info in found.items() if info["type"] != "directory"]
    return [root + name for name in sorted(names, key=by_number) if "/." not in name]


def by_number(name: str) -> list[str]:
    """Return a key that sorts `part-2` before `part-10`."""
    return [piece.zfill(20) if piece.isdigit() else piece for piece in re.split(r"(\d+)", name)]
