"""`vqa-prep import`: copy published features into a folder, bit for bit.

A shard is named after its content. So a rerun keeps whatever a killed job finished, and can never
mistake another source's shard for its own.
"""

from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from vqa_prep.core import files
from vqa_prep.core.errors import UsageError, VqaPrepError
from vqa_prep.core.logs import log
from vqa_prep.core.processes import Background
from vqa_prep.core.progress import progress
from vqa_prep.core.records import SetAside
from vqa_prep.interop.readers.screening import Screen
from vqa_prep.interop.readers.sources import FeatureSource, find_source
from vqa_prep.interop.readers.vinvl_tsv import read_label_map
from vqa_prep.regions.labels import OBJECTS, read_labels, read_names
from vqa_prep.regions.settings import RegionSettings
from vqa_prep.store import publishing
from vqa_prep.store.folder import Folder
from vqa_prep.store.locks import locked
from vqa_prep.store.manifest import FileEntry, Manifest, find_manifest
from vqa_prep.store.receipts import Receipt, discard, is_intact, produce
from vqa_prep.store.region_files import RegionWriter, StoredImage
from vqa_prep.store.region_summary import record_regions, summarize_regions, with_details

SHARD_BYTES = 128 << 20  # of features, which wait in memory until their shard's name is known
_PREFIX = "regions/import-"

_Batch = list[tuple[StoredImage, str]]
LabelNames = dict[str, list[str] | None]  # object_names and attribute_names


@dataclass(frozen=True)
class Imported:
    """What an import did, for the command to print."""

    added: int
    repeats: int  # rows that repeat an earlier one exactly
    set_aside: list[SetAside]  # of this source
    manifest: Manifest


def import_features(
    format: str,
    location: files.Location,
    output: files.Location,
    *,
    labels: str | None = None,
    shard_size: int | None = None,
) -> Imported:
    """Add the images of one source to a folder of imported features."""
    names = _label_names(format, files.absolute(labels)) if labels else {}
    source, folder = find_source(format, location, names.get("object_names")), Folder(output)
    identity = {"imported": format} | ({"labels": files.fingerprint(names)} if names else {})
    publishing.check_output(folder)
    with locked(folder):
        receipts = publishing.claim(folder)
        manifest = find_manifest(folder) or Manifest()
        _check_folder(folder, manifest, receipts, identity)
        folder.clear_scratch()
        shards = _Shards(folder, manifest, receipts, identity, names)
        sources = {s["location"]: s for s in manifest.stages.get("regions", {}).get("sources", [])}
        earlier = sources.get(source.location, {})
        if earlier.get("stamp") == source.stamp and not shards.damaged():
            return Imported(0, earlier["repeats"], _set_aside([earlier]), manifest)

        screen, before = shards.screen(), sum(entry.rows for entry in manifest.region_files())
        screen.classes = len(names.get("object_names") or ())
        with progress("import", source.size, "bytes") as advance, closing(Background()) as writer:
            images = screen.new_images(source.rows(), source.location, advance)
            for batch in _batches(images, shard_size):
                writer.start(shards.add, batch)
        shards.finish()

        sources[source.location] = _describe(source, screen)
        summary = summarize_regions(shards.listed.values())
        stage = {"settings": {}, "identity": identity, "sources": [*sources.values()], **summary}
        manifest = Manifest(
            stages={"regions": stage},
            files=[FileEntry.of(receipt) for receipt in shards.listed.values()],
            set_aside=_set_aside(sources.values()),
        )
        manifest = publishing.publish(folder, manifest)
    return Imported(summary["images"] - before, screen.repeats, screen.set_aside, manifest)


def _label_names(format: str, labels: str) -> LabelNames:
    """Read the object and attribute names that `--labels` gives."""
    if format in ("anderson-tsv", "ban-hdf5"):
        raise UsageError(f"--labels names label ids, and {format} has none.")
    if format in ("mmf-npy", "vinvl-tsv"):  # other detectors, without attributes
        is_map = labels.endswith(".json")
        names = read_label_map(labels) if is_map else read_names(f"{labels}/{OBJECTS}")
        return {"object_names": names}
    objects, attributes = read_labels(RegionSettings(labels=labels))
    return {"object_names": objects, "attribute_names": attributes}


