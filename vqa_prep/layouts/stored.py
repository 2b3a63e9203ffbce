"""Lay out one shard of questions in a worker. Arrow is not imported, so workers start quickly."""

from typing import Any

from vqa_prep.layouts.lay_out import lay_out
from vqa_prep.layouts.settings import LayoutSettings
from vqa_prep.store.folder import Folder


def lay_out_stored(place: tuple[str, str], settings: LayoutSettings) -> list[list[Any]]:
    """Lay out a stored list of questions, and return the columns of the shard's table.

    `place` is a folder, and the path of the list within it. The first column is the questions.
    """
    questions = Folder(place[0]).read_json(place[1])
    found, names = lay_out(questions, settings), ("query", "layout", "has_content", "modules")
    return [questions, *([getattr(each, name) for each in found] for name in names)]
