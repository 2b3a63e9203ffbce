"""Put an export's files into a folder that may also hold the user's own files.

The files are first written to a hidden folder, where a rerun finds those that a killed job
finished. They move to their final names only when all are complete.
"""

import json
import os
import shutil
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from pathlib import Path

from vqa_prep.core import files
from vqa_prep.core.devices import given_cores
from vqa_prep.core.errors import VqaPrepError
from vqa_prep.core.locks import confirm_held, lock
from vqa_prep.core.logs import log

RECORD = ".vqa-prep-export"  # lists each file that an export wrote: its format, origin and stamps
_MOST_THREADS = 16
_QUEUED = 1024  # outputs that wait for a thread; some exports have a file for each image


@dataclass(frozen=True, slots=True)
class Output:
    """One file of an export: its path inside the target, and a function that writes it."""

    name: str
    write: Callable[[Path], object]
    images: int = 0  # how many `write` reads, for the progress bar
    is_link: bool = False
    filler: bool = False  # an empty stand-in, which never replaces a real file
    is_folder: bool = False  # `write` fills a folder with files, which move and are replaced as one


def link(name: str, original: str) -> Output:
    """Return an Output that links to another file of the export.

    The link is relative, so the export can be moved.
    """
    relative = os.path.relpath(original, os.path.dirname(name) or ".")
    return Output(name, lambda path: path.symlink_to(relative), is_link=True)


def one_at_a_time(root: Path) -> AbstractContextManager[None]:
    """Return a lock that makes exports into one folder take turns, since all update RECORD."""
    return lock(root / f"{RECORD}-lock", f"Waiting for another export into {root}.")


