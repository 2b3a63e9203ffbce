"""A prepared folder as an export sees it: splits of questions, and images with unique numbers."""

import re
from array import array
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa

from vqa_prep.core.errors import UsageError
from vqa_prep.core.files import Location, fingerprint
from vqa_prep.core.records import Id, Regions
from vqa_prep.core.split_names import find_split, usual_name
from vqa_prep.core.version import __version__
from vqa_prep.images.names import stem
from vqa_prep.interop.formats import ExportOptions
from vqa_prep.interop.ids import as_number, distinct_names, distinct_numbers, question_starts
from vqa_prep.store.folder import Folder
from vqa_prep.store.image_table import PictureReader
from vqa_prep.store.label_names import read_label_names
from vqa_prep.store.manifest import ANSWERS, read_manifest
from vqa_prep.store.reader import read_batches
from vqa_prep.store.region_files import read_index
from vqa_prep.store.region_reader import RegionReader

COCO_NAMES = {"train": "train2014", "val": "val2014", "test": "test2015"}
COCO_NAMES["test_dev"] = "test-dev2015"
_KEYS = ("question_id", "image_id", "question", "region_file", "region_row", "image_row")


@dataclass(eq=False, slots=True)
class Image:
    """One image of the folder: where its regions and picture are, and what the export calls it."""

    id: Id  # in the dataset
    name: str
    count: int = 0  # of regions
    file: str = ""  # its region file; empty in a folder without regions
    row: int = 0
    picture: int | None = None  # its row in the table of pictures, if the export has pictures
    number: int = 0  # the id in the export
    key: str = ""  # the name in the export, for trainers that go by names


@dataclass
class ExportSplit:
    """One split of the folder, with the name and the question ids that it gets in the export."""

    name: str  # in the export
    source: str | None  # in the folder; None if the folder has no questions
    images: list[Image] = field(default_factory=list)  # in the folder's order
    rows: int = 0
    answered: bool = False
    text_ids: bool = False  # its ids are text, so even "007" changes in the export
    start: int | None = None  # the first question's new id; None keeps the dataset's ids

    @property
    def coco_name(self) -> str:
        """The split's name in COCO's files, such as `val2014`, or else its own name."""
        return COCO_NAMES.get(self.name, self.name)


