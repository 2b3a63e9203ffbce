"""Time the whole `layouts` command against en_core_web_md's `nlp.pipe` alone, on the same cores.

    python -m benchmarks.layout_speed [--limit N]

spaCy's time leaves out its import, loading the model, and reading and writing files.
"""

import argparse
import json
import os
import statistics
import tempfile
import time
from pathlib import Path

from benchmarks.support.data import DATA
from benchmarks.support.measuring import measure_command
from scripts.parser_corpus import VQA1_VAL, read_records


def time_command(*arguments: str) -> tuple[float, float]:
    """Return wall-clock and processor seconds, workers included."""
    run = measure_command("layouts", *arguments)
    return run.seconds, run.cpu_seconds


def time_spacy(questions: list[str], model: str, processes: int) -> tuple[float, float]:
    import spacy

    nlp = spacy.load(model)
    started, before = time.perf_counter(), sum(os.times()[:4])
    for _ in nlp.pipe(questions, n_process=processes):
        pass
    return time.perf_counter() - started, sum(os.times()[:4]) - before


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=DATA)
    parser.add_argument("--limit", type=int, help="use only the first N questions")
    parser.add_argument("--model", default="en_core_web_md")
    arguments = parser.parse_args()
    path, cores = arguments.data / VQA1_VAL, len(os.sched_getaffinity(0))
    records = read_records(path)[: arguments.limit]
    single = [time_command("-q", "What color is the truck?")[0] for _ in range(5)]
    print(f"-q: {statistics.median(single):.2f} s, the median of 5")
    print(f"{len(records):,} questions on {cores} cores:", flush=True)
    with tempfile.TemporaryDirectory() as scratch:
        if arguments.limit:
            path = Path(scratch) / "questions.json"
            path.write_text(json.dumps({"questions": records}))
        for processes in sorted({1, cores}):
            ours = time_command(str(path), "--workers", str(processes))
            theirs = time_spacy([r["question"] for r in records], arguments.model, processes)
            print(
                f"{processes} process(es): layouts {ours[0]:.1f} s ({ours[1]:.1f} s of CPU), "
                f"nlp.pipe {theirs[0]:.1f} s ({theirs[1]:.1f} s of CPU): "
                f"{theirs[0] / ours[0]:.1f} times as fast",
                flush=True,
            )


if __name__ == "__main__":
    main()
