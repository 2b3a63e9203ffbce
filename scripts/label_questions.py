"""Parse more training and test questions with the teacher model, spaCy's en_core_web_trf.

    python -m scripts.label_questions LABELS

Writes LABELS/NAME.train.spacy and LABELS/NAME.test.spacy, and skips those that exist.
"""

import argparse
import itertools
import re
from pathlib import Path

import spacy
from spacy.tokens import DocBin

from benchmarks.support.data import DATA
from scripts.parser_corpus import divide_sources


def tidy(question: str) -> str:
    """Give a question ordinary spacing, a capital and a closing mark, which COCO-QA's lack.

    The teacher parses ordinary spelling best.
    """
    text = re.sub(r" (?=[,?.]|'s\b|n't\b)", "", " ".join(question.replace("’", "'").split()))
    return text[:1].upper() + text[1:] + ("" if text.endswith(("?", ".", "!")) else "?")


def templated_questions() -> list[str]:
    """Return questions with negation or synthetic wording, which crowd workers seldom write."""
    things = ["circle", "square", "triangle", "rectangle", "cube", "dog", "red shape", "teal shape"]
    things += ["blue shape", "gray shape", "small sphere", "green cylinder"]
    forms = [
        "is there not a {}",
        "is there no {} in the image",
        "isn't there a {}",
        "is no {} present",
        "is a {} present",
        "does the image not contain a {}",
        "doesn't the picture show a {}",
        "is the {} not yellow",
        "which {} is not on the left",
        "is there a {} next to a box",
        "is there a {} left of a ball",
        "what color is the thing to the right of the {}",
    ]
    return [form.format(thing) for form, thing in itertools.product(forms, things)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=DATA)
    parser.add_argument("labels", type=Path)
    arguments = parser.parse_args()
    arguments.labels.mkdir(parents=True, exist_ok=True)
    files = {"templates.train": templated_questions()}
    for name, (train, test) in divide_sources(arguments.data).items():
        files |= {f"{name}.test": test, f"{name}.train": train}
    teacher = spacy.load("en_core_web_trf", exclude=["ner"])
    for name, questions in files.items():
        path = arguments.labels / f"{name}.spacy"
        if not path.exists():
            # sorted, so that batches need little padding
            texts = sorted(map(tidy, questions), key=len)
            DocBin(docs=teacher.pipe(texts, batch_size=64)).to_disk(path)
            print(f"{path}: {len(texts)} questions", flush=True)


if __name__ == "__main__":
    main()
