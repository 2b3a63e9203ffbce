"""Lock a prepared folder against other jobs."""

from contextlib import AbstractContextManager

from vqa_prep.core.locks import lock
from vqa_prep.store.folder import WORK, Folder


def locked(
    folder: Folder, name: str = "folder", *, shared: bool = False
) -> AbstractContextManager[None]:
    """Return a context manager that waits for one of a folder's locks, and holds it.

    Jobs that only add shards share the lock. A job that publishes holds it alone.
    """
    waiting = f"Waiting for another job that is using {folder}." if name == "folder" else ""
    return lock(folder.location(f"{WORK}/locks/{name}"), waiting, shared=shared, guards=folder.root)
