"""Compare the queries with programs that others wrote: GQA's own, and CLEVR's templates.

    python -m benchmarks.layout_programs [--clevr FOLDER] [--misses]

FOLDER is `question_generation` of facebookresearch/clevr-dataset-gen. Each set is divided into a
part that the rules were developed on and a part that was held out; --misses shows only the first.
"""

import argparse
import json
import random
import re
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from benchmarks.support.data import DATA
from vqa_prep import lay_out
from vqa_prep.core.query import Query, parse_query

PARTS = ("developed on", "held out")
# What GQA's programs select where the question names no object.
UNNAMED = {"_", "scene", "this", "it", "he", "she", "they"}
OPERATORS = {"equal": "eq", "greater": "gt", "less": "lt"}
FILLS = 50  # questions made from each wording


def holds(query: Query, name: str) -> bool:
    """Tell whether each word of an object's name, or its singular, is in the query."""
    found = {word for node in query.walk() for word in (node.name, *node.name.split("-"))}
    return all(not found.isdisjoint(singulars(word)) for word in re.split("[ -]", name.lower()))


def singulars(word: str) -> set[str]:
    """Return a word's possible singulars, without our lemmatiser, whose faults must count."""
    irregular = {"men": "man", "women": "woman", "people": "person", "children": "child"}
    endings = [("s", ""), ("es", ""), ("ies", "y"), ("ves", "f"), ("ves", "fe")]
    forms = {word.removesuffix(old) + new for old, new in endings if word.endswith(old)}
    return forms | {word, irregular.get(word, word)}


def objects(record: dict[str, Any]) -> list[str]:
    """Return the names that a GQA program selects, or reaches by a relation."""
    names = []
    for step in record["semantic"]:
        if step["operation"] in ("select", "relate", "verify rel", "choose rel"):
            names.append(re.split(r",| \(", step["argument"])[0].strip())
    return [name for name in names if name not in UNNAMED]


def is_said(name: str, question: str) -> bool:
    """Tell whether the question has this name. A program may say "tv" for "television"."""
    return f" {name.lower()} " in re.sub(r"[^\w-]+", " ", f" {question.lower()} ")


def is_comparison(record: dict[str, Any]) -> bool:
    """Tell whether it asks if two objects have the same attribute, or a different one."""
    return record["semantic"][-1]["operation"].startswith(("same ", "different "))


def compares(query: Query, record: dict[str, Any], names: list[str]) -> bool:
    """Tell if the query has the program's operator and attribute, and an object on each side."""
    relation, attribute = record["semantic"][-1]["operation"].split()
    if query.name != {"same": "eq", "different": "ne"}[relation]:
        return False
    return all(side.name == attribute for side in query.arguments) and any(
        all(not name or holds(side, name) for side, name in zip(sides, names, strict=True))
        for sides in (query.arguments, query.arguments[::-1])
    )


def report(title: str, cases: list[tuple[bool, str]], misses: bool) -> None:
    right = sum(is_right for is_right, _ in cases)
    print(f"  {title}: {right:,} of {len(cases):,} ({right / len(cases):.1%})")
    if misses:
        print(*[f"    {case}\n" for is_right, case in cases if not is_right][:40], sep="", end="")


def report_gqa(records: list[dict[str, Any]], misses: bool) -> None:
    results = lay_out([record["question"] for record in records], detail="full", workers=1)
    every, said, pairs, said_pairs = [], [], [], []
    for record, result in zip(records, results, strict=True):
        query, names, question = parse_query(result.query), objects(record), record["question"]
        named = [name if is_said(name, question) else "" for name in names]
        case = f"{question} | {names} | {query}"
        every.append((all(holds(query, name) for name in names), case))
        said.append((all(holds(query, name) for name in named if name), case))
        if is_comparison(record):
            pairs.append((compares(query, record, names), case))
            said_pairs.append((compares(query, record, named), case))
    report("hold every object of the program", every, False)
    report("hold every object that the question names as the program does", said, misses)
    report("same/different: eq or ne, the attribute, and both objects", pairs, misses)
    report("the same, leaving out names that are not in the question", said_pairs, False)


