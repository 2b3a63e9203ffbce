"""A lock between jobs, on a disk, a shared mount or object storage. A dead job's lock expires.

NFS with `nolock`, Lustre with `localflock` and most FUSE mounts grant `flock` to every node at
once, and one node cannot tell how the others mounted a disk. So a lease file always decides.
`flock` is taken first where it exists: it queues jobs cheaply, and a paused job keeps it.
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
from vqa_prep.core.held_locks import _held, confirm_held
from vqa_prep.core.logs import log

__all__ = ["confirm_held", "lock"]

RENEW_SECONDS = 3.0
EXPIRE_SECONDS = 45.0
_RENEWAL = ".renewal"  # added to the name of a lease file
_ENOTSUPP = 524  # an error number internal to Linux, which Cray's DVS mounts return
_NO_FLOCK = (errno.ENOSYS, errno.ENOLCK, errno.ENOTSUP, errno.EOPNOTSUPP, errno.EINVAL, _ENOTSUPP)


@contextmanager
def lock(
    location: files.Location,
    waiting: str = "",
    *,
    shared: bool = False,
    guards: files.Location | None = None,
) -> Iterator[None]:
    """Hold the lock named `location` while the block runs. If it must wait, log `waiting` once.

    `guards` is the file or folder that the lock protects; by default, the folder that it lies in.
    If another job takes the lock over, `confirm_held` raises for that place. So does the end of the
    block, in place of any other error.
    """
    location = os.fspath(location)
    guarded = os.fspath(guards or os.path.dirname(location))
    with ExitStack() as stack:
        if not files.is_url(location):
            guarded = os.path.abspath(guarded)
            if _waited_for_flock(stack, location, shared, waiting):
                waiting = ""
        stack.enter_context(_Lease(location, guarded, shared).held(waiting))
        yield


def _waited_for_flock(stack: ExitStack, location: str, shared: bool, waiting: str) -> bool:
    """Take `flock`, if the mount has it, until `stack` closes. Return whether that meant a wait."""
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
    """A lock made of files. The lease is held for as long as its file exists.

    A job writes its lease file and then lists the others, so of two jobs at least one sees the
    other. The holder shows that it is alive by rewriting a second file, the renewal. A waiting job
    that sees no change for EXPIRE_SECONDS deletes the lease file. The holder never writes that file
    again, so neither a late renewal nor a wrong clock can bring a lost lease back.
    """

    def __init__(self, location: str, guarded: str, shared: bool) -> None:
        self.guarded, self._shared = guarded, shared
        self._fs, path = files.filesystem(location)
        self._directory, _, self._name = path.rpartition("/")
        kind = "shared" if shared else "alone"
        self._mine = f"{self._name}.{_machine()}.{os.getpid()}.{uuid.uuid4().hex}.{kind}"

    @contextmanager
    def held(self, waiting: str) -> Iterator[None]:
        """Wait for the lease, renew it while the block runs, and then give it up."""
        released = threading.Event()
        renewer = threading.Thread(target=self._renew, args=[released], daemon=True)
        try:
            self._acquire(waiting)
            _held.append(self)
            renewer.start()
            try:
                yield
            except Exception:
                self.confirm()  # the new holder may have caused the error, by deleting our files
                raise
            self.confirm()
        finally:
            released.set()
            if self in _held:
                _held.remove(self)
            if renewer.is_alive():
                renewer.join()
            self._end(self._mine)

    def is_lost(self) -> bool:
        return self._read(self._mine) is None

    def confirm(self) -> None:
        """Raise if another job has taken the lease over."""
        if self.is_lost():
            raise VqaPrepError(
                f"This job was silent for over {EXPIRE_SECONDS:.0f} s, and another took "
                f"{self.guarded} over. Run the same command again; what was finished is kept."
            )

    def _acquire(self, waiting: str) -> None:
        """Wait until no other job's lease excludes ours, deleting any that is no longer renewed."""
        contents: dict[str, tuple[bytes | None, ...]] = {}
        changed_at: dict[str, float] = {}
        while True:
            if not self._rivals():
                self._write(self._mine)
                if not self._rivals():
                    return
                self._remove(self._mine)
            for rival in self._rivals():
                # The time is read first, so that a pause of ours is not counted as their silence.
                now, content = time.monotonic(), (self._read(rival), self._read(rival + _RENEWAL))
                if content != contents.get(rival):
                    contents[rival], changed_at[rival] = content, time.monotonic()
                elif now - changed_at[rival] > EXPIRE_SECONDS:
                    self._end(rival)
            if waiting:
                log.warning(waiting)
                waiting = ""
            time.sleep(random.uniform(0.1, 0.3) * RENEW_SECONDS)

    def _renew(self, released: threading.Event) -> None:
        while not released.wait(RENEW_SECONDS):
            with suppress(Exception):  # if the store stays down, the job's own writes report it
                if self.is_lost():
                    return
                self._write(self._mine + _RENEWAL)

    def _rivals(self) -> list[str]:
        """Return the leases that exclude ours, and delete those of processes that have ended."""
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

    def _write(self, name: str) -> None:
        self._fs.pipe_file(f"{self._directory}/{name}", uuid.uuid4().hex.encode())

    def _read(self, name: str) -> bytes | None:
        """Return the content of a file beside the lease, or None if it is gone."""
        try:
            return self._fs.cat_file(f"{self._directory}/{name}")
        except OSError as error:
            # NFS reports a file that another node removed as stale.
            if isinstance(error, FileNotFoundError) or error.errno == errno.ESTALE:
                return None
            raise

    def _end(self, lease: str) -> None:
        self._remove(lease + _RENEWAL)
        self._remove(lease)

    def _remove(self, name: str) -> None:
        with suppress(FileNotFoundError):
            self._fs.rm_file(f"{self._directory}/{name}")


@cache
def _machine() -> str:
    """Return an id that processes share only if they see the same process ids.

    Each container therefore counts as a machine of its own.
    """
    parts = [socket.gethostname()]
    with suppress(OSError):  # only Linux has these
        parts.append(Path("/proc/sys/kernel/random/boot_id").read_text())
        parts.append(os.readlink("/proc/self/ns/pid"))
    return files.fingerprint(parts)


def _has_ended(machine: str, process: str = "") -> bool:
    """Return whether a process is known to have ended, which only its own machine can tell."""
    if machine != _machine():
        return False
    try:
        os.kill(int(process), 0)  # signal 0 only asks whether the process exists
    except OSError as error:
        return isinstance(error, ProcessLookupError)
    return False
