"""Read manifest.json, which lists what a folder holds. A folder without one is unfinished."""

import re
from dataclasses import asdict, dataclass, field
from typing import Any

from vqa_prep.core.errors import VqaPrepError
from vqa_prep.core.records import SetAside
from vqa_prep.core.urls import all_without_secrets
from vqa_prep.core.version import __version__
from vqa_prep.store.folder import WORK, Folder
from vqa_prep.store.receipts import Receipt

FORMAT = 1
MANIFEST = "manifest.json"
CARD = "README.md"
WORDS = "vocab/words.txt"
EMBEDDINGS = "vocab/embeddings.npy"
ANSWERS = "vocab/answers.json"
MODULES = "vocab/modules.json"
TEXTS = "vocab/texts.json"
TEXT_VECTORS = "vocab/text_vectors.npy"
NAMES = "vocab/names.json"

_PUBLISHED = re.compile(r"README\.md|(examples|image_table|regions|names|vocab)/\w[\w.-]*")


@dataclass(frozen=True)
class FileEntry:
    """One finished file of the folder, as the manifest lists it."""

    path: str
    stage: str  # "examples", "images", "regions", "names", "vocab" or "card"
    rows: int  # questions, images or vocabulary entries
    bytes: int
    sha256: str
    fingerprint: str

    @classmethod
    def of(cls, r: Receipt) -> "FileEntry":
        return cls(r.path, r.stage, r.rows, r.bytes, r.sha256, r.fingerprint)


@dataclass
class Manifest:
    """The content of manifest.json. docs/format.md lists the keys of each split and stage."""

    splits: dict[str, dict[str, Any]] = field(default_factory=dict)
    stages: dict[str, dict[str, Any]] = field(default_factory=dict)
    image_sources: list[str] = field(default_factory=list)  # folders or zips, without questions
    files: list[FileEntry] = field(default_factory=list)
    set_aside: list[SetAside] = field(default_factory=list)
    fingerprint: str = ""
    version: str = __version__

    def region_files(self) -> list[FileEntry]:
        return [entry for entry in self.files if entry.stage == "regions"]

    def image_files(self) -> list[FileEntry]:
        return [entry for entry in self.files if entry.stage == "images"]

    def example_files(self, split: str) -> list[FileEntry]:
        return [entry for entry in self.files if entry.path.startswith(f"examples/{split}-")]

    def has(self, path: str) -> bool:
        return any(entry.path == path for entry in self.files)

    def to_json(self) -> dict[str, Any]:
        return {"format": FORMAT, "tool": "vqa-prep", **asdict(self)}


def read_manifest(folder: Folder) -> Manifest:
    """Return the manifest of a finished folder, or raise an error that says why it has none."""
    where = folder.location(MANIFEST)
    try:
        content = folder.read_json(MANIFEST)
        if content.pop("tool", None) != "vqa-prep":
            raise VqaPrepError(f"{where} is another program's file, not a vqa-prep manifest.")
        if (found := content.pop("format")) > FORMAT:
            raise VqaPrepError(
                f"{where} has format {found}, and this vqa-prep reads up to {FORMAT}. Upgrade it."
            )
        entries = [FileEntry(**entry) for entry in content.pop("files")]
        set_aside = [SetAside(**entry) for entry in content.pop("set_aside")]
        manifest = Manifest(**all_without_secrets(content), files=entries, set_aside=set_aside)
        # Listed files are read and may be deleted, so none may lie outside the folder.
        if stray := [entry.path for entry in entries if not _PUBLISHED.fullmatch(entry.path)]:
            raise ValueError(f"it lists {stray[0]!r}")
    except (FileNotFoundError, NotADirectoryError):
        if folder.exists(WORK):
            raise VqaPrepError(
                f"{folder} is unfinished: it has no {MANIFEST}. Run the command that made it "
                "again to finish it; `vqa-prep status` shows how far it is."
            ) from None
        raise VqaPrepError(
            f"{folder} is not a prepared folder: it has no {MANIFEST}. "
            "Give the folder that you passed to `vqa-prep prepare -o`."
        ) from None
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError) as error:
        raise VqaPrepError(
            f"{where} is damaged ({error}). Delete it and run the command that made it again."
        ) from None
    return manifest


def find_manifest(folder: Folder) -> Manifest | None:
    """Return a folder's manifest, or None if it has none."""
    return read_manifest(folder) if folder.exists(MANIFEST) else None
