"""Time and memory of reading VQA's files, against `json.load`.

    python -m benchmarks.read_questions [--questions 443757]

The files are made from the 60,000 real questions of $VQA_PREP_DATA/vqa2_text, repeated under new
ids. Each way of reading runs in a process of its own, and its imports are counted.
"""

import argparse
import gzip
import json
import os
import subprocess
import sys
import tempfile
from itertools import cycle, islice
from pathlib import Path

from benchmarks.data import DATA, REPOSITORY

FILES = {
    "questions": "v2_OpenEnded_mscoco_train2014_questions.json.gz",
    "annotations": "v2_mscoco_train2014_annotations.json.gz",
}
READERS = {
    "vqa-prep": """
from vqa_prep.datasets.read import read_questions
from vqa_prep.datasets.settings import InputSettings
rows = read_questions(sys.argv[1], sys.argv[2], InputSettings()).table
""",
    "json.load": """
import json
questions = json.load(open(sys.argv[1]))["questions"]
annotations = {a["question_id"]: a for a in json.load(open(sys.argv[2]))["annotations"]}
rows = [(q, annotations[q["question_id"]]) for q in questions]
""",
}


def write_copy(source: Path, key: str, count: int, target: Path) -> None:
    with gzip.open(source) as stream:
        records = json.load(stream)[key]
    texts = [json.dumps({k: v for k, v in r.items() if k != "question_id"}) for r in records]
    with target.open("w") as output:
        output.write(f'{{"{key}": [')
        for number, text in enumerate(islice(cycle(texts), count)):
            output.write(f'{", " if number else ""}{{"question_id": {number}, {text[1:]}')
        output.write("]}")


def measure(code: str, paths: list[Path], count: int) -> tuple[float, float]:
    """Return CPU seconds and peak megabytes."""
    # VmHWM starts afresh in the new program, whereas ru_maxrss includes this process's memory.
    script = f"""import sys, time{code}assert len(rows) == {count}
print(time.process_time(), open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
"""
    environment = os.environ | {"OMP_NUM_THREADS": "1"}
    command = [sys.executable, "-c", script, *paths]
    seconds, kilobytes = subprocess.check_output(command, cwd=REPOSITORY, env=environment).split()
    return float(seconds), int(kilobytes) * 1024 / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--questions", type=int, default=443_757, help="VQA v2 train by default")
    parser.add_argument("--data", type=Path, default=DATA / "vqa2_text")
    parser.add_argument("--only", choices=READERS)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder) / f"{key}.json" for key in FILES]
        for (key, name), path in zip(FILES.items(), paths, strict=True):
            write_copy(arguments.data / name, key, arguments.questions, path)
        size = sum(path.stat().st_size for path in paths) / 1e6
        print(f"{arguments.questions:,} annotated questions, {size:,.0f} MB of JSON")
        for name in [arguments.only] if arguments.only else READERS:
            seconds, megabytes = measure(READERS[name], paths, arguments.questions)
            print(f"{name:<10} {seconds:6.1f} CPU s {megabytes:7,.0f} MB")


if __name__ == "__main__":
    main()
