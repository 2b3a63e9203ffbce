"""What a worker process does for the layouts stage. It loads no Arrow, so it starts light."""

from typing import Any

from vqa_prep.layouts.lay_out import lay_out
from vqa_prep.layouts.settings import LayoutSettings
from vqa_prep.store.folder import Folder


def lay_out_stored(place: tuple[str, str], settings: LayoutSettings) -> list[list[Any]]:
    """`place` is a folder and its file of questions. Return them and the stage's columns."""
    questions = Folder(place[0]).read_json(place[1])
    found, names = lay_out(questions, settings), ("query", "layout", "has_content", "modules")
    return [questions, *([getattr(each, name) for each in found] for name in names)]