class Contents:
    """The splits, images and questions of a prepared folder, numbered for an export.

    `chosen` holds the values of `--splits`. Ids are assigned over all the folder's splits, so that
    exporting the splits one by one gives the same ids. `regions` and `pictures` say which of
    the two the export holds; with `pictures=None`, it holds pictures if it has no regions.
    """

    def __init__(
        self,
        location: Location,
        chosen: Sequence[str],
        id_limit: int,
        *,
        regions: bool = True,
        pictures: bool | None = False,
    ) -> None:
        self.folder = Folder(location)
        self.manifest = read_manifest(self.folder)
        self.on_read: Callable[[int], None] = lambda count: None
        self.width = 0
        self.object_names = read_label_names(self.folder, self.manifest).objects
        self._reader = RegionReader(self.folder, self.manifest)
        self._images: dict[tuple[str, int] | Id, Image] = {}
        if pictures is None:
            pictures = bool(self.manifest.image_files()) and not self.manifest.region_files()
        self.pictures = PictureReader(self.folder, self.manifest) if pictures else None
        if regions:
            self._read_indexes()
        self.has_regions = bool(self._images)
        self.most_boxes = max((image.count for image in self._images.values()), default=0)
        self.schema = self._read_schema()
        self.columns: list[str] = self.schema.names
        stored = {image: image.id for image in self._images.values()}
        splits = self._scan_splits(id_limit) or self._group_images()
        self.images = list(self._images.values())
        # If the dataset's id for an image is no integer, try the region file's, often a COCO id.
        ids = [
            stored.get(image, image.id) if as_number(image.id, id_limit) is None else image.id
            for image in self.images
        ]
        numbers = distinct_numbers(ids, id_limit)
        for image, number in zip(self.images, numbers, strict=True):
            image.number = number
        self.all_splits = splits  # under the folder's names
        self.splits = _choose(splits, chosen, self.folder)
        if chosen:
            wanted = {image for split in self.splits for image in split.images}
            self.images = [image for image in self.images if image in wanted]

    def split(self, name: str) -> ExportSplit | None:
        """Return the split that this export writes under `name`."""
        return next((split for split in self.splits if split.name == name), None)

    def read(self, image: Image) -> Regions:
        """Return an image's regions, and count the image as progress."""
        arrays = self.arrays(image)
        width, height = arrays.pop("image_size").tolist()
        self.on_read(1)
        return Regions(width, height, **arrays)

    def picture(self, image: Image) -> tuple[str, bytes]:
        """Return the ending and the bytes of an image's exported file."""
        from vqa_prep.images.portable import portable_file  # `evaluate` does without Pillow

        assert self.pictures and image.picture is not None
        return portable_file(self.pictures.read(image.picture))

    def picture_hash(self, image: Image) -> str:
        """Return the start of the SHA-256 of an image's original file, to name the exported one."""
        assert self.pictures
        return self.pictures.table["sha256"][image.picture].as_py()[:32]

    def position(self, image: Image) -> tuple[Any, ...]:
        """Return a key that sorts images so that their pictures are quick to read."""
        if self.pictures is None or image.picture is None:
            return ()
        return self.pictures.position(image.picture)

    def arrays(self, image: Image) -> dict[str, Any]:
        """Return an image's stored arrays by name, without counting it as progress."""
        return self._reader.read(image.file, image.row)

    def questions(self, split: ExportSplit, *columns: str) -> Iterator[dict[str, Any]]:
        """Yield a split's questions, each with its Image as `image` and its new id as `number`."""
        for position, (image, row) in enumerate(self.rows(split.source, *columns)):
            number = int(row["question_id"]) if split.start is None else split.start + position
            row.update(image=image, number=number)
            yield row

    def rows(self, source: str | None, *columns: str) -> Iterator[tuple[Image, dict[str, Any]]]:
        """Yield the image and the row of each question that has an image.

        `source` is the split's name in the folder. A row holds the question, its ids, and those
        of `columns` that the folder has.
        """
        if source is None:
            return
        wanted = [name for name in self.columns if name in (*_KEYS, *columns)]
        for batch in read_batches(self.folder, self.manifest, source, wanted):
            for row in batch.to_pylist():
                if row.get("scores"):  # write 0.3, and not float32's 0.30000001192
                    row["scores"] = [round(score, 7) for score in row["scores"]]
                if image := self._image_of(row, source):
                    yield image, row

    def answers(self) -> list[str] | None:
        """Return the answer vocabulary, or None if the folder has none."""
        return self.folder.read_json(ANSWERS) if self.manifest.has(ANSWERS) else None

    def card_config(self, options: ExportOptions, files: str, splits: Iterable[str]) -> list[Any]:
        """Return a dataset card's `configs`. `files` is a split's glob, with {} for its name.

        `datasets` caches a local dataset by its folder's name and these entries alone. Without
        the hash, it would go on giving the rows of an earlier export, or of one with the same name.
        """
        inputs = [entry.sha256 for entry in self.manifest.files]
        return [
            {
                "config_name": "default",
                "description": f"export {fingerprint(__version__, inputs, asdict(options))}",
                "data_files": [{"split": name, "path": files.format(name)} for name in splits],
            }
        ]

    def stem(self, image: Image) -> str:
        """Return an image's name without folder and extension. LXMERT's TSVs have neither."""
        imported = self.manifest.stages.get("regions", {}).get("identity", {}).get("imported")
        return image.name if imported == "lxmert-tsv" else stem(image.name)

    def name_images(self, safe: Callable[[str], str]) -> None:
        """Give each image a unique `key`: its name without extension, as `safe` rewrites it."""
        images = list(self._images.values())
        stems = [safe(self.stem(image)) or "image" for image in images]
        for image, key in zip(
            images, distinct_names(stems, [i.number for i in images]), strict=True
        ):
            image.key = key

    def _read_indexes(self) -> None:
        """List the images of the region files, and note the features' width."""
        hashes = self.pictures.table["sha256"].to_pylist() if self.pictures else []
        picture_of = {digest: row for row, digest in enumerate(hashes)}
        for entry in self.manifest.region_files():
            index = read_index(self.folder.location(entry.path))
            self.width = index.feature_size or self.width
            images = zip(index.image_ids, index.image_names, np.diff(index.offsets), strict=True)
            for row, (image_id, name, count) in enumerate(images):
                picture = picture_of.get(index.image_sha256[row])
                image = Image(image_id, name, int(count), entry.path, row, picture)
                self._images[entry.path, row] = image

    def _read_schema(self) -> pa.Schema:
        for split in self.manifest.splits:
            for batch in read_batches(self.folder, self.manifest, split):
                return batch.schema
        return pa.schema([])

    def _image_of(self, row: dict[str, Any], split: str) -> Image | None:
        """Return a question's image, or None.

        Without regions, make one for each new picture or, without pictures too, each new image id.
        """
        picture = row.get("image_row") if self.pictures else None
        if self.has_regions:
            image = self._images.get((row.get("region_file", ""), row.get("region_row", 0)))
            if image and image.picture is None:  # imported features have no hash to join by
                image.picture = picture
            return image
        if self.pictures:
            if picture is not None and picture not in self._images:
                name = self.pictures.table["name"][picture].as_py()
                self._images[picture] = Image(name, name, picture=picture)
            return None if picture is None else self._images[picture]
        if (image_id := row.get("image_id")) is not None and image_id not in self._images:
            # The user has the features elsewhere, and published features use COCO's names.
            coco = COCO_NAMES.get(split.removesuffix("_dev")) if type(image_id) is int else None
            name = f"COCO_{coco}_{image_id:012d}" if coco else str(image_id)
            self._images[image_id] = Image(image_id, name)
        return None if image_id is None else self._images[image_id]

    def _scan_splits(self, id_limit: int) -> list[ExportSplit]:
        """Read all questions, to find each split's images and whether it can keep its ids."""
        splits, identities = [], {}
        for name, about in self.manifest.splits.items():
            ids, hashes, used = array("q"), array("q"), set()
            text_ids = False
            for image, row in self.rows(name):
                number = as_number(row["question_id"], id_limit)
                text_ids = isinstance(row["question_id"], str)
                ids.append(-1 if number is None else number)
                hashes.append(hash((id(image), row.get("question"))))
                if image not in used and row.get("image_id") is not None:
                    image.id = row["image_id"]
                used.add(image)
            if ids:
                identities[name] = np.array(ids), np.array(hashes)
                images = [image for image in self._images.values() if image in used]
                answered = bool(about.get("answers", {}).get("answered"))
                splits.append(ExportSplit(name, name, images, len(ids), answered, text_ids))
        for split, start in zip(splits, question_starts(identities).values(), strict=True):
            split.start = start
        return splits

    def _group_images(self) -> list[ExportSplit]:
        """Return splits for a folder without questions: by each image's COCO name, or train."""
        splits: dict[str, ExportSplit] = {}
        for image in self._images.values():
            match = re.match(r"COCO_(train|val|test)\d{4}_", stem(image.name))
            name = match[1] if match else "train"
            splits.setdefault(name, ExportSplit(name, None)).images.append(image)
        return list(splits.values())


def _choose(splits: list[ExportSplit], chosen: Sequence[str], folder: Folder) -> list[ExportSplit]:
    """Return the splits that `--splits` names, or all, under their names in the export."""
    known = {split.name: split for split in splits}
    names: dict[str, ExportSplit] = {}
    for choice in chosen or known:
        source, _, name = choice.partition("=")
        if (source := find_split(source, known)) not in known:
            raise UsageError(f"{folder} has no split {source!r}. Its splits: {', '.join(known)}.")
        if not name:
            name = usual_name(source)
            name = source if name in known or name in names else name
        if not re.fullmatch(r"[a-z0-9_]+", name) or name in names:
            raise UsageError(f"--splits {choice}: each split needs its own name of a-z, 0-9 and _.")
        names[name] = replace(known[source], name=name)
    return list(names.values())