class Target:
    """The folder that an export writes to. Call `check`, `stage` and `publish`, in that order.

    `origin` identifies the prepared folder and all options but `--splits`. An export with the same
    format and origin as an earlier one keeps the earlier files of other splits. An export with
    another origin replaces all earlier files of its format.
    """

    def __init__(self, root: Path, format: str, origin: str, fingerprint: str) -> None:
        self._root, self._format, self._origin = root, format, origin
        self._stale: list[str] = []
        self.is_stopping = threading.Event()  # set when writing has failed, or was interrupted
        self._prefix = f"{RECORD}.{format}."
        self._staging = root / f"{self._prefix}{fingerprint}"
        try:
            self._record = json.loads((root / RECORD).read_bytes())
        except (FileNotFoundError, ValueError):
            self._record = {}

    def check(self, outputs: Sequence[Output], overwrite: bool, whole: bool) -> list[Output]:
        """Return the outputs to write. Raise if one would replace a file that no export wrote.

        `whole` says that the export has every split, and so replaces all earlier files of its
        format.
        """
        stale = {
            name
            for name, (format, *marks) in self._record.items()
            if format == self._format and (whole or self._origin not in marks)
            if os.path.lexists(self._root / name) and not {"..", "/"} & {*Path(name).parts}
        }
        if any(output.is_link for output in outputs) and not self._has_links():
            log.warning(f"Note: {self._root} can hold no links, which predicting on val needs.")
            outputs = [output for output in outputs if not output.is_link]
        outputs = [
            output
            for output in outputs
            if not output.filler
            or output.name in stale
            or not os.path.lexists(self._root / output.name)
        ]
        self._stale = sorted(stale.difference(output.name for output in outputs))
        if folders := [
            o.name for o in outputs if not o.is_folder and (self._root / o.name).is_dir()
        ]:
            raise VqaPrepError(f"{self._root / folders[0]} is a folder, but must become a file.")
        names = [*(output.name for output in outputs), *self._stale]
        foreign = [] if overwrite else [name for name in names if self._is_foreign(name)]
        if foreign:
            more = f" (and {len(foreign) - 1:,} more)" if len(foreign) > 1 else ""
            raise VqaPrepError(
                f"{self._root / foreign[0]}{more} exists, and is not as an export left it. "
                "Give -o another place, or replace it with --overwrite."
            )
        return outputs

    def pending(self, outputs: Sequence[Output]) -> list[Output]:
        """Return the outputs that a killed run has not already left in the hidden folder.

        A folder is always written again. Its many files are not synced, so after a power cut they
        could be there but empty.
        """
        return [o for o in outputs if o.is_folder or not os.path.lexists(self._staging / o.name)]

    def stage(self, outputs: Sequence[Output]) -> None:
        """Write the outputs into the hidden folder, after clearing what other runs left.

        Those that read images are written on all cores. The others come after them, and so may
        look at their files.
        """
        confirm_held(self._root)
        for other in self._root.glob(f"{self._prefix}*"):
            if other != self._staging:
                shutil.rmtree(other)
        for torn in self._staging.rglob(".*.tmp"):
            torn.unlink()
        large = [output for output in outputs if output.images]
        pool = ThreadPoolExecutor(min(given_cores(), _MOST_THREADS))
        try:
            for start in range(0, len(large), _QUEUED):
                queued = [pool.submit(self._stage, each) for each in large[start : start + _QUEUED]]
                for finished in as_completed(queued):
                    finished.result()
        except BaseException:
            self.is_stopping.set()
            raise
        finally:
            pool.shutdown(cancel_futures=True)
        for output in outputs:
            if not output.images:
                self._stage(output)

    def publish(self, outputs: Sequence[Output]) -> int:
        """Move the files from the hidden folder to their final names, and return their size."""
        confirm_held(self._root)
        for name in self._stale:  # a trainer would load them beside the new ones
            _remove(self._root / name)
            del self._record[name]
        if self._stale:
            log.warning(
                f"Removed {len(self._stale):,} files of an earlier export: {self._stale[0]}, ..."
            )
        names = dict.fromkeys(output.name for output in outputs)
        for name in names:
            # Record the old file's stamp and the new one's: after a kill, either may be in place.
            ours = [] if self._is_foreign(name) else [self._stamp(self._root / name)]
            self._record[name] = [
                self._format,
                self._origin,
                self._stamp(self._staging / name),
                *ours,
            ]
        with files.atomic_path(self._root / RECORD) as path:
            path.write_text(json.dumps(self._record))
        for name in names:
            confirm_held(self._root)
            (self._root / name).parent.mkdir(parents=True, exist_ok=True)
            # Not a plain rename: a trainer's feature folder is often a link to another disk.
            self._move(self._staging / name, self._root / name)
        shutil.rmtree(self._staging)
        return sum(file.st_size for name in names for _, file in _statuses(self._root / name))

    def _stage(self, output: Output) -> None:
        staged = self._staging / output.name
        staged.parent.mkdir(parents=True, exist_ok=True)
        if output.is_folder:
            shutil.rmtree(staged, ignore_errors=True)
            staged.mkdir()
            output.write(staged)
            return
        with nullcontext(staged) if output.is_link else files.atomic_path(staged) as path:
            output.write(path)

    def _has_links(self) -> bool:
        """Tell whether the disk can hold links. exFAT and some network shares cannot."""
        probe = self._root / f"{RECORD}-link"
        try:
            probe.unlink(missing_ok=True)
            probe.symlink_to(RECORD)
        except OSError:
            return False
        probe.unlink()
        return True

    def _is_foreign(self, name: str) -> bool:
        """Tell whether a file exists that no export wrote, or that has changed since."""
        stamp = self._stamp(self._root / name)
        return stamp is not None and stamp not in self._record.get(name, ())

    @staticmethod
    def _move(staged: Path, final: Path) -> None:
        """Rename a file or a folder, or copy it if `final` is on another disk."""
        if _is_folder(staged):
            _remove(final)
            shutil.move(staged, final)
            return
        if staged.lstat().st_dev == final.parent.stat().st_dev:
            staged.replace(final)
            return
        with files.atomic_path(final) as path:
            shutil.copy2(staged, path)

    @staticmethod
    def _stamp(path: Path) -> str | None:
        """Return a file's size and time of change, or a hash of those of a folder's files.

        Return None if there is neither.
        """
        if not os.path.lexists(path):
            return None
        stamps = {name: f"{file.st_size}:{file.st_mtime_ns}" for name, file in _statuses(path)}
        return files.fingerprint(stamps) if _is_folder(path) else stamps[path.name]


def _is_folder(path: Path) -> bool:
    return path.is_dir() and not path.is_symlink()


def _statuses(path: Path) -> list[tuple[str, os.stat_result]]:
    """Return the name and status of a file, or of each file in a folder."""
    if not _is_folder(path):
        return [(path.name, path.lstat())]
    return [(entry.name, entry.stat(follow_symlinks=False)) for entry in os.scandir(path)]


def _remove(path: Path) -> None:
    if _is_folder(path):
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)
