"""A lock that every node sees, on any disk or store. None outlives its job for long.

NFS with `nolock`, Lustre with `localflock` and most FUSE mounts grant `flock` to every node at
once, and one node cannot tell how the others mounted a disk. So a lease file always decides.
`flock` comes first where it exists: it queues jobs cheaply, and holds for a paused one.
"""

import errno
import fcntl
import os
import random
import socket
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from pathlib import Path

from vqa_prep.core import files
from vqa_prep.core.errors import VqaPrepError
from vqa_prep.core.logs import log

RENEW_SECONDS = 3.0
EXPIRE_SECONDS = 45.0
_ENOTSUPP = 524  # the kernel's own code, which Cray's DVS lets through
_NO_FLOCK = (errno.ENOSYS, errno.ENOLCK, errno.ENOTSUP, errno.EOPNOTSUPP, errno.EINVAL, _ENOTSUPP)

_held: list["_Lease"] = []


@contextmanager
def lock(location: files.Location, waiting: str = "", *, shared: bool = False) -> Iterator[None]:
    """Wait for the lock named `location`. If that takes time, log `waiting` once."""
    location = os.fspath(location)
    with ExitStack() as stack:
        if not files.is_url(location) and _waited_for_flock(stack, location, shared, waiting):
            waiting = ""
        stack.enter_context(_Lease(location, shared).held(waiting))
        yield


def confirm_held(root: str) -> None:
    """Call before a change under `root`: a job that was paused may have been taken for dead."""
    for lease in list(_held):
        if lease.location.startswith(f"{root}/") and lease.is_lost():
            raise VqaPrepError(
                f"This job was silent for over {EXPIRE_SECONDS:.0f} s, and another took {root} "
                "over. Run the same command again; what was finished is kept."
            )


def _waited_for_flock(stack: ExitStack, location: str, shared: bool, waiting: str) -> bool:
    Path(location).parent.mkdir(parents=True, exist_ok=True)
    handle = stack.enter_context(Path(location).open("a+"))  # noqa: SIM115
    mode = fcntl.LOCK_SH if shared else fcntl.LOCK_EX
    try:
        fcntl.flock(handle, mode | fcntl.LOCK_NB)
    except BlockingIOError:
        if waiting:
            log.warning(waiting)
        fcntl.flock(handle, mode)
        return True
    except OSError as error:
        if error.errno not in _NO_FLOCK:
            raise
    return False


class _Lease:
    """Announce ourselves in a file, then look for rivals: of two jobs, at least one sees the other.

    The holder keeps rewriting its file. One that a waiter sees unchanged for EXPIRE_SECONDS is a
    dead job's, which needs no agreement between clocks.
    """

    def __init__(self, location: str, shared: bool) -> None:
        self.location, self._shared = location, shared
        self._fs, path = files.filesystem(location)
        self._directory, _, self._name = path.rpartition("/")
        kind = "shared" if shared else "alone"
        self._mine = f"{self._name}.{_machine()}.{os.getpid()}.{uuid.uuid4().hex}.{kind}"
        self._renewed = 0.0  # by the wall clock, which also runs while a machine sleeps

    @contextmanager
    def held(self, waiting: str) -> Iterator[None]:
        released = threading.Event()
        renewer = threading.Thread(target=self._renew, args=[released], daemon=True)
        try:
            self._acquire(waiting)
            _held.append(self)
            renewer.start()
            yield
        finally:
            released.set()
            if self in _held:
                _held.remove(self)
            if renewer.is_alive():
                renewer.join()
            self._remove(self._mine)

    def is_lost(self) -> bool:
        overdue = time.time() - self._renewed > EXPIRE_SECONDS / 2
        return overdue and self._read(self._mine) is None

    def _acquire(self, waiting: str) -> None:
        seen: dict[tuple[str, bytes | None], float] = {}
        while True:
            if not self._rivals():
                self._announce()
                if not self._rivals():
                    return
                self._remove(self._mine)
            for rival in self._rivals():
                since = seen.setdefault((rival, self._read(rival)), time.monotonic())
                if time.monotonic() - since > EXPIRE_SECONDS:
                    self._remove(rival)
            if waiting:
                log.warning(waiting)
                waiting = ""
            time.sleep(random.uniform(0.1, 0.3) * RENEW_SECONDS)

    def _renew(self, released: threading.Event) -> None:
        while not released.wait(RENEW_SECONDS):
            with suppress(Exception):  # the job's own writes report a lasting fault
                if self.is_lost():
                    return
                self._announce()

    def _rivals(self) -> list[str]:
        """List the leases that exclude ours, and clear away those of ended processes."""
        try:
            paths = self._fs.ls(self._directory, detail=False)
        except FileNotFoundError:
            return []
        rivals = []
        for name in (path.rpartition("/")[2] for path in paths):
            if not name.startswith(f"{self._name}.") or name == self._mine:
                continue
            if _has_ended(*name.removeprefix(f"{self._name}.").split(".")[:2]):
                self._remove(name)
            elif name.endswith(".alone") or (name.endswith(".shared") and not self._shared):
                rivals.append(name)
        return rivals

    def _announce(self) -> None:
        self._fs.pipe_file(f"{self._directory}/{self._mine}", uuid.uuid4().hex.encode())
        self._renewed = time.time()

    def _read(self, name: str) -> bytes | None:
        try:
            return self._fs.cat_file(f"{self._directory}/{name}")
        except OSError as error:
            # NFS reports a file that another node removed as stale.
            if isinstance(error, FileNotFoundError) or error.errno == errno.ESTALE:
                return None
            raise

    def _remove(self, name: str) -> None:
        with suppress(FileNotFoundError):
            self._fs.rm_file(f"{self._directory}/{name}")


@cache
def _machine() -> str:
    """Processes that agree on this see the same process ids. A container has its own."""
    parts = [socket.gethostname()]
    with suppress(OSError):  # only Linux has these
        parts.append(Path("/proc/sys/kernel/random/boot_id").read_text())
        parts.append(os.readlink("/proc/self/ns/pid"))
    return files.fingerprint(parts)


def _has_ended(machine: str, process: str = "") -> bool:
    """On our own machine, a killed job's lease need not be waited out."""
    if machine != _machine():
        return False
    try:
        os.kill(int(process), 0)  # sends nothing
    except OSError as error:
        return isinstance(error, ProcessLookupError)
    return False
