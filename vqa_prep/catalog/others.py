"""Keep the signatures of the pictures that `--exclude` names, so that it outlasts them."""

from collections.abc import Iterator
from functools import partial
from posixpath import basename

import pyarrow as pa

from vqa_prep.catalog.plan import Compute, SigningPlan
from vqa_prep.catalog.signatures import joined_texts, signing_key
from vqa_prep.catalog.wanted import Wanted, list_images
from vqa_prep.core.errors import VqaPrepError
from vqa_prep.core.files import fingerprint, is_dir, real_location
from vqa_prep.core.logs import log
from vqa_prep.core.streams import input_exists
from vqa_prep.engine.workspace import Workspace, read_table, write_table
from vqa_prep.store.folder import WORK, Folder
from vqa_prep.store.image_table import require_image_table, rows_in_use
from vqa_prep.store.manifest import read_manifest
from vqa_prep.store.publishing import is_prepared

OTHERS = f"{WORK}/others"


def stored_paths(folder: Folder, location: str) -> list[str]:
    """Return the work files of a place: a note, and then the tables of pictures that it lists."""
    note = f"{OTHERS}/{fingerprint(location)}.json"
    return [note, *(folder.read_note(note) or [])]


def store_other(
    work: Workspace, location: str, compute: Compute, shard_size: int | None
) -> pa.ChunkedArray:
    """Store the signatures of a prepared folder, or of a folder or zip of pictures.

    Return those pictures' hashes. If the place is gone, they are the ones that it last had.
    """
    note, *paths = stored_paths(work.folder, location)
    if input_exists(location):
        if is_dir(location) and is_prepared(Folder(location)):
            paths = [*_copy_table(work, Folder(location))]
        else:
            paths = _sign_files(work, location, compute, shard_size)
        work.folder.write_json(note, paths)
    elif not paths or not all(map(work.is_done, paths)):
        raise VqaPrepError(
            f"The folder excludes the pictures of {location}, which is gone. Put it back, or give "
            "--exclude '' and then all that is to be excluded, in its new place."
        )
    return joined_texts(read_table(work.folder, path, ["sha256"])["sha256"] for path in paths)


def _copy_table(work: Workspace, other: Folder) -> Iterator[str]:
    """Copy the rows that another folder uses of its table of pictures. Yield the files' paths."""
    manifest = read_manifest(other)
    require_image_table(other, manifest)
    is_used, start = rows_in_use(other, manifest), 0
    for entry in manifest.image_files():
        keep, start = is_used[start : start + entry.rows], start + entry.rows
        path = f"{OTHERS}/{fingerprint(entry.sha256, keep.tolist())}.parquet"
        if not work.is_done(path):
            rows = read_table(other, entry.path).filter(keep)
            work.write(path, "images", entry.fingerprint, len(rows), partial(write_table, rows))
        if entry.fingerprint != signing_key():
            raise VqaPrepError(f"{other} was signed by another release. Prepare it again first.")
        yield path


def _sign_files(
    work: Workspace, location: str, compute: Compute, shard_size: int | None
) -> list[str]:
    """Sign the pictures of a folder or zip, and return the paths of the files of their rows."""
    wanted, source = Wanted(), real_location(location)
    for name, stamp in list_images(location).items():
        wanted.images.add(source, name, stamp)
    signing = SigningPlan(work, wanted)
    signing.sign_now(compute, shard_size)
    table = signing.table()
    if bad := table.set_aside:
        problem = f"{len(bad):,} of the pictures in {location} cannot be used; the first, {bad[0]}."
        if not table.files:
            raise VqaPrepError(f"{problem} Check that the files are whole images.")
        log.warning(f"{problem} --exclude cannot find their copies.")
    files = table.files.items()
    return [signing.write(f"{OTHERS}/{basename(path)}", numbers).path for path, numbers in files]
