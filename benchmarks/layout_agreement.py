"""Compare the `paper` queries with model-labelled ones for questions that the parser never saw.

    python -m benchmarks.layout_agreement [--misses]
    python -m benchmarks.layout_agreement --draw 3   # 300 more questions to label

The labels in layout_labels/ were written from the question alone, by docs/layouts.md.
"""

import argparse
from pathlib import Path

from benchmarks.support.data import DATA
from scripts.parser_corpus import TEACHER_PARSES, VQA1_VAL, key, read_docs, read_records
from vqa_prep.core.query import Query, parse_query
from vqa_prep.layouts.lay_out import lay_out
from vqa_prep.layouts.settings import LayoutSettings

LABELS = Path(__file__).parent / "layout_labels"
DRAW = 300


def draw(data: Path, number: int) -> list[tuple[int, str]]:
    """Return the `number`th 300 of the distinct questions that have no teacher's parse."""
    seen = {key(doc.text) for doc in read_docs(data / TEACHER_PARSES)}
    records = {key(r["question"]): r for r in read_records(data / VQA1_VAL)}
    fresh = sorted(records.keys() - seen)[(number - 1) * DRAW : number * DRAW]
    return [(records[k]["question_id"], records[k]["question"]) for k in fresh]


def root_and_words(query: Query) -> tuple[str, set[str]]:
    if query.name == "not":
        root, words = root_and_words(query.arguments[0])
        return f"not {root}", words
    return query.name, {node.name for a in query.arguments for node in a.walk()} - {"and"}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=DATA)
    parser.add_argument("--draw", type=int)
    parser.add_argument("--misses", action="store_true")
    arguments = parser.parse_args()
    if arguments.draw:
        print(*(f"{i}\t{text}" for i, text in draw(arguments.data, arguments.draw)), sep="\n")
        return
    texts = {r["question_id"]: r["question"] for r in read_records(arguments.data / VQA1_VAL)}
    for path in sorted(LABELS.glob("*.tsv")):
        rows = [line.split("\t") for line in path.read_text().splitlines()[1:]]
        questions = [texts[int(question_id)] for question_id, _ in rows]
        results = lay_out(questions, LayoutSettings())
        same_root = keeps = same_words = 0
        for question, (_, label), result in zip(questions, rows, results, strict=True):
            root, words = root_and_words(parse_query(label))
            found_root, found_words = root_and_words(parse_query(result.query))
            same_root += root == found_root
            keeps += root == found_root and words <= found_words
            same_words += (root, words) == (found_root, found_words)
            if arguments.misses and (root, words) != (found_root, found_words):
                print(f"  {question} | wanted {label} | got {result.query}")
        print(
            f"{path.name}, {len(rows)} questions: right root {same_root / len(rows):.1%}; "
            f"and every labelled word {keeps / len(rows):.1%}; "
            f"and no other word {same_words / len(rows):.1%}"
        )


if __name__ == "__main__":
    main()
