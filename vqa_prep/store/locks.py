"""Locks on a folder. None outlives its job, so a killed job never blocks the next."""

import errno
import fcntl
import random
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from vqa_prep.core.logs import log
from vqa_prep.store.folder import WORK, Folder

_DIRECTORY = f"{WORK}/locks"
RENEW_SECONDS = 3.0
EXPIRE_SECONDS = 45.0


@contextmanager
def locked(folder: Folder, name: str = "folder", *, shared: bool = False) -> Iterator[None]:
    """Wait for a lock. Jobs that only add shards share it; one that publishes has it alone."""
    waiting = f"Waiting for another job that is using {folder}." if name == "folder" else None
    with ExitStack() as stack:
        if not (folder.is_local and _flock(stack, folder, name, shared, waiting)):
            stack.enter_context(_lease(folder, name, shared, waiting))
        yield


def _flock(stack: ExitStack, folder: Folder, name: str, shared: bool, waiting: str | None) -> bool:
    path = Path(folder.location(f"{_DIRECTORY}/{name}"))
    path.parent.mkdir(parents=True, exist_ok=True)
    handle = stack.enter_context(path.open("a+"))
    mode = fcntl.LOCK_SH if shared else fcntl.LOCK_EX
    try:
        fcntl.flock(handle, mode | fcntl.LOCK_NB)
    except BlockingIOError:
        if waiting:
            log.warning(waiting)
        fcntl.flock(handle, mode)
    except OSError as error:
        if error.errno not in (errno.ENOSYS, errno.ENOLCK, errno.ENOTSUP):
            raise
        return False  # Lustre and NFS can be mounted without locks
    return True


@contextmanager
def _lease(folder: Folder, name: str, shared: bool, waiting: str | None) -> Iterator[None]:
    """Announce ourselves in a file, then look for rivals: of two jobs, at least one sees the other.

    The holder keeps rewriting its file. One that a waiter sees unchanged for EXPIRE_SECONDS is a
    dead job's, which needs no agreement between clocks.
    """
    prefix = f"{_DIRECTORY}/{name}."
    mine = f"{prefix}{uuid.uuid4().hex}.{'shared' if shared else 'alone'}"
    seen: dict[tuple[str, str], float] = {}
    released = threading.Event()

    def rivals() -> list[str]:
        others = [n for n in folder.names(_DIRECTORY) if n.startswith(prefix) and n != mine]
        return [n for n in others if not (shared and n.endswith(".shared"))]

    def announce() -> None:
        folder.write_json(mine, uuid.uuid4().hex)

    def renew() -> None:
        while not released.wait(RENEW_SECONDS):
            try:
                announce()
            except Exception:
                continue  # the job's own writes report a lasting fault

    renewer = threading.Thread(target=renew, daemon=True)
    try:
        while True:
            if not rivals():
                announce()
                if not rivals():
                    break
                folder.remove(mine)
            for rival in rivals():
                since = seen.setdefault((rival, folder.read_note(rival)), time.monotonic())
                if time.monotonic() - since > EXPIRE_SECONDS:
                    folder.remove(rival)
            if waiting:
                log.warning(waiting)
                waiting = None
            time.sleep(random.uniform(0.1, 0.3) * RENEW_SECONDS)
        renewer.start()
        yield
    finally:
        released.set()
        if renewer.is_alive():
            renewer.join()
        folder.remove(mine)
