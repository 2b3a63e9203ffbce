"""What the manifest says about a folder's region files."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from vqa_prep.store.folder import Folder
from vqa_prep.store.receipts import Receipt, record, write_receipt
from vqa_prep.store.region_files import read_index


def record_regions(folder: Folder, path: str, fingerprint: str) -> Receipt:
    """Write and return the receipt (record) of a finished region file.

    The details are read from the file itself, since another worker may have made it.
    """
    details = describe_regions(folder, path)
    return record(folder, path, "regions", fingerprint, len(details["names"]), **details)


def with_details(folder: Folder, receipt: Receipt) -> Receipt:
    """Return a region file's receipt, after adding the file's details if they are missing.

    They are missing from a receipt that was rebuilt from the manifest.
    """
    if receipt.details:
        return receipt
    return write_receipt(folder, replace(receipt, details=describe_regions(folder, receipt.path)))


def summarize_regions(receipts: Iterable[Receipt]) -> dict[str, Any]:
    """Return the manifest's figures for the regions stage, from its files' receipts."""
    shards = [receipt.details for receipt in receipts]
    ran = (shard["notes"].get("ran") for shard in shards)
    return {
        "images": sum(len(shard["names"]) for shard in shards),
        "regions": sum(shard["regions"] for shard in shards),
        "min_regions": min((shard["min_regions"] for shard in shards), default=0),
        "max_regions": max((shard["max_regions"] for shard in shards), default=0),
        "feature_size": shards[0]["feature_size"] if shards else 0,
        "dtype": shards[0]["dtype"] if shards else None,
        "several_frames": sum(
            len({*shard["names"]}.intersection(shard["notes"].get("several_frames", ())))
            for shard in shards
        ),
        "ran": list({repr(entry): entry for entry in ran if entry is not None}.values()),
    }


def describe_regions(folder: Folder, path: str) -> dict[str, Any]:
    """Return a region file's details for its receipt: its images, its counts and its notes."""
    index = read_index(folder.location(path))
    counts = np.diff(index.offsets).tolist()
    return {
        "ids": index.image_ids,
        "names": index.image_names,
        "sha256s": index.image_sha256,
        "regions": sum(counts),
        "min_regions": min(counts, default=0),
        "max_regions": max(counts, default=0),
        "feature_size": index.feature_size,
        "dtype": index.dtype,
        "notes": index.notes,
    }
