"""`evaluate --html`: write one offline page of the scores, and of the errors or disagreements."""

from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np

from vqa_prep.core import files
from vqa_prep.datasets.for_scoring import ForScoring
from vqa_prep.evaluation.choice_rows import choice_rows
from vqa_prep.evaluation.marking import Marks
from vqa_prep.evaluation.pictures import load_photos
from vqa_prep.evaluation.summary import Summary
from vqa_prep.images.sources import open_images
from vqa_prep.report import limits
from vqa_prep.report.html_file import page_path, write_html

_MOST_GROUPS = 20  # of one plot; the largest are shown
_REPLY_LENGTH = 700  # characters


def check_target(target: str, images: str | None, overwrite: bool) -> None:
    """Stop before any work if the page cannot be written there, or `images` cannot be opened."""
    page_path("evaluate", target, overwrite)
    if images:
        open_images(files.absolute(images)).close()


def write_page(
    target: str,
    sources: list[str],
    result: dict[str, Any],
    summary: Summary,
    settings: ForScoring,
    images: str | None,
) -> None:
    """Write the page. `sources` names each model's file, and `result` has the figures."""
    names = [source.rstrip("/").rpartition("/")[2] for source in sources]
    names = names if len(set(names)) == len(names) else sources
    masks = _kinds(summary.marks, names)
    kinds = {title: np.flatnonzero(mask).tolist() for title, mask in masks.items() if mask.any()}
    shown = [limits.spread(rows, limits.EXAMPLES // len(kinds)) for rows in kinds.values()]
    cards = _cards(summary, [row for rows in shown for row in rows], settings, images)
    sections = [
        {"title": title, "count": len(rows), "cards": [cards[row] for row in some]}
        for (title, rows), some in zip(kinds.items(), shown, strict=True)
    ]
    context = {
        "result": result,
        "names": names,
        "truth": summary.references.location,
        "plots": _plots(result),
        "sections": sections,
        "has_pictures": any(card["photo"].url for card in cards.values()),
    }
    path = Path(files.absolute(target))
    write_html(path, "evaluate", "evaluation/page.html", context, ends=_ends)


def _kinds(marks: list[Marks], names: list[str]) -> dict[str, np.ndarray]:
    """Return a mask of the questions in each of the page's sections."""
    scores, unread = marks[0].scores, marks[0].unread
    if marks[1:]:
        return {
            f"Better: {names[0]}": scores > marks[1].scores,
            f"Better: {names[1]}": scores < marks[1].scores,
        }
    return {
        "Wrong": (scores == 0) & ~unread,
        "Partly right": (scores > 0) & (scores < 1 - 1e-9),
        "No answer": unread,
    }


def _plots(result: dict[str, Any]) -> list[dict[str, Any]]:
    """Return a plot for each way to group: its largest groups, in order of size."""
    others = {(g["by"], g["value"]): g for g in result.get("versus", {}).get("groups", ())}
    plots = []
    for name, groups in result["groups"].items():
        largest = sorted(groups, key=lambda value: -groups[value]["questions"])[:_MOST_GROUPS]
        bars = [groups[v] | {"value": v, "versus": others.get((name, v))} for v in largest]
        if bars:
            plots.append({"name": name.replace("_", " "), "bars": bars, "count": len(groups)})
    return plots


def _cards(
    summary: Summary, rows: list[int], settings: ForScoring, images: str | None
) -> dict[int, dict[str, Any]]:
    """Return what the page shows of each of these questions."""
    references = summary.references
    table = references.table.take(np.array(rows, np.int64))
    records = table.to_pylist()
    listed = choice_rows(table) if references.metric == "choice" else {}
    photos = load_photos(references, records, settings, images)
    cards = {}
    for number, (row, record) in enumerate(zip(rows, records, strict=True)):
        choices = listed.get(number)
        positions = range(len(choices.choices.texts)) if choices else ()
        cards[row] = {
            "id": record["question_id"],
            "image": record.get("image_name") or record.get("image_id"),
            "question": record.get("question"),
            "photo": photos[number],
            "choices": [(choices.shown(n), n in choices.right) for n in positions if choices][:26],
            "answers": []
            if choices and choices.right
            else Counter(record["answers"]).most_common(10),
            "replies": [
                (each.replies[row], each.read[row], each.scores[row]) for each in summary.marks
            ],
        }
    return cards


def _ends(text: str) -> str:
    """Return a long text's start and end, since a reply gives its answer at either."""
    half = _REPLY_LENGTH // 2
    return text if len(text) <= _REPLY_LENGTH else f"{text[:half]}\n…\n{text[-half:]}"
