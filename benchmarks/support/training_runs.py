"""What the model benchmarks share: prepare a folder, and train and score runs one by one.

Both steps resume, so a benchmark that was stopped goes on where it was.
"""

import argparse
import fnmatch
import json
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

import vqa_prep
from vqa_prep.models.predicting import predict, score_answers
from vqa_prep.models.training import train


def argument_parser(description):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("work", type=Path, help="a folder for the data and the runs")
    parser.add_argument("--runs", nargs="+", default=["*"], help="patterns of the runs to do")
    return parser


def is_chosen(name, arguments):
    return any(fnmatch.fnmatch(name, pattern) for pattern in arguments.runs)


def prepare(config, folder, *options, command="prepare"):
    if not (folder / "manifest.json").exists():
        line = [sys.executable, "-m", "vqa_prep", command, config, "-o", folder, *options]
        subprocess.run(line, check=True, stdout=sys.stderr)


def train_and_score(model, folder, run, split, changes, **options):
    """Return each question's score in percent, and a line on how the training went."""
    note = run / "cpu_seconds.json"
    started = time.process_time()
    trained = train(model, folder, run, changes, **options)
    if not note.exists():
        note.write_text(json.dumps(time.process_time() - started))
    answers = [record["answer"] for record in predict(run, folder, split)]
    examples = vqa_prep.load(folder, split, regions=False)
    scores = 100 * np.array(score_answers(answers, examples, np.arange(len(answers))))
    return scores, (
        f"val {trained.best['val_accuracy']:.1f} at epoch {trained.best['epoch']} of "
        f"{len(trained.epochs)}, {json.loads(note.read_text()):.0f} CPU s"
    )
