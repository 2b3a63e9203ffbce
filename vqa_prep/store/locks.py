"""The locks of a prepared folder."""

from contextlib import AbstractContextManager

from vqa_prep.core.locks import lock
from vqa_prep.store.folder import WORK, Folder


def locked(
    folder: Folder, name: str = "folder", *, shared: bool = False
) -> AbstractContextManager[None]:
    """Wait for a lock. Jobs that only add shards share it; one that publishes has it alone."""
    waiting = f"Waiting for another job that is using {folder}." if name == "folder" else ""
    return lock(folder.location(f"{WORK}/locks/{name}"), waiting, shared=shared, guards=folder.root)
