"""Write one offline HTML file that shows groups of copies side by side."""

import base64
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

import numpy as np

from vqa_prep.core.progress import counted
from vqa_prep.images.signature import THUMBNAIL_START
from vqa_prep.overlap.places import Group, Picture, Place
from vqa_prep.report.html_file import write_html
from vqa_prep.report.photos import Photo, Photos

GROUPS, PICTURES = 100, 4  # the most that are shown: groups, and pictures in each


def write_page(path: Path, places: Sequence[Place], groups: list[Group]) -> None:
    """Write the page. Groups that span several splits come first, since they are leaks."""
    chosen = sorted(groups, key=lambda group: -len(_splits(group)))[:GROUPS]
    shown = [[_varied(part, PICTURES // len(places)) for part in group] for group in chosen]
    with closing(Photos(None, sum(len(part) for group in shown for part in group))) as loader:
        photos = [
            _photos(loader, place, [picture for group in shown for picture in group[side]])
            for side, place in enumerate(places)
        ]
    cards = [
        (sum(map(len, group)), _splits(group), parts)
        for group, parts in zip(chosen, shown, strict=True)
    ]
    context = {"places": places, "groups": groups, "cards": cards, "photos": photos}
    write_html(path, "copies", "overlap/copies.html", context, counted=counted)


def _splits(group: Group) -> list[str]:
    return list(dict.fromkeys(split for part in group for each in part for split in each.splits))


def _varied(pictures: list[Picture], most: int) -> list[Picture]:
    """Return at most `most` pictures, preferring those of different splits."""
    of_each = {picture.splits: picture for picture in reversed(pictures)}.values()
    return sorted([*dict.fromkeys([*of_each, *pictures])][:most], key=lambda each: each.row)


def _photos(loader: Photos, place: Place, pictures: list[Picture]) -> dict[int, Photo]:
    """Return each picture's photograph by its row, or its signature's if the file is of no use."""
    pictures = sorted(pictures, key=lambda picture: picture.row)
    parts = place.signatures(np.array([picture.row for picture in pictures], int))
    photos = {}
    for picture, signature in zip(pictures, [s for p in parts for s in p.to_pylist()], strict=True):
        photo = loader.load([picture.source], picture.name, picture.name, picture.sha256)
        if photo.problem:
            thumbnail = base64.b64encode(signature[THUMBNAIL_START:]).decode()
            problem = "The file is gone, changed or slow to read; this is its stored thumbnail."
            photo = Photo(f"data:image/jpeg;base64,{thumbnail}", problem=problem)
        photos[picture.row] = photo
    return photos