def _check_folder(
    folder: Folder, manifest: Manifest, receipts: dict[str, Receipt], identity: dict[str, str]
) -> None:
    """Refuse a folder that holds anything but features imported with this format and labels."""
    held = manifest.stages.get("regions", {}).get("identity", identity)
    others = [r for r in receipts.values() if r.stage != "card" and not r.path.startswith(_PREFIX)]
    if manifest.splits or others or "imported" not in held:
        raise VqaPrepError(
            f"{folder} holds questions or extracted regions. Import into a folder of its own, "
            "then join it to questions with `vqa-prep prepare ... --set regions.from=FOLDER`."
        )
    if held != identity:
        other = held["imported"] if held["imported"] != identity["imported"] else "other --labels"
        raise VqaPrepError(
            f"{folder} was imported with {other}. Use the same again, or give -o a new folder."
        )


class _Shards:
    """The folder's shards in the order of their import, which an export keeps."""

    def __init__(
        self,
        folder: Folder,
        manifest: Manifest,
        receipts: dict[str, Receipt],
        identity: dict[str, str],
        names: LabelNames,
    ) -> None:
        self._folder, self._receipts = folder, receipts
        self._identity, self._names = identity, names
        self.listed = {entry.fingerprint: receipts[entry.path] for entry in manifest.region_files()}

    def damaged(self) -> list[Receipt]:
        """Return the shards whose files are missing or have changed."""
        return [r for r in self.listed.values() if not is_intact(self._folder, r)]

    def screen(self) -> Screen:
        """Return a filter for new rows, which knows the images that the folder already holds.

        The images of a damaged shard count as unknown, so they are imported again and rebuild that
        shard.
        """
        screen, damaged = Screen({}, None), self.damaged()
        for fingerprint, receipt in self.listed.items():
            if receipt not in damaged:
                self.listed[fingerprint] = with_details(self._folder, receipt)
                details = self.listed[fingerprint].details
                screen.held.update(zip(details["names"], details["notes"]["digests"], strict=True))
                screen.kind = details["feature_size"], details["dtype"]
        return screen

    def add(self, batch: _Batch) -> None:
        """Write a batch of images as a shard, unless an earlier run already wrote it."""
        fingerprint = files.fingerprint(self._identity, [digest for _, digest in batch])
        path = f"{_PREFIX}{len(self.listed):05d}-{fingerprint}.h5"
        path = self.listed[fingerprint].path if fingerprint in self.listed else path
        receipt = self._receipts.get(path)
        if receipt is None or not is_intact(self._folder, receipt):
            discard(self._folder, path)
            produce(self._folder, path, lambda scratch: self._write(scratch, path, batch))
            receipt = record_regions(self._folder, path, fingerprint)
        self.listed[fingerprint] = with_details(self._folder, receipt)

    def _write(self, scratch: Path, path: str, batch: _Batch) -> None:
        with RegionWriter(None) as writer:
            for image, _ in batch:
                writer.add(image)
            notes = {"path": path, "digests": [digest for _, digest in batch]}
            writer.write(scratch, notes=notes, **self._names)

    def finish(self) -> None:
        """Stop if a shard is still damaged. Remove the shards of other, unfinished imports."""
        if damaged := self.damaged():
            raise VqaPrepError(
                f"{self._folder.location(damaged[0].path)} is damaged, and this source does not "
                "rebuild it. Repeat the import that made it, or give -o a new folder."
            )
        kept = {receipt.path for receipt in self.listed.values()}
        left = [n for n in self._folder.names("regions") if n.startswith(_PREFIX) and n not in kept]
        for path in left:
            discard(self._folder, path)
        if left:
            log.warning(f"Removed {len(left)} shards of another import that had not finished.")


def _batches(images: Iterable[tuple[StoredImage, str]], rows: int | None) -> Iterator[_Batch]:
    """Group images into shards of about SHARD_BYTES, and of at most `rows` images."""
    batch: _Batch = []
    size = 0
    for image, digest in images:
        batch.append((image, digest))
        size += image.regions.features.nbytes
        if size >= SHARD_BYTES or len(batch) == rows:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def _describe(source: FeatureSource, screen: Screen) -> dict[str, Any]:
    """Return what the manifest records about one source."""
    return {
        "location": source.location,
        "stamp": source.stamp,
        "fingerprint": files.fingerprint(list(screen.seen.values())),
        "images": len(screen.seen),
        "repeats": screen.repeats,
        "set_aside": [vars(record) for record in screen.set_aside],
    }


def _set_aside(sources: Iterable[dict[str, Any]]) -> list[SetAside]:
    return [SetAside(**record) for source in sources for record in source["set_aside"]]
