"""What the queries keep, on questions that the parser was not trained on.

python -m benchmarks.layout_coverage
"""

import argparse
import re
from collections import Counter
from pathlib import Path
from typing import Any

from benchmarks.support.data import DATA
from scripts.parser_corpus import (
    SOURCES,
    VQA1_VAL,
    divide_sources,
    divide_teacher_parses,
    key,
    read_records,
)
from vqa_prep.core.query import parse_layout, parse_query, to_layout
from vqa_prep.layouts.lay_out import QuestionLayout, lay_out
from vqa_prep.layouts.settings import LayoutSettings

# Fixed here, apart from the rules' own lists, so that changing those cannot raise the figure.
FILLER = {"picture", "photo", "photograph", "image", "pic", "scene", "shot"}


def check_types(results: list[QuestionLayout]) -> None:
    """Read each query and layout back, which raises if it does not type-check."""
    for query, layout in {(result.query, result.layout) for result in results}:
        if to_layout(parse_query(query)) != parse_layout(layout):
            raise SystemExit(f"{layout} is not the layout of {query}")


def nouns_kept(docs: list[Any]) -> tuple[float, Counter[str]]:
    """Return the share of nouns that are in their query, by word or lemma, and those lost."""
    results = lay_out([doc.text for doc in docs], LayoutSettings(detail="full"))
    check_types(results)
    total, lost = 0, Counter[str]()
    for doc, result in zip(docs, results, strict=True):
        names = set(re.split(r"[(), -]+", result.query))
        for token in doc:
            forms = {token.text.lower(), token.lemma_.lower()}
            if token.tag_.startswith("NN") and not forms & FILLER:
                total += 1
                lost[token.text.lower()] += not forms & names
    return 1 - lost.total() / total, +lost


def report_content(name: str, questions: list[str], detail: Any = "paper") -> None:
    results = lay_out(questions, LayoutSettings(detail=detail))
    check_types(results)
    empty = sum(not result.has_content for result in results) / len(results)
    print(f"{name}, {len(results):,} questions, {detail}: {empty:.2%} have no content word")


def report_spelling(questions: list[str]) -> None:
    settings = LayoutSettings(detail="full")
    variants = [
        "  " + question.upper().replace(" ", "  ").replace("'", "’").rstrip("?")
        for question in questions
    ]
    pairs = zip(lay_out(questions, settings), lay_out(variants, settings), strict=True)
    changed = sum(first.query != second.query for first, second in pairs)
    print(f"capitals, spaces, curly apostrophes, no '?': {changed} of {len(questions):,} change")


def report_shapes(folder: Path) -> None:
    gold = {}
    for path in folder.glob("*.query"):
        texts = path.with_suffix(".query_str.txt").read_text().splitlines()
        gold.update(zip(texts, path.read_text().replace("_", "-").splitlines(), strict=True))
    results = lay_out(list(gold), LayoutSettings("shapes"))
    found = [parse_query(result.query).s_expression() for result in results]
    right = sum(a == b for a, b in zip(found, gold.values(), strict=True))
    print(f"SHAPES: {right} of {len(gold)} give their gold query")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=DATA)
    data = parser.parse_args().data
    trained, aside = divide_teacher_parses(data)
    seen = {key(doc.text) for doc in trained}
    questions = [record["question"] for record in read_records(data / VQA1_VAL)]
    unseen = [question for question in questions if key(question) not in seen]
    report_content("vqa1, not trained on", unseen)
    report_content("vqa1, not trained on", unseen, "full")
    for name, (_, test) in divide_sources(data).items():
        report_content(f"{name} ({SOURCES[name][0][0]})", test)
    share, lost = nouns_kept(aside)
    print(f"full keeps {share:.2%} of the teacher's nouns; most lost: {lost.most_common(12)}")
    report_spelling([doc.text for doc in aside])
    report_shapes(data / "shapes")
    print("Every layout type-checks.")


if __name__ == "__main__":
    main()
