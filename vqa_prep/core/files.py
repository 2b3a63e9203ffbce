"""Open, hash and write files. A "location" is a local path or an fsspec URL."""

import hashlib
import json
import os
import re
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

from vqa_prep.core import urls
from vqa_prep.core.errors import UsageError, VqaPrepError
from vqa_prep.core.held_locks import confirm_held

Location = str | os.PathLike[str]
_ALWAYS_HASHED_BYTES = 20_000_000


def is_url(location: Location) -> bool:
    return re.match(r"[a-z][a-z0-9+]+://", os.fspath(location)) is not None


def absolute(location: Location, base: Location = ".") -> str:
    """Return `location` as an absolute path, or as a URL with its secrets hidden.

    A relative path starts at `base`. The result means the same in every process.
    """
    text = urls.hide(os.path.expanduser(os.fspath(location).removeprefix("file://")))
    if is_url(text):
        return text.rstrip("/")
    if is_url(base) and not os.path.isabs(text):
        return f"{os.fspath(base).rstrip('/')}/{text}".removesuffix("/.").rstrip("/")
    return os.path.abspath(os.path.join(base, text))


def filesystem(location: Location) -> tuple[Any, str]:
    """Return the fsspec file system of a location, and the path within it."""
    import fsspec

    if not is_url(location):  # fsspec would read "::" in a local name as a chain of URLs
        return fsspec.filesystem("file"), os.path.abspath(location)
    try:
        # Other jobs write to the same folder, so a remembered listing would be wrong.
        return fsspec.core.url_to_fs(urls.reveal(os.fspath(location)), use_listings_cache=False)
    except (ImportError, ValueError) as error:
        hint = ' For s3://, run pip install ".[s3]" in the vqa-prep checkout.'
        raise VqaPrepError(f"{location}: {error}.{hint}") from None


@contextmanager
def reaching(location: Location) -> Iterator[tuple[Any, str]]:
    """Yield `filesystem(location)`, and turn a remote store's error into a clear message."""
    fs, path = filesystem(location)
    try:
        yield fs, path
    except FileNotFoundError:
        raise
    except Exception as error:  # each store's client has its own kinds
        if not is_url(location):
            raise
        raise VqaPrepError(
            f"{location} cannot be reached: {urls.redact(str(error))}. Check the address and your "
            "credentials."
        ) from None


def exists(location: Location) -> bool:
    """Return whether a location exists. A URL whose secret is no longer known does not."""
    if urls.is_forgotten(os.fspath(location)):
        return False
    with reaching(location) as (fs, path):
        return bool(fs.exists(path))


def is_dir(location: Location) -> bool:
    if urls.is_forgotten(os.fspath(location)):
        return False
    with reaching(location) as (fs, path):
        return bool(fs.isdir(path))


def open_binary(location: Location, *, scattered: bool = False) -> IO[bytes]:
    """Open a location as a binary stream that can seek.

    Give `scattered` for small reads here and there: it cuts a store's read-ahead of 50 MB down.
    """
    if not is_url(location):
        return open(location, "rb")
    fs, path = filesystem(location)
    return fs.open(path, "rb", block_size=1 << 18 if scattered else None)


def stamp(location: Location) -> str:
    """Return a file's *stamp*: its size and its time or version, found without reading it.

    A stamp only decides whether to hash the file again.
    """
    fs, path = filesystem(location)
    return stamp_of(fs.info(path))


def input_stamp(location: Location) -> str:
    """Return the size and time of a user's file as text, with the ctime too if it is local.

    `cp -p` and `rsync -t` can replace a file and keep its size and mtime, but not its ctime.
    """
    ctime = "" if is_url(location) else f":{os.stat(location).st_ctime_ns}"
    return stamp(location) + ctime


