"""The images that a job wants. Each has a number, so that other facts about them can be arrays."""

import sys
from collections import defaultdict
from collections.abc import Iterator

from vqa_prep.core.records import Id
from vqa_prep.images.names import id_from_name
from vqa_prep.images.sources import ImageFile


class Images:
    """A numbered list of images. It keeps a list for each field, since there may be millions."""

    def __init__(self) -> None:
        self.sources: list[str] = []
        self.names: list[str] = []
        self._stamps: list[str] = []
        self._ids: list[Id | None] = []
        self._numbers: dict[str, dict[str, int]] = defaultdict(dict)  # by source and name

    def __len__(self) -> int:
        return len(self.names)

    def __getitem__(self, number: int) -> ImageFile:
        name, image_id = self.names[number], self._ids[number]
        image_id = id_from_name(name) if image_id is None else image_id
        return ImageFile(self.sources[number], name, self._stamps[number], image_id)

    def files(self) -> Iterator[ImageFile]:
        """Yield every image without its id, which takes time to work out."""
        return map(ImageFile, self.sources, self.names, self._stamps)

    def add(self, source: str, name: str, stamp: str, image_id: Id | None = None) -> int:
        """Add an image unless it is there, and return its number. Its name gives a missing id."""
        number = self.number_of(source, name)
        if number is None:
            number = self._numbers[source][name] = len(self.names)
            self.sources.append(sys.intern(source))
            self.names.append(name)
            self._stamps.append(stamp)
            self._ids.append(_smallest_form(image_id, name))
        return number

    def number_of(self, source: str, name: str) -> int | None:
        """Return an image's number, or None.

        One source may lie inside another, so every way to divide the path is tried.
        """
        if len(self._numbers) == 1 and source in self._numbers:
            return self._numbers[source].get(name)
        source = location = f"{source}/{name}"
        while source := source.rpartition("/")[0]:
            name = location[len(source) + 1 :]
            if name in self._numbers.get(source, ()):
                return self._numbers[source][name]
        return None

    def number_of_file(self, image: ImageFile) -> int | None:
        """Return an image's number, or None if it is not listed or its file has changed."""
        number = self.number_of(image.source, image.name)
        return None if number is None or self._stamps[number] != image.stamp else number

    def distinct_sources(self) -> list[str]:
        return list(self._numbers)


def _smallest_form(image_id: Id | None, name: str) -> Id | None:
    """Return an id as it takes least memory: None if it follows from the name, or the name."""
    if image_id is None or image_id == id_from_name(name):
        return None
    return name if image_id == name else image_id
