"""Plain text, one question a line."""

from collections.abc import Iterator

from vqa_prep.core.streams import Source
from vqa_prep.datasets.rows import Row


def rows(source: Source) -> Iterator[Row]:
    questions = filter(None, (line.strip() for line in source.lines()))
    for position, question in enumerate(questions):
        yield {"question_id": position, "question": question}