def stamp_of(info: dict[str, Any]) -> str:
    """Return a file's size and its time or version as text, from fsspec's `info` on it."""
    # Each file system names the time or version differently. Keep this order: another one would
    # make the stored stamps differ.
    signs = (
        *("ETag", "mtime", "updated"),  # S3 and HTTP; disks and SFTP; Google's storage
        *("etag", "last_modified", "blob_id"),  # Azure's two; the Hugging Face hub
        *("modificationTime", "modify", "sha", "created"),  # WebHDFS; FTP; GitHub; memory
    )
    changed = next(filter(None, map(info.get, signs)), None)
    # Without any sign of change, the file has to be hashed every time.
    return f"{info['size']}:{changed or uuid.uuid4().hex}"


def sha256(location: Location) -> str:
    """Return the SHA-256 of a file's content, in hex."""
    if os.fspath(location).startswith("hf://"):  # the hub knows a large file's hash
        with reaching(location) as (fs, path):
            if stored := fs.info(path).get("lfs"):
                return stored["sha256"]
    with open_binary(location) as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()  # type: ignore[call-overload]


class HashCache:
    """The SHA-256 of files, kept in the JSON file `path` so that a large one is hashed only once.

    A missing or damaged `path` counts as empty. Each file is checked once in the object's life.
    """

    def __init__(self, path: Location) -> None:
        self._path = path
        self._saved: dict[str, list[str]] = {}  # each location -> its stamp and hash
        with suppress(OSError, ValueError), open_binary(path) as stream:
            self._saved = json.load(stream)
        self._known, self._checked = dict(self._saved), set[str]()

    def sha256(self, location: str) -> str:
        """Return a file's hash. The file is read only if it is small, new or changed."""
        if location not in self._checked:
            now = input_stamp(location)
            # Always rehash a small file: it is cheap, and size and time can miss an edit.
            is_small = int(now.partition(":")[0]) < _ALWAYS_HASHED_BYTES
            if is_small or now != self._known.get(location, [""])[0]:
                self._known[location] = [now, sha256(location)]
            self._checked.add(location)
        return self._known[location][1]

    def save(self) -> None:
        """Write the hashes if they have changed, leaving out local files that are gone."""
        kept = {
            location: entry
            for location, entry in self._known.items()
            # Stored by an earlier release: URLs with their secrets.
            if urls.without_secrets(location) == location
            and (is_url(location) or os.path.exists(location))
        }
        if kept == self._saved:
            return
        if is_url(self._path):
            confirm_held(self._path)
            with reaching(self._path) as (fs, path):
                fs.pipe_file(path, json.dumps(kept).encode())
        else:
            with atomic_path(self._path) as temporary:
                temporary.write_text(json.dumps(kept))
        self._saved = kept


def real_location(location: str) -> str:
    """Return a local path with its links resolved, and a URL as it is."""
    return location if is_url(location) else os.path.realpath(location)


def fingerprint(*parts: Any) -> str:
    """Return a hash of JSON values, as 16 hex digits."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:16]


def refuse_foreign(path: Path, mark: bytes, what: str) -> None:
    """Raise UsageError if `path` is a file that our output must not replace.

    An earlier output of the same kind has `mark` near its start. An empty file may be replaced too.
    """
    if path.is_file() and path.stat().st_size:
        with path.open("rb") as stream:
            if mark not in stream.read(1000):
                raise UsageError(f"{path} exists, and {what}. Name another, or add --overwrite.")


def sync(path: Location) -> None:
    """Flush a local file or folder to disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def atomic_path(target: Location) -> Iterator[Path]:
    """Yield a local path to write; it replaces the local `target` only if the block succeeds.

    If this process has lost a lock that protects `target`, raise and leave `target` as it is.
    """
    final = Path(target)
    final.parent.mkdir(parents=True, exist_ok=True)
    temporary = final.with_name(f".{final.name}.{uuid.uuid4().hex[:8]}.tmp")
    try:
        yield temporary
        sync(temporary)
        confirm_held(final)
        temporary.replace(final)
    finally:
        temporary.unlink(missing_ok=True)


def hash_files(paths: Iterable[Path]) -> str:
    """Return one hash of the contents of these files. Folders among them are skipped."""
    return fingerprint([sha256(path) for path in sorted(paths) if path.is_file()])
