"""Pack each row of a table into one MessagePack array, a column at a time.

A row is then one read and one call of msgspec. Picking it out of a dozen Arrow columns takes twice
as long or more, and packing the rows one by one would make `load` several times slower.
"""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

# MessagePack's tags. Each is followed by a big-endian number: a length, or the value itself.
_BYTES, _TEXT, _ARRAY, _INTEGER = 0xC6, 0xDB, 0xDD, 0xD3
_NIL, _FALSE, _TRUE = b"\xc0", b"\xc2", b"\xc3"
_PLAIN = (pa.string(), pa.int32(), pa.int64(), pa.bool_(), pa.binary())


def can_pack(kind: pa.DataType) -> bool:
    return can_pack(kind.value_type) if pa.types.is_list(kind) else kind in _PLAIN


def pack_rows(columns: Sequence[pa.Array], rows: int) -> pa.Array:
    head = _tagged(_ARRAY, pa.array(np.full(rows, len(columns))))
    return pc.binary_join_element_wise(head, *map(_packed, columns), b"")


def as_bytes(column: pa.ListArray, dtype: np.dtype) -> pa.Array:
    """Turn each list of numbers into the bytes of a numpy array. A null becomes an empty one."""
    values = column.flatten().to_numpy().astype(dtype)
    offsets = np.zeros(len(column) + 1, np.int32)
    np.cumsum(
        pc.list_value_length(column).fill_null(0).to_numpy() * dtype.itemsize, out=offsets[1:]
    )
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(values)]
    return pa.Array.from_buffers(pa.binary(), len(column), buffers)


def _packed(column: pa.Array) -> pa.Array:
    if pa.types.is_boolean(column.type):
        return pc.if_else(column, _TRUE, _FALSE).fill_null(_NIL)
    if pa.types.is_integer(column.type):
        return pc.if_else(column.is_valid(), _tagged(_INTEGER, column, ">i8"), _NIL)
    if pa.types.is_list(column.type):
        items = pa.ListArray.from_arrays(column.offsets, _packed(column.values))
        head = _tagged(_ARRAY, pc.list_value_length(column))
        body = pc.if_else(column.is_valid(), pc.binary_join(items, b""), None)
    else:
        head = _tagged(_TEXT if column.type == pa.string() else _BYTES, pc.binary_length(column))
        body = column.cast(pa.binary())
    return pc.binary_join_element_wise(head, body, b"").fill_null(_NIL)


def _tagged(tag: int, numbers: pa.Array, form: str = ">u4") -> pa.Array:
    cells = np.empty(len(numbers), [("tag", "u1"), ("number", form)])
    cells["tag"], cells["number"] = tag, numbers.fill_null(0).to_numpy()
    buffers = [None, pa.py_buffer(cells.view(np.uint8))]
    return pa.Array.from_buffers(pa.binary(cells.itemsize), len(cells), buffers).cast(pa.binary())
