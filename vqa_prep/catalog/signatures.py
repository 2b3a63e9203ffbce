"""Find the signatures that a folder holds, by the SHA-256 of their pictures."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from vqa_prep.core.files import fingerprint
from vqa_prep.engine.workspace import Workspace, read_table
from vqa_prep.images.sources import ImageFile
from vqa_prep.store.folder import WORK, Folder

SIGNED = f"{WORK}/signed"  # what workers have signed since the folder was last finished
_ROWS_AT_ONCE = 8192


def signing_key() -> str:
    """Return the fingerprint of every file whose signatures this release would compute too."""
    from vqa_prep.images import signature

    return f"signature-{signature.VERSION}"


def signed_path(images: Sequence[ImageFile]) -> str:
    """Return the path of the work file that holds the results for these images."""
    return f"{SIGNED}/{fingerprint(signing_key(), images)}.parquet"


def signature_files(work: Workspace) -> list[str]:
    """Return the folder's whole files that hold signatures, finished or not."""
    work.refresh(path for path in work.folder.names(SIGNED) if path not in work.receipts)
    paths = sorted(p for p, each in work.receipts.items() if each.fingerprint == signing_key())
    # `is_done` also clears a damaged file away, which must wait if the manifest lists it.
    return [p for p in paths if (work.is_done if p.startswith(WORK) else work.is_intact)(p)]


class Signatures:
    """The signed rows of some files. A row's *place* counts through from the first file on."""

    def __init__(self, folder: Folder, paths: Sequence[str]) -> None:
        self._folder, self._paths = folder, paths
        tables = (read_table(folder, path, ["sha256", "width"]) for path in paths)
        # A picture that was gone before it was signed has a row, but no size and no signature.
        parts = [pc.if_else(table["width"].is_valid(), table["sha256"], None) for table in tables]
        self._starts = np.cumsum([0, *map(len, parts)])
        self._digests = joined_texts(parts)

    def places(self, digests: pa.ChunkedArray) -> np.ndarray:
        """Return the place of each hash's row, or -1 if that picture is not signed."""
        return pc.index_in(digests, self._digests, skip_nulls=True).fill_null(-1).to_numpy()

    def rows(self, places: np.ndarray, columns: list[str]) -> Iterator[pa.Table]:
        """Yield some columns of the rows at `places`, which are sorted, in small parts."""
        for path, start, end in zip(self._paths, self._starts, self._starts[1:], strict=False):
            if not len(_between(places, start, end)):
                continue
            with self._folder.open(path) as stream:
                file = pq.ParquetFile(stream, pre_buffer=False)
                for batch in file.iter_batches(_ROWS_AT_ONCE, columns=columns):
                    yield pa.table(batch.take(_between(places, start, start + len(batch)) - start))
                    start += len(batch)

    def parts(self, places: np.ndarray) -> Iterator[pa.Array]:
        """Yield the signatures at `places`, which are sorted, as `group_copies` takes them."""
        return (rows["signature"].combine_chunks() for rows in self.rows(places, ["signature"]))

    def groups(self, digests: pa.ChunkedArray) -> np.ndarray:
        """Return a number for each hash that only its copies share; -1 where the hash is null."""
        from vqa_prep.images.matching import group_copies

        places = self.places(digests)
        is_signed = places >= 0
        distinct, numbers = np.unique(places[is_signed], return_inverse=True)
        # A picture without a signature is a copy only of those with the same bytes.
        groups = pc.index_in(digests, digests, skip_nulls=True).fill_null(-1).to_numpy().copy()
        if len(distinct):
            groups[is_signed] = len(digests) + group_copies(lambda: self.parts(distinct))[numbers]
        return groups


def joined_texts(parts: Iterable[pa.ChunkedArray]) -> pa.ChunkedArray:
    """Return several columns, or none, as one column of text."""
    chunks = [chunk for part in parts for chunk in part.cast(pa.string()).chunks]
    return pa.chunked_array(chunks, pa.string())


def _between(ordered: np.ndarray, start: int, end: int) -> np.ndarray:
    return ordered[ordered.searchsorted(start) : ordered.searchsorted(end)]
