"""SHAPES: line i of SPLIT.query_str.txt and SPLIT.output is about row i of SPLIT.input.npy."""

from collections.abc import Iterator

from vqa_prep.core import files
from vqa_prep.datasets.files.line_files import aligned_lines
from vqa_prep.datasets.rows import Row

_SUFFIXES = {"question": ".query_str.txt", "answer": ".output"}


def find_files(location: str) -> dict[str, str]:
    """Return a split's text files, given one of them; nothing if it is not one."""
    for suffix in _SUFFIXES.values():
        if location.endswith(suffix) and files.exists(location):
            paths = {key: location.removesuffix(suffix) + end for key, end in _SUFFIXES.items()}
            return {key: path for key, path in paths.items() if files.exists(path)}
    return {}


def rows(paths: dict[str, str], encoding: str | None) -> Iterator[Row]:
    for position, lines in enumerate(aligned_lines(paths, encoding)):
        row: Row = {"question_id": position, "image_id": position}
        if "question" in lines:
            row["question"] = lines["question"]
        if answer := lines.get("answer"):
            row["answers"] = [answer]
        yield row
