"""The `demo` command. Its photographs ship with scikit-image; its questions are model-labelled."""

import csv
import importlib.util
import itertools
import shlex
import shutil
import time
from pathlib import Path

from vqa_prep import api
from vqa_prep.cli import options
from vqa_prep.cli.search import search
from vqa_prep.cli.summary import print_result, printable
from vqa_prep.core.errors import UsageError, VqaPrepError
from vqa_prep.core.files import atomic_path

CONFIDENT = 0.15  # a label is printed above this score; OWL-ViT's are seldom above 0.5
QUERY = "IS(helmet) AND NOT(IS(giraffe))"  # no question has these words
QUESTIONS = [
    ("chelsea.png", "What animal is this?", "cat"),
    ("chelsea.png", "What color are the cat's eyes?", "green"),
    ("coffee.png", "Is there a spoon next to the cup?", "yes"),
    ("coffee.png", "What is the table made of?", "wood"),
    ("motorcycle_left.png", "What color is the motorcycle?", "red"),
    ("motorcycle_left.png", "Where is the motorcycle?", "garage"),
    ("astronaut.png", "How many people are in the picture?", "1"),
    ("astronaut.png", "Is the woman smiling?", "yes"),
]


def demo(output: options.Output = "demo-output") -> None:
    """Prepare a few real photographs, write the report, and search them."""
    from vqa_prep.report.page import write_report
    from vqa_prep.store.folder import Folder
    from vqa_prep.store.publishing import check_output

    started, folder = time.monotonic(), Folder(output)
    if not folder.is_local:
        raise UsageError("The demo writes to a local folder. Give -o a path.")
    check_output(folder)
    questions, photos = _write_input(Path(folder.location("demo-input")))
    settings = {"regions.detector": "open-vocab", "tokens.glove": "none"}
    result = api.prepare(questions, output, images=photos, settings=settings, workers=1)

    examples = api.load(output, "train")
    width = max(map(len, examples.column("question").to_pylist()))
    for image, group in itertools.groupby(examples, lambda example: example["image_id"]):
        rows = list(group)
        names = examples.object_names or []
        confident = rows[0]["object_ids"][rows[0]["object_scores"] > CONFIDENT]
        found = ", ".join(dict.fromkeys(names[n] for n in confident))
        print(printable(f"{image}: found {found or 'nothing'}"))
        for row in rows:
            print(printable(f"  {row['question']:<{width}}  {row['query']}"))
    print("(The questions and answers are model-labelled.)\n")
    print_result(result, output, time.monotonic() - started)
    report = Path(output, "report.html")
    write_report(folder, report)
    print(f"Open {report} in a browser to see the boxes, tokens and layouts.\n", flush=True)
    _search(output)


def _search(output: str) -> None:
    """Print the command of one search, and run it."""
    page = str(Path(output, "search.html"))
    print(f"$ {shlex.join(['vqa-prep', 'search', output, QUERY, '--html', page])}", flush=True)
    search(output, QUERY, html=page)


def _write_input(inputs: Path) -> tuple[Path, Path]:
    """Write the photographs and a CSV of questions into `inputs`, as a user would have them."""
    package = importlib.util.find_spec("skimage")
    if package is None or package.origin is None:
        raise VqaPrepError(
            "The demo uses scikit-image's photographs. In the vqa-prep checkout, run "
            'pip install ".[demo]".'
        )
    photos, questions = inputs / "photos", inputs / "questions.csv"
    photos.mkdir(parents=True, exist_ok=True)
    for name in {name for name, _, _ in QUESTIONS}:
        if not (photos / name).exists():
            with atomic_path(photos / name) as path:
                shutil.copyfile(Path(package.origin).parent / "data" / name, path)
    if not questions.exists():  # it may have gained the user's own questions
        with atomic_path(questions) as path, path.open("w", newline="") as stream:
            csv.writer(stream).writerows([("image", "question", "answer"), *QUESTIONS])
    return questions, photos
