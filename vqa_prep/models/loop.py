"""The training loop that every model uses."""

import json
import math
import time
from contextlib import nullcontext
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch

from vqa_prep.core.errors import VqaPrepError
from vqa_prep.core.files import atomic_path
from vqa_prep.core.logs import log
from vqa_prep.core.progress import progress
from vqa_prep.models.data import answered_rows, cut, epoch_order, load_batches
from vqa_prep.models.learner import Learner, rate_at
from vqa_prep.models.predicting import validate
from vqa_prep.models.run import BEST, LAST, METRICS, Run
from vqa_prep.store.reader import Examples


@dataclass
class Position:
    """How far a run has come; kept in the last checkpoint."""

    step: int = 0
    loss: float = 0.0  # summed over the epoch so far
    seconds: float = 0.0  # spent on the epoch so far
    epochs: list[dict[str, Any]] = field(default_factory=list)  # the lines of the metrics file

    @property
    def best(self) -> dict[str, Any]:
        """The best epoch's metrics, by val accuracy. In a tie, or without val, the latest wins."""
        return max(self.epochs, key=lambda line: (line["val_accuracy"] or 0, line["epoch"]))

    def stalled(self, patience: int) -> bool:
        """Tell whether `patience` epochs have passed since the validation score last rose."""
        scores = [line["val_accuracy"] for line in self.epochs]
        if not patience or not scores or scores[0] is None:
            return False
        return len(scores) - 1 - scores.index(max(scores)) >= patience


@dataclass
class Loop:
    """Trains a run epoch by epoch, and writes its checkpoints and metrics."""

    folder: Path
    run: Run
    learner: Learner
    splits: list[Examples]
    val: Examples | None
    position: Position

    @property
    def questions(self) -> int:
        """How many training questions have an answer."""
        return sum(len(answered_rows(split)) for split in self.splits)

    def finish(self) -> None:
        """Train until the last epoch, or until the validation score stalls."""
        settings, position = self.run.settings, self.position
        self._write_metrics()  # a job may have died between the checkpoint and this file
        while len(position.epochs) < settings.epochs and not position.stalled(settings.patience):
            self._train_epoch(len(position.epochs))
            self._close_epoch()

    def _train_epoch(self, epoch: int) -> None:
        settings, team, position = self.run.settings, self.learner.team, self.position
        order = epoch_order(self.splits, settings.seed, epoch)
        batches = cut(order, settings.batch_size)
        done = position.step - epoch * len(batches)
        # Every process takes every step: a last batch too short to share repeats its rows.
        batches = [np.resize(rows, max(len(rows), team.size)) for rows in batches[done:]]
        shares = (rows[team.rank :: team.size] for rows in batches)
        loaded = load_batches(self.splits, shares, self.run.shape, team.device, settings.workers)

        self.learner.model.train()
        loss, since = torch.zeros((), dtype=torch.float64, device=team.device), time.monotonic()
        bar = progress(f"epoch {epoch + 1}", len(order), "questions", done * settings.batch_size)
        with bar if team.leads else nullcontext() as advance:
            for rows, (batch, targets) in zip(batches, loaded, strict=True):
                assert targets is not None
                loss += self.learner.step(batch, targets, len(rows), epoch, position.step)
                position.step += 1
                if advance:
                    advance(len(rows))
                if rows is batches[-1] or position.step % settings.checkpoint_steps == 0:
                    self._add_to_epoch(loss.item(), time.monotonic() - since)
                    if rows is not batches[-1]:
                        self._save_last()
                    loss, since = loss.zero_(), time.monotonic()

    def _add_to_epoch(self, loss: float, seconds: float) -> None:
        """Add to the loss and time of the epoch so far. Raise if the loss is not finite."""
        self.position.loss += self.learner.team.total(loss)
        self.position.seconds += seconds
        if not math.isfinite(self.position.loss):
            raise VqaPrepError(
                f"The loss is not finite by step {self.position.step:,}. Earlier checkpoints are "
                "kept. Start a new run with a lower --set rate, or with --set precision=float32."
            )

    def _close_epoch(self) -> None:
        """Validate, record the epoch's metrics, and write the checkpoints."""
        learner, position, team = self.learner, self.position, self.learner.team
        team.share_buffers(learner.model)
        line: dict[str, Any] = {
            "epoch": len(position.epochs) + 1,
            "step": position.step,
            "loss": position.loss / self.questions,
            "val_accuracy": validate(learner.model, self.run, self.val, team) if self.val else None,
            "rate": rate_at(self.run.settings, len(position.epochs), position.step - 1),
            "seconds": round(position.seconds, 2),
            "device": team.device.type,
            "precision": str(learner.precision).removeprefix("torch."),
            "processes": team.size,
        }
        position.epochs.append(line)
        position.loss = position.seconds = 0.0
        if team.leads:
            score = f", {self.val.split} accuracy {line['val_accuracy']:.2f}" if self.val else ""
            log.info(f"epoch {line['epoch']}: loss {line['loss']:.4f}{score}")
            # BEST is written before LAST, so that a crash between them redoes both.
            if position.best is line:
                learner.save(self.folder / BEST, {"metrics": line}, resumable=False)
        self._save_last()
        self._write_metrics()

    def _save_last(self) -> None:
        if self.learner.team.leads:
            self.learner.save(self.folder / LAST, asdict(self.position), resumable=True)

    def _write_metrics(self) -> None:
        if self.learner.team.leads:
            with atomic_path(self.folder / METRICS) as temporary:
                temporary.write_text("".join(f"{json.dumps(e)}\n" for e in self.position.epochs))
