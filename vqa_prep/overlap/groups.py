"""Find the groups of copies within one place, or between two."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from vqa_prep.core import files
from vqa_prep.core.errors import UsageError
from vqa_prep.images.matching import group_copies
from vqa_prep.overlap.page import write_page
from vqa_prep.overlap.places import Group, Place, open_place
from vqa_prep.report.html_file import page_path


@dataclass(frozen=True)
class Copies:
    """The groups that were found, the number of pictures in each place, and any page written."""

    groups: list[Group]
    counts: list[int]
    page: Path | None

    def names(self) -> list[list[str]]:
        """Return each group's names, as `--json` prints them."""
        return [[picture.name for part in group for picture in part] for group in self.groups]


def find_copies(
    first: str, second: str | None = None, html: str | None = None, overwrite: bool = False
) -> Copies:
    """Find the copies in `first`, or those between it and `second`, and show them in `html`."""
    locations = [files.absolute(each) for each in (first, second) if each is not None]
    if len({*locations}) < len(locations):
        raise UsageError(f"{first} is given twice. Give it once to find the copies within it.")
    page = page_path("copies", html, overwrite) if html else None
    with ExitStack() as stack:
        places = [stack.enter_context(open_place(location)) for location in locations]
        groups = _group(places)
        if page:
            write_page(page, places, groups)
    return Copies(groups, [len(place.rows) for place in places], page)


def _group(places: Sequence[Place]) -> list[Group]:
    """Return the groups of several pictures with one from each place, by their first picture."""
    leaders = group_copies(lambda: (part for p in places for part in p.signatures(p.rows)))
    by_place = np.split(leaders, np.cumsum([len(place.rows) for place in places])[:-1])
    is_listed = np.bincount(leaders) > 1
    for own in by_place:
        is_listed &= np.bincount(own, minlength=len(is_listed)) > 0
    groups: dict[int, Group] = {n: [[] for _ in places] for n in np.flatnonzero(is_listed).tolist()}
    for side, (place, own) in enumerate(zip(places, by_place, strict=True)):
        pictures = place.pictures(place.rows[is_listed[own]])
        for leader, picture in zip(own[is_listed[own]].tolist(), pictures, strict=True):
            groups[leader][side].append(picture)
    return list(groups.values())
