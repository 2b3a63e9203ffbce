"""Find the examples' photographs, and shrink them to keep the report within its size limit."""

import base64
import hashlib
import io
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING

from vqa_prep.core.errors import BadRecord, VqaPrepError
from vqa_prep.core.records import Id
from vqa_prep.images.names import ImageFinder
from vqa_prep.images.sources import ImageSource, open_images
from vqa_prep.report import limits

if TYPE_CHECKING:
    from PIL import Image

_LONG_SIDE = 560
_ABSENT = (VqaPrepError, OSError, ValueError, IndexError)  # the last two from an array of images


@dataclass(frozen=True)
class Photo:
    """A shrunken photograph for the page, and any problem with it."""

    url: str = ""  # a data: URL, or empty
    size: tuple[int, int] = (4, 3)
    problem: str = ""


class Photos:
    """Loads `count` photographs within the page's limits of size and time. It is thread-safe."""

    def __init__(self, given: str | None, count: int) -> None:
        self._given = given
        self._most_bytes = limits.PHOTO_BYTES // max(count, 1)
        self._deadline = time.monotonic() + limits.PHOTO_SECONDS
        self._lock = threading.Lock()
        self._sources: dict[str, ImageSource | None] = {}
        self._finders: dict[str, ImageFinder] = {}
        if given:  # a wrong --images is an error, whereas a folder in the manifest may be gone
            self._sources[given] = open_images(given)

    @property
    def unreachable(self) -> list[str]:
        """The folders and zips that could not be opened."""
        return [location for location, source in self._sources.items() if source is None]

    def close(self) -> None:
        for source in filter(None, self._sources.values()):
            source.close()

    def load(self, places: list[str], name: str | None, image_id: Id, sha256: str) -> Photo:
        """Return an image's photograph, from `--images` if given, or else from one of `places`."""
        from PIL import Image  # `prepare` imports this module, and shows no photograph

        from vqa_prep.images.decode import decode_image

        if time.monotonic() > self._deadline:
            return Photo(problem="Photograph left out: reading the others took too long.")
        places = [self._given] if self._given else places
        # An extracted image is where the manifest says, under its own name, or is gone.
        search = bool(self._given or not sha256)
        try:
            found = (self._read(place, name, image_id, search) for place in places)
            if not (copies := list(filter(None, found))):
                return Photo(problem="Photograph not found." if places else "")
            same = [data for data in copies if hashlib.sha256(data).hexdigest() == sha256]
            image = Image.fromarray(decode_image((same or copies)[0]))
        except BadRecord as error:
            return Photo(problem=f"No photograph: {error}.")
        changed = "This file has changed since the folder was prepared." * bool(sha256 and not same)
        size = image.size
        return Photo(_data_url(image, self._most_bytes), size, changed)

    def _read(self, place: str, name: str | None, image_id: Id, search: bool) -> bytes | None:
        """Return an image's bytes from one folder or zip, or None. `search` also tries its id."""
        if (source := self._open(place)) is None:
            return None
        with suppress(*_ABSENT):
            return source.read(name or str(image_id))
        # Imported features know only an id or a stem, so finding them needs a listing.
        for key in (name, image_id) if search else ():
            with suppress(*_ABSENT):
                return source.read(self._find(place, source, image_id if key is None else key))
        return None

    def _open(self, place: str) -> ImageSource | None:
        with self._lock:
            if place not in self._sources:
                try:
                    self._sources[place] = open_images(place)
                except Exception:  # each store has its own errors; the page names the place
                    self._sources[place] = None
            return self._sources[place]

    def _find(self, place: str, source: ImageSource, key: Id) -> str:
        with self._lock:
            if place not in self._finders:
                self._finders[place] = ImageFinder(source.stamps(), place)
            return self._finders[place].by_id(key)


def _data_url(image: "Image.Image", most_bytes: int) -> str:
    """Return an image as a `data:` URL. A large one shrinks until its JPEG fits `most_bytes`."""
    if max(image.size) <= 96:  # SHAPES: JPEG would smear 30 pixels, and the page enlarges them
        kind, data = "png", _encode(image, "PNG")
    else:
        kind, side = "jpeg", _LONG_SIDE
        while True:
            image.thumbnail((side, side))
            if len(data := _encode(image, "JPEG")) <= most_bytes:
                break
            side = max(image.size) * 3 // 4
    return f"data:image/{kind};base64,{base64.b64encode(data).decode()}"


def _encode(image: "Image.Image", format: str) -> bytes:
    buffer = io.BytesIO()
    image.save(buffer, format, quality=78)
    return buffer.getvalue()
