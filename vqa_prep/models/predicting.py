"""Answer the questions of a split: to validate while training, and for a submission."""

import json
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from torch import nn

from vqa_prep.answers.metrics import accuracy
from vqa_prep.core.errors import UsageError
from vqa_prep.core.files import Location, atomic_path
from vqa_prep.core.progress import progress
from vqa_prep.models.data import answered_rows, cut, load_batches, open_split
from vqa_prep.models.devices import Team, choose_device
from vqa_prep.models.run import Run, check_folder, load_model, read_run
from vqa_prep.store.reader import Examples


@torch.no_grad()
def answer_rows(
    model: nn.Module,
    run: Run,
    examples: Examples,
    rows: np.ndarray,
    device: torch.device,
    advance: Callable[[int], None] | None = None,
) -> list[str]:
    model.eval()
    batches = cut(rows, run.settings.batch_size)
    answers = []
    for batch, _ in load_batches([examples], batches, run.shape, device, run.settings.workers):
        answers += [run.shape.answers[label] for label in model(batch).argmax(1).tolist()]
        if advance:
            advance(len(batch.tokens))
    return answers


def score_answers(answers: list[str], examples: Examples, rows: np.ndarray) -> list[float]:
    """Score the answers to these rows, in 0..1, by the split's official metric."""
    metric = examples.manifest.splits[examples.split]["metric"]
    rule = examples.manifest.stages["answers"]["settings"]["normalize"]
    truths = examples.column("answers").take(rows).to_pylist()
    return [accuracy(a, truth, metric, rule) for a, truth in zip(answers, truths, strict=True)]


def validate(model: nn.Module, run: Run, examples: Examples, team: Team) -> float:
    """Return the accuracy in percent. Each process answers a share of the questions."""
    answered = answered_rows(examples)
    rows = np.array_split(answered, team.size)[team.rank]
    scores = score_answers(answer_rows(model, run, examples, rows, team.device), examples, rows)
    return 100 * team.total(sum(scores)) / len(answered)


def predict(
    run_folder: Path, folder: Location, split: str, checkpoint: str = "best", device: str = "auto"
) -> list[dict[str, int | str]]:
    """Return the records of the official submission file, in the split's order."""
    run, where = read_run(run_folder), choose_device(device)
    examples = open_split(folder, split, run.settings)
    check_folder(run, examples)
    model = load_model(run_folder, run, checkpoint).to(where)
    with progress("predict", len(examples), "questions") as advance:
        answers = answer_rows(model, run, examples, np.arange(len(examples)), where, advance)
    ids = examples.column("question_id").to_pylist()
    return [{"question_id": id_, "answer": a} for id_, a in zip(ids, answers, strict=True)]


def write_predictions(
    run_folder: Path, folder: Location, split: str, output: Path, checkpoint: str, device: str
) -> str:
    """Write the submission file, and return a summary."""
    if output.is_dir():
        raise UsageError(f"-o {output} is a folder. Name the JSON file to write.")
    if output.exists() and output.stat().st_size and not _holds_predictions(output):
        raise UsageError(f"-o {output} exists and does not hold predictions. Name another file.")
    records = predict(run_folder, folder, split, checkpoint, device)
    with atomic_path(output) as temporary:
        temporary.write_text(json.dumps(records), encoding="utf-8")
    return f"Wrote {len(records):,} answers to {output}"


def _holds_predictions(path: Path) -> bool:
    try:
        return set(json.loads(path.read_bytes())[0]) == {"question_id", "answer"}
    except (ValueError, LookupError, TypeError, RecursionError):
        return False
