"""Pack each row of a table into one record, a column at a time, and unpack some of them.

A row is then one read. Picking it out of a dozen Arrow columns takes twice as long or more, and
packing the rows one by one would make `load` several times slower. A record is a list in pickle's
opcodes for plain values, which need no package on a machine that only trains.
"""

import io
import pickle
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from vqa_prep.core.pickles import RestrictedUnpickler

_PLAIN = (pa.string(), pa.int32(), pa.int64(), pa.bool_(), pa.binary())


def can_pack(kind: pa.DataType) -> bool:
    return can_pack(kind.value_type) if pa.types.is_list(kind) else kind in _PLAIN


def pack_rows(columns: Sequence[pa.Array]) -> pa.Array:
    return _joined(pickle.MARK, *map(_packed, columns), pickle.LIST)


def unpack_rows(records: Iterable[memoryview]) -> list[list[Any]]:
    content = b"".join([pickle.MARK, *records, pickle.LIST, pickle.STOP])
    frame = pickle.FRAME + len(content).to_bytes(8, "little")  # so that it is read in one piece
    return RestrictedUnpickler(io.BytesIO(frame + content), (), "utf-8").load()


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
        packed = pc.if_else(column, pickle.NEWTRUE, pickle.NEWFALSE)
    elif pa.types.is_integer(column.type):
        packed = _numbers(pickle.LONG1 + bytes([8]), column, "<i8")
    elif pa.types.is_list(column.type):
        items = pa.ListArray.from_arrays(column.offsets, _packed(column.values))
        packed = _joined(pickle.MARK, pc.binary_join(items, b""), pickle.LIST)
    else:
        opcode = pickle.BINUNICODE if column.type == pa.string() else pickle.BINBYTES
        packed = _joined(_numbers(opcode, pc.binary_length(column), "<u4"), column.cast("binary"))
    return pc.if_else(column.is_valid(), packed, pickle.NONE) if column.null_count else packed


def _numbers(opcode: bytes, numbers: pa.Array, form: str) -> pa.Array:
    """Return the opcode followed by each number, in the numpy type `form`."""
    cells = np.empty(len(numbers), [("opcode", f"S{len(opcode)}"), ("number", form)])
    cells["opcode"], cells["number"] = opcode, numbers.fill_null(0).to_numpy()
    buffers = [None, pa.py_buffer(cells.view(np.uint8))]
    return pa.Array.from_buffers(pa.binary(cells.itemsize), len(cells), buffers).cast("binary")


def _joined(*parts: pa.Array | bytes) -> pa.Array:
    return pc.binary_join_element_wise(*parts, b"")
