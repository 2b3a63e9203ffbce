"""Answer the questions of a split: to validate while training, and for a submission."""

import json
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from torch import nn

from vqa_prep.answers.scoring import accuracies
from vqa_prep.core.devices import choose_device
from vqa_prep.core.errors import UsageError
from vqa_prep.core.files import Location, atomic_path, refuse_foreign
from vqa_prep.core.progress import progress
from vqa_prep.core.split_names import clean_name, usual_name
from vqa_prep.models.data import answered_rows, cut, load_batches, open_split
from vqa_prep.models.devices import Team
from vqa_prep.models.run import Run, check_folder, load_model, read_run
from vqa_prep.store.reader import Examples

# A submission file has no field for a signature, so one that `predict` wrote is recognised by its
# first bytes.
_OUR_START = b'[\n {"question_id": '


@torch.no_grad()
def answer_rows(
    model: nn.Module,
    run: Run,
    examples: Examples,
    rows: np.ndarray,
    device: torch.device,
    advance: Callable[[int], None] | None = None,
) -> list[str]:
    """Return the model's likeliest answer to each of these rows."""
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
    split = examples.manifest.splits[examples.split]
    # Stored by an earlier release: one rule for all splits.
    rule = split.get("normalize", examples.manifest.stages["answers"]["settings"]["normalize"])
    return accuracies(answers, examples.column("answers").take(rows), split["metric"], rule)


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
    run_folder: Path,
    folder: Location,
    split: str,
    output: Path,
    checkpoint: str = "best",
    device: str = "auto",
    overwrite: bool = False,
) -> str:
    """Write the submission file, a record a line, and return a summary."""
    if output.is_dir():
        raise UsageError(f"-o {output} is a folder. Name the JSON file to write.")
    if not overwrite:
        refuse_foreign(output, _OUR_START, "predict did not write it")
    records = predict(run_folder, folder, split, checkpoint, device)
    lines = ",\n ".join(map(json.dumps, records))
    with atomic_path(output) as temporary:
        temporary.write_bytes(f"[\n {lines}\n]\n".encode())
    summary = f"Wrote {len(records):,} answers to {output}"
    if usual_name(clean_name(split) or split) == "test_dev":
        summary += "\nVQA's server wants every test question, also for test-dev: use --split test."
    return summary
