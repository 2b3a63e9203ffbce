"""Decide where a folder's regions come from, and refuse what would spoil those that it has."""

import shlex
from collections import Counter

from vqa_prep.catalog.wanted import ImageJob, Wanted, find_images
from vqa_prep.core.errors import UsageError, VqaPrepError
from vqa_prep.core.files import exists, fingerprint, real_location
from vqa_prep.core.settings import differences
from vqa_prep.core.urls import without_secrets
from vqa_prep.engine.stage import StageRecord, Values
from vqa_prep.engine.workspace import Workspace
from vqa_prep.images.sources import ImageFile
from vqa_prep.regions.planning.borrow import borrowed_record, is_borrowed
from vqa_prep.regions.planning.shards import region_receipts
from vqa_prep.regions.settings import RegionSettings
from vqa_prep.store.folder import Folder
from vqa_prep.store.manifest import find_manifest
from vqa_prep.store.region_summary import with_details


def record_to_borrow(
    folder: Folder, origin: str, stored: StageRecord | None, is_given: bool
) -> StageRecord:
    """Return the regions stage of a folder whose `regions.from` is `origin`.

    `is_given` says that this command gave a regions setting. Otherwise `origin` is the stored one.
    """
    if Folder(origin).root == folder.root:
        if not is_borrowed(record := stored or borrowed_record(origin)):
            raise UsageError(
                f"The regions in {folder} were extracted there. To join them to questions, "
                "give the same images and settings in place of regions.from."
            )
        return record
    if stored and not is_given and not exists(origin):
        return stored  # the borrowed files were copied into this folder
    return borrowed_record(origin)


def refuse_other_detector(
    folder: Folder, old: StageRecord, new: RegionSettings, given: Values
) -> None:
    """Stop if the settings alone show that new regions would not fit a finished folder's.

    Unlike `refuse_mixing`, this needs no weights. `given` has the command's own settings.
    """
    manifest = find_manifest(folder)
    published = manifest.region_files() if manifest else []
    if not any(file.rows and file.fingerprint == fingerprint(old.identity) for file in published):
        return
    now = {"detector": new.detector, "dtype": new.dtype, "boxes": new.boxes, "size": new.size}
    now = {key: value for key, value in now.items() if value and old.identity.get(key)}
    changed = differences({key: old.identity[key] for key in now}, now)
    if changed and "imported" not in old.identity:
        raise _mixing_error(folder, changed, given)


def refuse_mixing(
    work: Workspace, old: StageRecord | None, new: StageRecord | None, given: Values
) -> None:
    """Stop if new regions would be of another kind than those that the folder holds."""
    if old is None and region_receipts(work):
        raise VqaPrepError(
            f"{work.folder} holds region files that no manifest lists. Run the command that made "
            "them again first, such as an import that was stopped."
        )
    held = {receipt.fingerprint for receipt in region_receipts(work) if receipt.rows}
    if new and not is_borrowed(new):
        held.discard(fingerprint(new.identity))
    if old is None or new is None or not held:
        return
    changed = differences(old.identity, new.identity)
    if "imported" in old.identity and not is_borrowed(new):
        setting = shlex.quote(f"regions.from={work.folder}")
        changed = f"they were imported (to use them, add --set {setting})"
    elif not changed and is_borrowed(old) != is_borrowed(new):
        changed = differences(
            {"from": old.settings.get("from")}, {"from": new.settings.get("from")}
        )
    if changed:
        raise _mixing_error(work.folder, changed, given)


def _mixing_error(folder: Folder, changed: str, given: Values) -> VqaPrepError:
    """Return the refusal of other regions, with the two ways to get them that change no id."""
    copy = ["vqa-prep", "prepare", folder.root, "-o", f"{folder.root}-2"]
    for key, value in given.items():
        copy += ["--set", f"regions.{key}={without_secrets(str(value))}"]
    both = f" To have both kinds, run:\n  {shlex.join(copy)}" if find_manifest(folder) else ""
    return VqaPrepError(
        f"{folder} holds regions made with other settings: {changed}. To replace them, add "
        f"--overwrite --keep-rest; no split, other setting or id changes.{both}"
    )


def images_to_extract(work: Workspace, record: StageRecord, job: ImageJob) -> Wanted:
    """Return the images that a job wants regions of, whether or not they are stored already."""
    _recover_hashes(work, set(map(real_location, job.earlier)))
    wanted = find_images(work, job)
    names = Counter(wanted.images.names if record.settings["given_boxes"] else ())
    if max(names.values(), default=0) > 1:
        raise VqaPrepError(
            f"Two image folders hold a {names.most_common(1)[0][0]}, and regions.given_boxes "
            "cannot tell them apart. Prepare each into a folder of its own."
        )
    return wanted


def _recover_hashes(work: Workspace, sources: set[str]) -> None:
    """If .work/ was lost and all images lay in one place, read their hashes from the shards."""
    hashes = work.image_hashes
    if not hashes.is_empty() or len(sources) != 1:
        return
    whole = (receipt for receipt in region_receipts(work) if work.is_intact(receipt.path))
    hashes.add(
        (ImageFile(min(sources), name, ""), digest)
        for details in (with_details(work.folder, receipt).details for receipt in whole)
        for name, digest in zip(details["names"], details["sha256s"], strict=True)
    )
    hashes.save()
