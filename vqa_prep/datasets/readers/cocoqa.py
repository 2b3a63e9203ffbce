"""COCO-QA: a folder of line-aligned text files, without question ids."""

import posixpath
from collections.abc import Iterator

from vqa_prep.core import files
from vqa_prep.datasets.files.line_files import aligned_lines
from vqa_prep.datasets.rows import Row

_FILES = ("questions.txt", "img_ids.txt", "answers.txt", "types.txt")
_TYPES = {"0": "object", "1": "number", "2": "color", "3": "location"}


def find_files(location: str) -> dict[str, str]:
    """Return the dataset's files, given its folder or one of them; nothing if it is not one."""
    folder, name = posixpath.split(location)
    if name not in _FILES:
        if not files.is_dir(location):
            return {}
        folder = location
    paths = {name: posixpath.join(folder, name) for name in _FILES}
    paths = {name: path for name, path in paths.items() if files.exists(path)}
    return paths if paths.keys() >= set(_FILES[:2]) else {}


def rows(paths: dict[str, str], encoding: str | None) -> Iterator[Row]:
    for position, lines in enumerate(aligned_lines(paths, encoding)):
        image, kind = lines["img_ids.txt"], lines.get("types.txt")
        row: Row = {"question_id": position, "question": lines["questions.txt"]}
        if image.isascii() and image.isdigit() and len(image) < 19:
            row["image_id"] = int(image)
        else:
            row["problem"] = f"its image id is {image[:40]!r}, not a COCO id"
        if answer := lines.get("answers.txt"):
            row["answers"] = [answer]
        if kind:  # a question's type is the kind of answer that it asks for
            row["question_type"] = row["answer_type"] = _TYPES.get(kind, kind)
        yield row
