"""Keep a downloaded dataset from leading to other files of this machine, or to other servers."""

import os
import posixpath
import re
from collections.abc import Iterable

from vqa_prep.core import files
from vqa_prep.core.errors import VqaPrepError
from vqa_prep.images.sources import is_image_name

# An absolute path, a URL, fsspec's chain of URLs, a list as `globs.join` writes it, or `..`.
_ESCAPES = re.compile(r"^/|^[a-zA-Z]:/|://|::| \+ /|^\.\.(/|$)")


def escapes(name: str) -> bool:
    """Return whether a name, by its spelling alone, leads outside the folder that it starts in."""
    return bool(_ESCAPES.search(name) or _ESCAPES.search(posixpath.normpath(name)))


def path_inside(root: str, name: str) -> str:
    """Return the location of a file or pattern that the dataset in `root` names, or stop."""
    path = f"{root}/{posixpath.normpath(name)}".removesuffix("/.")
    if escapes(name) or first_outside(root, [path]):
        raise VqaPrepError(
            f"The dataset in {root} leads to {name!r}, which is not a file inside it. If you "
            "trust it, name the data files in place of the folder, and any images with --images."
        )
    return path


def first_outside(root: str, paths: Iterable[str]) -> str | None:
    """Return the first path that lies outside a local `root` once links are followed, if any.

    The files of a snapshot in the hub's cache are links to that cache's `blobs`, and are inside.
    """
    if files.is_url(root):
        return None
    homes = [os.path.realpath(root)]
    if snapshot := re.fullmatch(r"((.*)/datasets--[^/]+)/snapshots/.+", homes[0]):
        homes += [os.path.realpath(f"{folder}/blobs") for folder in snapshot.groups()]
    prefixes = tuple(os.path.join(home, "") for home in homes)
    return next((p for p in paths if not f"{os.path.realpath(p)}/".startswith(prefixes)), None)


def require_no_link_out(root: str, images: str) -> None:
    """Stop if a picture or a folder under `images` is a link that leads outside `root`."""
    paths = (
        os.path.join(folder, name)
        for folder, folders, names in os.walk(images)
        if "/." not in folder.removeprefix(images)
        for name in (*(f for f in folders if f[0] != "."), *filter(is_image_name, names))
    )
    if link := first_outside(root, filter(os.path.islink, paths)):
        raise outside_error(f"The link {link}", root, images)


def outside_error(what: str, root: str, images: str = "FOLDER") -> VqaPrepError:
    """Return the error for a picture that a dataset names but does not hold."""
    return VqaPrepError(
        f"{what} leads outside {root}. A dataset's pictures are read from elsewhere only if you "
        f"say so: add --images {images} (and --splits NAME, if each split has its own folder)."
    )
