"""How often a parser gives the teacher's whole tree, on questions that it was not trained on.

    python -m benchmarks.parser_accuracy [--labels LABELS] [--parser P]...

LABELS, from scripts.label_questions, adds 300 questions of each other dataset.
"""

import argparse
from pathlib import Path
from typing import Any

from benchmarks.support.data import DATA
from scripts.parser_corpus import divide_teacher_parses, read_docs
from vqa_prep.layouts.lay_out import lay_out
from vqa_prep.layouts.settings import LayoutSettings


def teacher_tree(doc: Any) -> tuple[list[str], list[int]]:
    """Return words and heads. spaCy makes a token of a second space, which is no word."""
    tokens = [token for token in doc if not token.is_space]
    positions = {token.i: position for position, token in enumerate(tokens, 1)}
    heads = [0 if token.head == token else positions.get(token.head.i, -1) for token in tokens]
    return [token.text for token in tokens], heads


def whole_trees(docs: list[Any], parser: str) -> float:
    """Return the share of questions that get the teacher's words and its whole tree."""
    results = lay_out([doc.text for doc in docs], LayoutSettings(parser), with_parse=True)
    trees = [result.parse and (result.parse.words, result.parse.heads) for result in results]
    return sum(tree == teacher_tree(doc) for tree, doc in zip(trees, docs, strict=True)) / len(docs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=DATA)
    parser.add_argument("--labels", type=Path)
    parser.add_argument("--parser", action="append", help="default: builtin and en_core_web_md")
    arguments = parser.parse_args()
    sets = {"vqa1, set aside": divide_teacher_parses(arguments.data)[1]}
    for path in sorted(arguments.labels.glob("*.test.spacy")) if arguments.labels else []:
        sets[path.name.partition(".")[0]] = read_docs(path)
    for name in arguments.parser or ["builtin", "spacy:en_core_web_md"]:
        for source, docs in sets.items():
            print(f"{name:22} {source:16} {len(docs):5} {whole_trees(docs, name):.1%}", flush=True)


if __name__ == "__main__":
    main()
