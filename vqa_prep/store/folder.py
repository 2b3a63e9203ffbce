"""File operations on a prepared folder, which may be local or in object storage."""

import errno
import json
import os
import tempfile
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import islice
from pathlib import Path
from typing import IO, Any

from vqa_prep.core import files
from vqa_prep.core.held_locks import confirm_held

WORK = ".work"
_TEMPORARY = f"{WORK}/tmp"
_NO_HARD_LINKS = (errno.EPERM, errno.ENOTSUP, errno.ENOSYS)


class Folder:
    """A prepared folder. Every `name` is a path within it, with forward slashes.

    Each method that changes a file of the folder first confirms that this process has not lost its
    lock.
    """

    def __init__(self, root: files.Location) -> None:
        self.root = files.absolute(root)
        self.is_local = not files.is_url(self.root)

    def __str__(self) -> str:
        return self.root

    def location(self, name: str) -> str:
        """Return the full path or URL of a file in the folder."""
        return f"{self.root}/{name}"

    def exists(self, name: str) -> bool:
        return files.exists(self.location(name))

    def open(self, name: str) -> IO[bytes]:
        return files.open_binary(self.location(name))

    def read_bytes(self, name: str) -> bytes:
        with files.reaching(self.location(name)) as (fs, path):
            return fs.cat_file(path)

    def read_json(self, name: str) -> Any:
        return json.loads(self.read_bytes(name))

    def read_note(self, name: str) -> Any:
        """Return the value in a JSON file, or None if the file is missing or damaged.

        Use it for files that can be made again.
        """
        try:
            return self.read_json(name)
        except (FileNotFoundError, ValueError):
            return None

    def names(self, directory: str) -> list[str]:
        """Return the sorted names of what a directory holds; none if it does not exist."""
        fs, path = files.filesystem(self.location(directory))
        try:
            found = fs.ls(path, detail=False)
        except FileNotFoundError:
            return []
        return sorted(f"{directory}/{entry.rstrip('/').rpartition('/')[2]}" for entry in found)

    def remove(self, name: str) -> None:
        """Delete a file, if it exists."""
        confirm_held(self.root)
        fs, path = files.filesystem(self.location(name))
        with suppress(FileNotFoundError):
            fs.rm_file(path)

    def move(self, name: str, target: str) -> None:
        """Rename a file, replacing any `target`."""
        if self.is_local:
            self.publish(Path(self.location(name)), target, replace=True)
            return
        confirm_held(self.root)
        fs, path = files.filesystem(self.location(name))
        fs.cp_file(path, files.filesystem(self.location(target))[1])
        fs.rm_file(path)

    def write_bytes(self, name: str, content: bytes) -> None:
        """Write or replace a file, so that a reader never sees part of it."""
        with self.scratch() as path:
            path.write_bytes(content)
            self.publish(path, name, replace=True)

    def write_json(self, name: str, value: Any, indent: int | None = None) -> None:
        self.write_bytes(name, json.dumps(value, indent=indent).encode() + b"\n")

    def write_large_dict(self, name: str, entries: Iterable[tuple[str, Any]]) -> None:
        """Write a JSON object of texts or lists, without holding it all in memory.

        Each line has a few thousand entries, so that `read_large_dict` can read a line at a time.
        """
        items = iter(entries)
        with self.scratch() as path:
            with path.open("w") as stream:
                stream.write("{")
                for number, piece in enumerate(iter(lambda: dict(islice(items, 4096)), {})):
                    stream.write("\n," * bool(number) + json.dumps(piece)[1:-1])
                stream.write("}\n")
            self.publish(path, name, replace=True)

    def read_large_dict(self, name: str) -> Iterator[tuple[str, Any]]:
        """Yield the entries that `write_large_dict` wrote. Raise ValueError if they are damaged."""
        line = b""
        with self.open(name) as stream:
            for line in stream:
                yield from json.loads(b"{%s}" % line[1:].rstrip().removesuffix(b"}")).items()
        if not line.rstrip().endswith(b"}"):
            raise ValueError(f"{name} is cut short")

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        """Yield a unique local path to write and pass to `publish`. It is deleted afterwards."""
        directory = Path(self.location(_TEMPORARY) if self.is_local else tempfile.gettempdir())
        directory.mkdir(parents=True, exist_ok=True)
        path = directory / f"vqa-prep-{uuid.uuid4().hex}"
        try:
            yield path
        finally:
            path.unlink(missing_ok=True)

    def clear_scratch(self) -> None:
        """Delete the temporary files of killed jobs. The caller must hold the lock alone."""
        for name in self.names(_TEMPORARY):
            self.remove(name)

    def publish(self, path: Path, name: str, *, replace: bool) -> None:
        """Put the finished local file `path` into the folder as `name`, in one step.

        Without `replace`, a file that is there already stays, so the first of two writers wins.
        """
        if not self.is_local:
            fs, remote = files.filesystem(self.location(name))
            if replace or not fs.exists(remote):
                confirm_held(self.root)
                with suppress(FileExistsError):
                    fs.put_file(str(path), remote, **({} if replace else _create_only(fs)))
            return
        target = Path(self.location(name))
        target.parent.mkdir(parents=True, exist_ok=True)
        files.sync(path)
        confirm_held(self.root)  # after the sync, which can take long
        if replace:
            path.replace(target)
        else:
            _link_unless_present(path, target)
        files.sync(target.parent)


def _create_only(fs: Any) -> dict[str, Any]:
    """Return the option of `put_file` that makes the store refuse a second writer."""
    # Many releases of adlfs ignore fsspec's `mode`, and overwrite. All heed adlfs's own option.
    return {"overwrite": False} if "abfs" in fs.protocol else {"mode": "create"}


def _link_unless_present(path: Path, target: Path) -> None:
    """Give the file `path` the name `target`, unless that name is taken."""
    try:
        os.link(path, target)
    except FileExistsError:
        pass
    except OSError as error:
        if error.errno not in _NO_HARD_LINKS:  # exFAT drives and some network mounts
            raise
        if not target.exists():
            path.replace(target)
