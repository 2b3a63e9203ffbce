"""Save a DataFrame, an Arrow table or a `datasets` object as Parquet, which workers can read."""

import io
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from vqa_prep.core.errors import UsageError
from vqa_prep.datasets.hub import split_called
from vqa_prep.datasets.record_fields import fold
from vqa_prep.datasets.rows import as_text

LIKE_CSV = b"like_csv"  # a key of the metadata: a text in its `answers` may list several
_GROUP_ROWS = 100  # as on the hub, so that a worker reads few pictures that it does not need
_TEXT = (pa.string(), pa.large_string())


def is_table(source: object) -> bool:
    """Return whether a source is a table in memory, or a mapping of such tables."""
    if isinstance(source, Mapping):
        return bool(source) and all(map(is_table, source.values()))
    return isinstance(source, pa.Table) or hasattr(source, "with_format") or hasattr(source, "iloc")


def named_tables(source: Any, split: str | None) -> dict[str, Any]:
    """Return the tables by split name: a DatasetDict's keys, or `split`, or a Dataset's own."""
    if isinstance(source, Mapping):
        if split:
            raise UsageError("`split` names one table. To choose among several, give `splits`.")
        return {str(name): table for name, table in source.items()}
    own = source.split if hasattr(source, "with_format") else None
    return {split or split_called(own): source}


def write_parquet(table: Any, path: Path) -> None:
    groups = _groups(table)
    if (first := next(groups, None)) is None:
        raise UsageError(f"The {type(table).__name__} has no rows.")
    with pq.ParquetWriter(path, first.schema) as writer:
        writer.write_table(first)
        for group in groups:
            writer.write_table(group)


def _groups(table: Any) -> Iterator[pa.Table]:
    """Yield a table in pieces of one row group each."""
    if hasattr(table, "with_format"):  # it applies any selection, and decodes no picture
        batches = table.with_format("arrow").iter(_GROUP_ROWS)
        metadata = table.features.arrow_schema.metadata if table.features else None
        return (batch.replace_schema_metadata(metadata) for batch in batches)
    if not isinstance(table, pa.Table):
        frame = table.reset_index() if all(table.index.names) else table
        columns = [_column(frame.iloc[:, number]) for number in range(frame.shape[1])]
        table = pa.table(columns, [str(name) for name in frame.columns])
        texts = [field.name for field in table.schema if field.type in _TEXT]
        if any(fold(name).endswith("answers") for name in texts):
            table = table.replace_schema_metadata({LIKE_CSV: b""})
    return (table.slice(start, _GROUP_ROWS) for start in range(0, len(table), _GROUP_ROWS))


def _column(series: Any) -> pa.Array:
    try:
        return pa.array(series, from_pandas=True)
    except (pa.ArrowException, OverflowError):  # pictures, paths, or answers such as "yes" and 2
        cells = [
            None if gap else _plain(cell) for cell, gap in zip(series, series.isna(), strict=True)
        ]
    if any(isinstance(cell, list) for cell in cells):  # such as one answer here, and two there
        cells = [cell if cell is None or isinstance(cell, list) else [cell] for cell in cells]
    try:
        return pa.array(cells)
    except pa.ArrowException:  # such as records beside texts, which are printed as for CSV
        return pa.array([None if cell is None else str(cell) for cell in cells])


def _plain(cell: Any) -> Any:
    """Return a cell that Arrow cannot store as one that it can: a picture's bytes, or text."""
    if isinstance(cell, list | tuple | np.ndarray):
        return [_plain(item) for item in cell]
    if isinstance(cell, dict):
        return {str(key): _plain(item) for key, item in cell.items()}
    if hasattr(cell, "getbands"):
        return _picture_bytes(cell)
    if isinstance(cell, float | np.floating):
        return None if np.isnan(cell) else as_text(float(str(cell)), "cell")
    return cell if cell is None or isinstance(cell, bytes) else str(cell)


def _picture_bytes(image: Any) -> bytes:
    """Return a PIL image as its file if that shows the same, and otherwise as a PNG."""
    name = getattr(image, "filename", "")
    # It still has its `tile` if it was not decoded, and so not edited. `tell` gives its page.
    if os.path.isfile(name) and getattr(image, "tile", None) and image.tell() == 0:
        return Path(name).read_bytes()
    storable = (
        image if image.mode in ("1", "L", "LA", "P", "RGBA", "I;16") else image.convert("RGB")
    )
    storable.save(saved := io.BytesIO(), "PNG", exif=image.getexif(), compress_level=1)
    return saved.getvalue()
