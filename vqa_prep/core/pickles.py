"""Read a pickle without running any code from it."""

import pickle
from collections.abc import Container
from typing import IO, Any

from vqa_prep.core.errors import VqaPrepError

NUMPY_ARRAYS = {
    *("numpy.ndarray", "numpy.dtype", "numpy._core.numeric._frombuffer"),
    *("numpy._core.multiarray._reconstruct", "numpy._core.multiarray.scalar"),
    *("collections.OrderedDict", "_codecs.encode"),
}


class RestrictedUnpickler(pickle.Unpickler):
    """An unpickler that refuses every class and function whose full name is not in `allowed`."""

    def __init__(self, stream: IO[bytes], allowed: Container[str], encoding: str) -> None:
        super().__init__(stream, encoding=encoding)
        self._allowed = allowed

    def find_class(self, module: str, name: str) -> Any:
        module = module.replace("numpy.core.", "numpy._core.")  # its name before NumPy 2
        if f"{module}.{name}" not in self._allowed:
            raise pickle.UnpicklingError(f"it would run {module}.{name}, which is not allowed")
        return super().find_class(module, name)


def load_plain(stream: IO[bytes], location: str) -> Any:
    """Load a pickle that holds only plain values, such as lists, dicts, numbers and text."""
    try:
        return RestrictedUnpickler(stream, (), "utf-8").load()
    except Exception as error:  # damaged pickles raise errors of almost any type
        raise VqaPrepError(f"{location} is not a pickle of plain values: {error}.") from None
