"""Make the paths in a stage's settings absolute, and check that they exist."""

import dataclasses
import re
from collections.abc import Mapping
from typing import Any

from vqa_prep.core import files
from vqa_prep.core.errors import UsageError
from vqa_prep.core.settings import PATH, key_of
from vqa_prep.core.streams import input_exists

_LOOKS_LIKE_A_FILE = re.compile(r"[./~].*|.*\.(txt|gz|zip|pth?|pkl|bin|safetensors)")


def _path_fields(cls: type, values: Mapping[str, Any]) -> list[tuple[str, bool]]:
    """Return each given key that may hold a path, and whether its value must be one."""
    fields = [(key_of(f), f.metadata) for f in dataclasses.fields(cls) if "path" in f.metadata]
    return [
        (
            key,
            kind == PATH or bool(_LOOKS_LIKE_A_FILE.fullmatch(values[key]) or "://" in values[key]),
        )
        for key, kind in fields
        if isinstance(values.get(key), str) and values[key]
    ]


def locate(cls: type, values: Mapping[str, Any], root: str = ".") -> dict[str, Any]:
    """Return `values` with the paths of the settings class `cls` made absolute, from `root`.

    A value that could also be a name, such as a model's, is a path only if that file exists.
    """
    located = dict(values)
    for key, is_path in _path_fields(cls, values):
        location = files.absolute(values[key], root)
        if is_path or (values[key] != "none" and input_exists(location)):
            located[key] = location
    return located


def check_files(cls: type, values: Mapping[str, Any], section: str) -> None:
    """Raise UsageError if a setting names a file that does not exist."""
    for key, is_path in _path_fields(cls, values):
        if is_path and not input_exists(values[key]):
            raise UsageError(f"{section}.{key}: {values[key]} does not exist. Check the path.")