def clevr_questions(folder: Path, part: int) -> Iterator[tuple[str, Query]]:
    """Fill every other template with random words. Yield each question and its program's query."""
    values = json.loads((folder / "metadata.json").read_text())["types"]
    synonyms = json.loads((folder / "synonyms.json").read_text())
    draw = random.Random(part)
    for name in ("compare_integer", "comparison"):
        templates = json.loads((folder / f"CLEVR_1.0_templates/{name}.json").read_text())
        for template in templates[part::2]:
            empty = {c["params"][0] for c in template["constraints"] if c["type"] == "NULL"}
            for text in sorted(set(template["text"])) * FILLS:
                words = {}
                for slot in template["params"]:
                    value = draw.choice(values[slot["type"]])
                    is_empty = slot["name"] in empty or draw.random() < 0.5
                    if is_empty and slot["type"] != "Relation":
                        value = "thing" if slot["type"] == "Shape" else ""
                    words[slot["name"]] = draw.choice(synonyms.get(value, [value]))
                text = re.sub(r"\[(.*?)\]", lambda match: draw.choice(["", match[1]]), text)
                text = re.sub("<.*?>", lambda match, words=words: words[match[0]], text)
                program = parse_query(program_query(template["nodes"], -1, words))
                if len(set(program.arguments)) == 2:  # the generator compares nothing with itself
                    yield " ".join(text.split()), program


def program_query(nodes: list[dict[str, Any]], position: int, words: dict[str, str]) -> str:
    node = nodes[position]
    kind, inputs = node["type"], [program_query(nodes, i, words) for i in node["inputs"]]
    parts = [words[slot] for slot in node.get("side_inputs", []) if words[slot]]
    if kind.startswith("relate"):
        relation = re.sub("^(to|on) the | side", "", parts.pop(0)).replace(" ", "-")
        parts.append(f"{relation}({inputs[0]})")
    if kind.endswith("count"):
        return f"count({', '.join(parts)})"
    if kind.endswith("unique"):
        return f"and({', '.join(parts)})" if len(parts) > 1 else parts[0]
    first, _, second = kind.partition("_")
    return f"{OPERATORS.get(first, second)}({', '.join(inputs)})"


def flat(query: Query) -> Query:
    """Drop each inner `and`, since `count(and(a, b))` and `count(a, b)` have one layout."""
    parts = map(flat, query.arguments)
    return Query(
        query.name, tuple(q for p in parts for q in (p.arguments if p.name == "and" else [p]))
    )


def report_clevr(pairs: list[tuple[str, Query]], misses: bool) -> None:
    results = lay_out([question for question, _ in pairs], detail="full", workers=1)
    form, whole = [], []
    for (question, program), result in zip(pairs, results, strict=True):
        wanted, found = flat(program), flat(parse_query(result.query))
        tops = [[q.name, *(side.name for side in q.arguments)] for q in (wanted, found)]
        form.append((tops[0] == tops[1], f"{question} | {result.query}"))
        whole.append((wanted == found, f"{question} | {result.query}"))
    report("have the program's operator and roots", form, False)
    report("equal the whole program", whole, misses)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=DATA)
    parser.add_argument("--clevr", type=Path)
    parser.add_argument("--misses", action="store_true")
    arguments = parser.parse_args()
    gqa = json.loads((arguments.data / "gqa/testdev_balanced_questions.json").read_text()).values()
    for part, name in enumerate(PARTS[:1] if arguments.misses else PARTS):
        print(f"GQA, {name}; `full` queries that")
        records = [r for r in gqa if zlib.crc32(r["imageId"].encode()) % 2 == part]
        report_gqa(records, arguments.misses)
        if arguments.clevr:
            print(f"CLEVR, {name}; `full` queries that")
            report_clevr(list(clevr_questions(arguments.clevr, part)), arguments.misses)


if __name__ == "__main__":
    main()
