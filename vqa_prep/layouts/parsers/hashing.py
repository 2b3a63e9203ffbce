"""One hash for the files of a model."""

from collections.abc import Iterable
from pathlib import Path

from vqa_prep.core import files


def hash_files(paths: Iterable[Path]) -> str:
    return files.fingerprint([files.sha256(path) for path in sorted(paths) if path.is_file()])
