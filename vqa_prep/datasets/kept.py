"""Store the columns of `--keep`: in the type that fits all their values, or else as JSON."""

import json
from collections.abc import Iterable
from decimal import Decimal
from typing import Any

import pyarrow as pa

PREFIX = "kept:"  # in our tables, so that a user's `split` is not taken for ours
_MISFITS = (pa.ArrowException, OverflowError, UnicodeError)


def kept_names(columns: Iterable[str]) -> list[str]:
    """Return the user's names of the kept columns among a table's columns."""
    return [name.removeprefix(PREFIX) for name in columns if name.startswith(PREFIX)]


def kept_array(values: list[Any]) -> pa.Array:
    """Return a kept column's values as an array that Parquet can hold."""
    values = _with_floats(values)
    try:
        array = pa.array(values)
    except _MISFITS:
        return _as_json(values)
    return array if _fits_parquet(array.type) else _as_json(values)


def _fits_parquet(kind: pa.DataType, depth: int = 0) -> bool:
    """Return whether Parquet can hold a type.

    It has no empty record, and reads 100 levels at most, of which a list takes two.
    """
    inner = (kind.field(number).type for number in range(kind.num_fields))
    return depth < 48 and kind != pa.struct([]) and all(_fits_parquet(k, depth + 1) for k in inner)


def common_type(kinds: Iterable[pa.DataType]) -> pa.DataType:
    """Return a type that can hold all of these, or else text."""
    try:
        schemas = [pa.schema({"value": kind}) for kind in kinds]
        return pa.unify_schemas(schemas, promote_options="permissive").types[0]
    except pa.ArrowException:
        return pa.string()


def as_type(values: pa.Array | pa.ChunkedArray, kind: pa.DataType) -> pa.Array | pa.ChunkedArray:
    """Convert an array to `kind`, which is the `common_type` of its own type and others."""
    if values.type == kind:
        return values
    if kind == pa.string():
        return _as_json(values.to_pylist())
    return pa.array(values.to_pylist(), kind, safe=False)


def _as_json(values: list[Any]) -> pa.Array:
    def text(value: Any) -> str | None:
        if value is None or (isinstance(value, str) and value.isascii()):
            return value
        written = value if isinstance(value, str) else json.dumps(value, default=str)
        return written.encode(errors="replace").decode()

    return pa.array(map(text, values), pa.string())


def _with_floats(value: Any) -> Any:
    """Replace each Decimal by a float. The JSON reader gives Decimals, to keep answers' digits."""
    if isinstance(value, list):
        return [_with_floats(item) for item in value]
    if isinstance(value, dict):
        return {key: _with_floats(item) for key, item in value.items()}
    return float(value) if isinstance(value, Decimal) else value
