"""Time `evaluate` on VQA predictions, against the usual script.

`evaluate` also reads each reply, and gives intervals and scores by type. The usual script is that
of usual.py, which already caches its normaliser. The two run in turns, each in a new process.
"""

import argparse
import json
import random
import statistics
import tempfile
from pathlib import Path

from benchmarks.support import inputs
from benchmarks.support.measuring import measure, measure_command

STYLES = {
    "bare answers": ["{0}"],
    "chat replies": ["{1}", "{1}.", "**{1}**", "Answer: {0}", "{1}, as the picture shows."],
}


def write_replies(directory: Path) -> None:
    """Write a file for each style. Two in three replies give one of the question's own answers."""
    chance = random.Random(0)
    annotations = json.loads((directory / "a.json").read_text())["annotations"]
    for style, forms in STYLES.items():
        replies = []
        for annotation in annotations:
            about = annotation if chance.random() < 2 / 3 else chance.choice(annotations)
            answer = chance.choice(about["answers"])["answer"]
            reply = chance.choice(forms).format(answer, answer.capitalize())
            replies.append({"question_id": annotation["question_id"], "answer": reply})
        (directory / f"{style}.json").write_text(json.dumps(replies))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--questions", type=int, default=200_000)
    parser.add_argument("--turns", type=int, default=5)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        root = Path(name)
        inputs.apart(inputs.write_vqa, root, options.questions)
        inputs.apart(write_replies, root)
        for style in STYLES:
            paths = root / f"{style}.json", root / "a.json"
            runs = [
                (
                    measure_command("evaluate", *paths),
                    measure("-m", "benchmarks.usual", "score", *paths),
                )
                for _ in range(options.turns)
            ]
            for clock in ("cpu_seconds", "seconds"):
                ours, usual = (
                    statistics.median(getattr(r[n], clock) for r in runs) for n in (0, 1)
                )
                print(
                    f"{style}, {clock}: evaluate {ours:.2f}, the usual script {usual:.2f}, "
                    f"{usual / ours:.1f} times as long"
                )


if __name__ == "__main__":
    main()
