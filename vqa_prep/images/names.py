"""Find the image that a question means among the names in a folder or zip."""

import posixpath
import re
import unicodedata
from collections.abc import Callable, Collection
from functools import cached_property
from itertools import islice

from vqa_prep.core.errors import BadRecord
from vqa_prep.core.key_index import KeyIndex
from vqa_prep.core.records import Id
from vqa_prep.images.sources import EXTENSIONS

_COCO_PREFIX = r"(?:(?:COCO|abstract_v002)_[a-z]+\d{4}_)?"
_COCO_NAME = re.compile(_COCO_PREFIX + "([0-9]{12})")
_PLAINLY_NUMBERED = re.compile(_COCO_PREFIX + "([0-9]{1,18})")
_NUMBERED = re.compile(r"(?:.*_)?([0-9]{1,18})")


class AmbiguousImage(BadRecord):
    """The error for an image name that several files fit equally well."""


def stem(name: str) -> str:
    """Return a file's name without its folders and image extension. `1.2.840.7` keeps its `.7`."""
    base = name.rpartition("/")[2]
    return base.rpartition(".")[0] if base.lower().endswith(EXTENSIONS) else base


def id_from_name(name: str) -> Id:
    """Return an id for an image that no question names: its COCO id, or its name less extension."""
    coco = _COCO_NAME.fullmatch(stem(name))
    return int(coco[1]) if coco else name.rpartition(".")[0]


def _fold(name: str) -> str:
    # Windows ignores case and writes backslashes; macOS stores accents as separate marks.
    return unicodedata.normalize("NFC", name).replace("\\", "/").casefold()


def _tails(name: str) -> list[str]:
    """Return a path and each shorter ending of it: `a/b/c`, `b/c` and `c`."""
    parts = [part for part in name.split("/") if part not in ("", ".")]
    return ["/".join(parts[start:]) for start in range(len(parts))]


def _bare(name: str) -> str:
    return name.rpartition(".")[0] if name.lower().endswith(EXTENSIONS) else name


class ImageFinder:
    """Finds images by name or id, closest match first. Where several fit, it never picks one."""

    def __init__(self, names: Collection[str], location: str = "") -> None:
        self._names = names if isinstance(names, dict) else dict.fromkeys(names)
        self._ordered = list(self._names)
        self._folders = [part for part in _fold(location).split("/") if part]
        self._indexes: dict[str, KeyIndex] = {}

    def by_name(self, name: str) -> str:
        """Return the file that a question's image name means, or raise BadRecord."""
        if name in self._names:
            return name
        folded = _fold(name.strip())
        # A path may start above the image folder (`photos/a.jpg` with --images photos).
        tails = [t for t in _tails(folded) if self._is_above(_tails(folded)[0].removesuffix(t))]
        for tail in tails:
            found = self._look("whole", lambda n: [_fold(n)], tail, name)
            found = found or self._look("tail", lambda n: _tails(_fold(n)), tail, name)
            if found is None and _bare(tail) == tail:
                found = self._look("bare", lambda n: _tails(_bare(_fold(n))), tail, name)
            if found is not None:
                return found if "/" in tail else self._unless_derived(found, name)
        raise BadRecord(f"there is no image {name}")

    def by_id(self, image_id: Id) -> str:
        """Return the file that an image id means, or raise BadRecord."""
        if str(image_id) in self._names:  # in a table of pictures, an id is a name
            return str(image_id)
        if isinstance(image_id, str):
            try:
                return self.by_name(image_id)
            except BadRecord as error:
                if isinstance(error, AmbiguousImage) or not re.fullmatch(r"[0-9]{1,18}", image_id):
                    raise
        found = self._look("number", self._numbers, str(int(image_id)), image_id)
        if found is None:
            raise BadRecord(f"there is no image with id {image_id}")
        return self._unless_derived(found, image_id)

    def _unless_derived(self, found: str, asked: Id) -> str:
        """Return `found`, unless its folder holds files that were derived from images, like masks.

        If `masks/a.png` lies below an `a.png`, then `masks/b.png` is no stand-in for a missing
        `b.png`.
        """
        if found.rpartition("/")[0] in self._folders_of_namesakes:
            raise BadRecord(
                f"there is no image {asked}, only {found} among other files that are named after "
                "images; if that is the one, give its path in the questions"
            )
        return found

    @cached_property
    def _folders_of_namesakes(self) -> set[str]:
        """The folders with a file that is named like one in the folder above."""
        places = (name.rpartition("/")[::2] for name in self._names if "/" in name)
        return {
            folder
            for folder, base in places
            if posixpath.join(posixpath.dirname(folder), base) in self._names
        }

    @cached_property
    def _numbers(self) -> Callable[[str], list[str]]:
        """A function that gives the number in a file's name, as a list of at most one key.

        Beside `8.png`, a `0_9.png` is not image 9. Among only names like `img_8.png`, it is.
        """
        plain = any(_PLAINLY_NUMBERED.fullmatch(stem(name)) for name in self._names)
        pattern = _PLAINLY_NUMBERED if plain else _NUMBERED
        return lambda name: [str(int(m[1]))] if (m := pattern.fullmatch(stem(name))) else []

    def _is_above(self, dropped: str) -> bool:
        """Tell whether a path's leading folders end in the image folder's name, and so can go.

        Other folders must stay, or `cats/1.jpg` would find `dogs/1.jpg`.
        """
        last = dropped.rstrip("/").rpartition("/")[2]
        return not last or [last] == self._folders[-1:] or [f"{last}.zip"] == self._folders[-1:]

    def _look(self, kind: str, keys: Callable[[str], list[str]], key: str, asked: Id) -> str | None:
        """Return the only file with `key` among its `keys`, or None. Raise if several have it."""
        names = self._ordered
        if kind not in self._indexes:
            self._indexes[kind] = KeyIndex(len(names), lambda number: keys(names[number]))
        found = [names[number] for number in islice(self._indexes[kind].find(key), 2)]
        if len(found) > 1:
            raise AmbiguousImage(
                f"image {asked} could be {found[0]} or {found[1]}; give the folder that holds "
                "only the right one, or its path in the questions"
            )
        return found[0] if found else None
