"""Read a pickle of plain lists, dicts, numbers and text, without running any code from it."""

import pickle
from typing import IO, Any, NoReturn

from vqa_prep.core.errors import VqaPrepError


class _PlainUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> NoReturn:
        raise pickle.UnpicklingError(f"it would run {module}.{name}")


def load_plain(stream: IO[bytes], location: str) -> Any:
    try:
        return _PlainUnpickler(stream, encoding="utf-8").load()
    except Exception as error:  # damaged pickles raise errors of almost any type
        raise VqaPrepError(f"{location} is not a pickle of plain values: {error}.") from None
