"""Plain text, one question a line."""

import re
from collections import Counter
from collections.abc import Iterator
from itertools import islice, pairwise

from vqa_prep.core.errors import VqaPrepError
from vqa_prep.core.streams import Source
from vqa_prep.datasets.rows import Row

SAMPLE_LINES = 200
_MOST = 0.8  # of the sampled lines
_ASKS = re.compile(
    r"[?？؟]|^(q(uestion)?\d*\s*[:.]\s*)?(wh(at|ich|ere|o|ose|en|y)|how|is|are|do|does|can)\b", re.I
)
_ANSWER_AFTER = re.compile(r"[?？؟]\W*\w[^?？؟]{0,60}$")


def rows(source: Source, first: int) -> Iterator[Row]:
    for position, question in enumerate(_lines(source), first):
        yield {"question_id": position, "question": question}


def require_questions(source: Source) -> None:
    """Stop at text that is really a table or holds answers, which would leak into the questions."""
    lines = list(islice(_lines(source), SAMPLE_LINES))
    if problem := _table_cells(lines) or _answers_within(lines):
        raise VqaPrepError(
            f"{source.location} {problem}. Save it as a table with a header, such as "
            "image,question,answer, or name its columns with --set input.columns=A,B,C. If each "
            "whole line is a question, add --input-format text."
        )


def _lines(source: Source) -> Iterator[str]:
    return filter(None, (line.strip() for line in source.lines()))


def _table_cells(lines: list[str]) -> str | None:
    """Say how the lines look like a table's rows, or return None if they do not."""
    for delimiter in "|\t;,":
        rows = [line.split(delimiter) for line in lines]
        tabular = [cells for cells in rows if len(cells) > 1 and _are_cells(cells, delimiter)]
        if tabular and len(tabular) >= _MOST * len(lines):
            ((count, _),) = Counter(map(len, tabular)).most_common(1)
            return f"has {count} cells a line, divided by {delimiter!r}, and no header"
    return None


def _are_cells(cells: list[str], delimiter: str) -> bool:
    """Return whether the pieces of a line are a table's cells.

    Questions hold commas too. In a table, an id, a file name or a ? stands before one.
    """
    starts_with_id = re.fullmatch(r'"?[\w./-]*(\d|\.[a-z]{3,4})"?', cells[0].strip())
    goes_on = any(cell.rstrip(' "').endswith("?") for cell in cells[:-1])
    return delimiter in "|\t" or bool(starts_with_id) or goes_on


def _answers_within(lines: list[str]) -> str | None:
    """Say how the lines seem to hold answers, or return None if they do not."""
    if lines and sum(map(bool, map(_ANSWER_AFTER.search, lines))) >= max(_MOST * len(lines), 2):
        return "has what look like answers after its question marks"
    following = [second for first, second in pairwise(lines) if _ASKS.search(first)]
    answers = [line for line in following if not _ASKS.search(line)]
    is_pattern = len(answers) > 1 or any(len(line.split()) < 3 for line in answers)
    if is_pattern and len(answers) >= _MOST * len(following) and 4 * len(answers) >= len(lines):
        return f"has what look like answers between its questions, such as {answers[0][:40]!r}"
    return None
