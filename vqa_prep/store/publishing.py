"""Claim a folder for vqa-prep, and mark it as finished or unfinished."""

from dataclasses import asdict, replace

from vqa_prep.core import files
from vqa_prep.core.errors import VqaPrepError
from vqa_prep.core.logs import log
from vqa_prep.store.card import render_card
from vqa_prep.store.folder import WORK, Folder
from vqa_prep.store.manifest import CARD, MANIFEST, FileEntry, Manifest, find_manifest
from vqa_prep.store.receipts import (
    Receipt,
    discard,
    install,
    read_receipt,
    read_receipts,
    record,
    write_receipt,
)

MARK = f"{WORK}/vqa-prep"


def is_prepared(folder: Folder) -> bool:
    """Return whether vqa-prep wrote a folder, finished or not."""
    manifest = folder.read_note(MANIFEST)  # a dataset may have a file of that name
    return folder.exists(MARK) or (
        isinstance(manifest, dict) and manifest.get("tool") == "vqa-prep"
    )


def check_output(folder: Folder) -> None:
    """Refuse an output folder in which vqa-prep could replace files that it did not write."""
    if folder.is_local and files.exists(folder.root) and not files.is_dir(folder.root):
        raise VqaPrepError(f"{folder} is a file. Give -o a folder, new or empty.")
    if find_manifest(folder) or folder.exists(MARK):
        return
    taken = [CARD] if folder.exists(CARD) else []
    parts = ("examples", "image_table", "regions", "vocab")
    taken += [name for part in parts for name in folder.names(part)]
    if taken and not folder.exists(MARK):  # a job that started just now may have written them
        raise VqaPrepError(
            f"{folder} holds {taken[0]}, which vqa-prep did not write. Give -o a new folder."
        )


def claim(folder: Folder) -> dict[str, Receipt]:
    """Mark a locked folder as vqa-prep's, and return the receipt (record) of each of its files.

    A receipt that was lost is made again from the manifest.
    """
    if not folder.exists(MARK):
        folder.write_bytes(MARK, b"")
    receipts = read_receipts(folder)
    for entry in (find_manifest(folder) or Manifest()).files:
        if entry.path not in receipts:
            receipts[entry.path] = write_receipt(folder, Receipt(**asdict(entry)))
    return receipts


def mark_unfinished(folder: Folder) -> None:
    """Delete the manifest and the dataset card. Call this before changing a file that they list."""
    folder.remove(MANIFEST)
    _remove_card(folder)


def publish(folder: Folder, manifest: Manifest) -> Manifest:
    """Mark the folder as finished: write the dataset card, then the manifest, and return that."""
    listed = [entry for entry in manifest.files if entry.path != CARD]
    staged = f"{WORK}/{CARD}"
    folder.write_bytes(staged, render_card(manifest).encode())
    receipt = record(folder, staged, "card", manifest.fingerprint, 0)
    _remove_card(folder)
    manifest = replace(manifest, files=[*listed, FileEntry.of(install(folder, receipt, CARD))])
    folder.write_json(MANIFEST, manifest.to_json(), indent=1)
    return manifest


def _remove_card(folder: Folder) -> None:
    """Delete the dataset card, or keep it under another name if the user has edited it."""
    if not folder.exists(CARD):
        return
    digest, receipt = files.sha256(folder.location(CARD)), read_receipt(folder, CARD)
    if receipt is None or digest != receipt.sha256:  # people edit the card before they share it
        kept = f"README.{digest[:8]}.md"
        folder.move(CARD, kept)
        log.warning(f"{CARD} had been edited; that version is kept as {kept}.")
    discard(folder, CARD)
