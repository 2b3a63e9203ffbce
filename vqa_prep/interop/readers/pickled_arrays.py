"""Read an npy file that holds a pickled dict of arrays, without running any code from it.

NumPy's own unpickling functions trust a pickle's description of memory. So stand-ins collect
what the pickle says, and arrays are built from that with `frombuffer`, which checks it.
"""

import io
import pickle
from collections.abc import Callable
from typing import IO, Any

import numpy as np

from vqa_prep.core.errors import BadRecord


def load_npy(stream: IO[bytes], max_bytes: int) -> Any:
    """Return the file's array, or the dict that `np.save` wrapped in it."""
    try:
        version = np.lib.format.read_magic(stream)
        read_header = getattr(np.lib.format, f"read_array_header_{min(version[0], 2)}_0")
        shape, is_fortran, dtype = read_header(stream)
        data = stream.read(max_bytes + 1)
        if len(data) > max_bytes:
            raise BadRecord(f"it exceeds {max_bytes >> 20} MiB")
        if not dtype.hasobject:
            return np.frombuffer(data, dtype).reshape(shape, order="F" if is_fortran else "C")
        value = _built(_Unpickler(io.BytesIO(data), encoding="latin1").load())
        return {key: _flat(_built(each)) for key, each in value.items()}
    except BadRecord:
        raise
    except Exception as error:  # damaged pickles raise errors of almost any type
        raise BadRecord(f"not a whole npy file of plain values ({error})") from None


class _Type:
    """Stands in for `numpy.dtype` while a pickle is read."""

    def __init__(self, name: str, *_: object) -> None:
        self.dtype = np.dtype(str(name))

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.dtype = self.dtype.newbyteorder(state[1])


class _Array:
    """Stands in for `numpy.ndarray` while a pickle is read. `value` is the real array."""

    def __init__(self, shape: Any = None, dtype: str = "", data: bytes | None = None) -> None:
        """Build the array if given its data, as in our MMF export. NumPy uses `__setstate__`."""
        self.value: Any = None if data is None else _numbers(data, np.dtype(dtype)).reshape(shape)

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        shape, kind, is_fortran, data = state[-4:]
        if kind.dtype.hasobject:
            self.value = data[0] if shape == () else None
        else:
            self.value = _numbers(data, kind.dtype).reshape(shape, order="F" if is_fortran else "C")


def _numbers(data: bytes | str, dtype: np.dtype) -> np.ndarray:
    return np.frombuffer(_bytes(data), dtype)


def _bytes(data: bytes | str) -> bytes:
    """Return `data` as bytes. Python 2 and the old protocols pickle bytes as Latin-1 text."""
    return data if isinstance(data, bytes) else data.encode("latin1")


def _built(value: Any) -> Any:
    """Return the real array of a stand-in, and any other value as it is."""
    return value.value if isinstance(value, _Array) else value


def _flat(value: Any) -> Any:
    """Return an array, a number or a text as it is, and None for anything else.

    Lists are dropped because a few nested ones that share their items can stand for billions of
    numbers.
    """
    return value if isinstance(value, np.ndarray | np.generic | int | float | str) else None


_STAND_INS: dict[str, Callable[..., Any]] = {
    "numpy.dtype": _Type,
    "numpy.ndarray": _Array,
    "numpy.array": lambda value: value,
    "numpy._core.multiarray._reconstruct": lambda *_: _Array(),
    "numpy._core.multiarray.scalar": lambda kind, data: _numbers(data, kind.dtype)[0],
    "builtins.bytearray": lambda data=b"": _bytes(data),
    "_codecs.encode": lambda data, encoding: _bytes(data),
}


class _Unpickler(pickle.Unpickler):
    """An unpickler that calls only the stand-ins, and refuses every other function."""

    def find_class(self, module: str, name: str) -> Any:
        found = _STAND_INS.get(f"{module.replace('numpy.core.', 'numpy._core.')}.{name}")
        if found is None:
            raise pickle.UnpicklingError(f"it would run {module}.{name}, which is not allowed")
        # A new function each time, since a pickle can set attributes on whatever it is handed.
        return lambda *arguments: found(*arguments)
