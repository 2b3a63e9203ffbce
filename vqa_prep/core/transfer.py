"""Download a zip once, and resume a download that broke off."""

import os
import re
import time
import zipfile
from pathlib import Path
from typing import Any

from vqa_prep.core import files
from vqa_prep.core.errors import UsageError, VqaPrepError
from vqa_prep.core.locks import confirm_held, lock
from vqa_prep.core.logs import log
from vqa_prep.core.progress import progress

TIMEOUT_SECONDS = 30
RETRIES = 3  # give up after this many tries in a row that bring no new bytes
PAUSE_SECONDS = 1
_BLOCK = 1 << 16


def check_mirror(url: str, name: str) -> None:
    """Raise UsageError unless the setting `name` is a plain http or https URL.

    A password or query is refused, because the address appears in messages and in the manifest.
    """
    if not re.fullmatch(r"https?://[^/@?]+(/[^?]*)?", url):
        raise UsageError(
            f"{name} must be an http or https URL with no query; keep any password in ~/.netrc."
        )


def download_zip(url: str, target: Path) -> bool:
    """Fetch `url` unless `target` is there, and return whether it was fetched.

    `target` appears only when it is whole. Until then the bytes lie in `target.part`.
    """
    if not target.exists():
        waiting = f"Waiting for another job that is downloading {target.name}."
        with lock(target.with_name(f".{target.name}.lock"), waiting):
            if not target.exists():  # another job may have fetched it while we waited
                _download(url, target)
                return True
    if not zipfile.is_zipfile(target):
        raise VqaPrepError(f"{target} is there, but is not a whole zip. Move it away and rerun.")
    return False


def _download(url: str, target: Path) -> None:
    """Fetch `url` into a partial file, retrying while that helps, and rename it to `target`."""
    import requests

    partial = target.with_name(f"{target.name}.part")
    version = target.with_name(f".{target.name}.version")  # holds the ETag or date of `partial`
    failures, furthest = 0, _size(partial)
    while True:
        try:
            _fetch_rest(url, partial, version)
            break
        except requests.RequestException as error:
            # A transfer that broke off is worth continuing; a refusal or a wrong address is not.
            broke_off = isinstance(error, requests.exceptions.ChunkedEncodingError)
            advanced, furthest = _size(partial) > furthest, max(furthest, _size(partial))
            failures = 0 if advanced else failures + 1
            if failures >= RETRIES or not (broke_off or advanced):
                raise VqaPrepError(
                    f"Could not download {url}: {_cause(error)}. Run the command again to "
                    f"resume, or fetch the file another way and save it as {target}."
                ) from None
            log.warning(f"{target.name}: the connection broke off; resuming.")
            time.sleep(PAUSE_SECONDS * failures)
    files.sync(partial)
    is_whole = zipfile.is_zipfile(partial)
    confirm_held(target)
    version.unlink(missing_ok=True)
    if not is_whole:
        partial.unlink()
        raise VqaPrepError(f"{url} did not send a zip. Check the address and any proxy.")
    os.replace(partial, target)


def _fetch_rest(url: str, partial: Path, version: Path) -> None:
    """Add the missing bytes to `partial` with one request, or start it again if need be."""
    import requests

    done = _size(partial)
    headers = {"Accept-Encoding": "identity"}  # ranges must count the file's own bytes
    if done:
        headers["Range"] = f"bytes={done}-"
        if version.exists():  # if the file has changed since, the server sends all of it
            headers["If-Range"] = version.read_text()
    with requests.get(url, headers=headers, stream=True, timeout=TIMEOUT_SECONDS) as response:
        confirm_held(partial)
        if response.status_code == 416 and done:  # nothing lies past our last byte
            if response.headers.get("Content-Range") != f"bytes */{done}":
                partial.unlink()
                _fetch_rest(url, partial, version)
            return
        response.raise_for_status()
        done = done if response.status_code == 206 else 0
        length = response.headers.get("Content-Length", "")
        total = done + int(length) if length.isdigit() else None
        label = partial.name.removesuffix(".part")
        # A job that lost the lock may still have the file open. So write at a position and never
        # append, which makes its bytes repeat ours, and start again only in a new file.
        if not done:
            partial.unlink(missing_ok=True)
        with (
            open(partial, "r+b" if done else "wb") as output,
            progress(label, total, "bytes", done) as advance,
        ):
            output.seek(done)
            _remember_version(response.headers, version)
            for block in response.iter_content(_BLOCK):
                output.write(block)
                advance(len(block))


def _remember_version(headers: Any, version: Path) -> None:
    """Store the ETag or date by which the server can later tell whether the file has changed."""
    etag = headers.get("ETag", "")
    # If-Range takes no weak ETag.
    if value := etag if etag.startswith('"') else headers.get("Last-Modified"):
        version.write_text(value)
    else:
        version.unlink(missing_ok=True)


def _size(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0


def _cause(error: BaseException) -> str:
    """Return an error's innermost cause, without the connection details that requests adds."""
    while inner := error.__cause__ or error.__context__:
        error = inner
    return str(error).partition(" for url")[0] or type(error).__name__
