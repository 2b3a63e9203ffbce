"""Take one step of training, and save or restore the state that resuming needs."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vqa_prep.models.checkpoints import load_weights, read_checkpoint, within, write_checkpoint
from vqa_prep.models.devices import Team, choose_precision
from vqa_prep.models.inputs import Batch
from vqa_prep.models.settings import TrainSettings


def answer_loss(logits: Tensor, targets: Tensor, kind: str) -> Tensor:
    """Sum the loss over a batch, given soft scores [B, A].

    Under either softmax loss, a question with no answer in the vocabulary adds nothing.
    """
    if kind == "binary":
        return F.binary_cross_entropy_with_logits(logits, targets, reduction="sum")
    if kind == "top_answer":
        scores, labels = targets.max(1)
        return F.cross_entropy(logits, labels.masked_fill(scores == 0, -100), reduction="sum")
    return F.cross_entropy(logits, F.normalize(targets, p=1), reduction="sum")


def rate_at(settings: TrainSettings, epoch: int, step: int) -> float:
    """Return the learning rate at an epoch and a step, both counted from 0.

    It does not depend on `settings.epochs`, so that a finished run can be made longer.
    """
    rate = settings.rate / 2 if epoch < settings.warmup_epochs else settings.rate
    if settings.drop_epochs:
        rate *= 0.25 ** (epoch // settings.drop_epochs)
    if settings.decay_steps:
        rate *= 0.1 ** (step / settings.decay_steps)
    return rate


def make_optimizer(model: nn.Module, name: str, weight_decay: float = 0.0) -> torch.optim.Optimizer:
    parameters = [{"params": list(model.parameters()), "weight_decay": weight_decay}]
    if name == "adadelta":
        return torch.optim.Adadelta(parameters, rho=0.95, eps=1e-6)
    if name == "rmsprop":
        return torch.optim.RMSprop(parameters, alpha=0.99, eps=1e-8)
    if name == "adamax":
        return torch.optim.Adamax(parameters)
    return torch.optim.Adam(parameters, fused=True)


class Learner:
    """A model with its optimiser and its loss scaler."""

    def __init__(self, model: nn.Module, settings: TrainSettings, team: Team) -> None:
        self.model, self.settings, self.team = model.to(team.device), settings, team
        self.precision = choose_precision(settings.precision, team.device)
        self.optimizer = make_optimizer(model, settings.optimizer, settings.weight_decay)
        self.scaler = torch.amp.GradScaler(
            team.device.type, enabled=self.precision == torch.float16
        )
        self._parameters = list(model.parameters())
        self._forward = model
        if team.size > 1:
            partly = "layouts" in settings.stages  # a batch may leave out a whole type of module
            self._forward = nn.parallel.DistributedDataParallel(
                model, find_unused_parameters=partly
            )

    def step(self, batch: Batch, targets: Tensor, questions: int, epoch: int, step: int) -> Tensor:
        """Learn from this process's share of a batch of `questions`; return its summed loss."""
        settings, team = self.settings, self.team
        # Dropout is seeded from the step, so that a checkpoint needs no generator state.
        seeds = np.random.SeedSequence([settings.seed, step, team.rank])
        team.seed(int(seeds.generate_state(1)[0]))
        for group in self.optimizer.param_groups:
            group["lr"] = rate_at(settings, epoch, step)

        mixed = self.precision != torch.float32
        with torch.autocast(team.device.type, self.precision if mixed else None, enabled=mixed):
            logits = self._forward(batch)
        loss = answer_loss(logits.float(), targets, settings.loss)

        self.optimizer.zero_grad()
        # DistributedDataParallel averages the gradients over the processes, hence `team.size`.
        self.scaler.scale(loss * (team.size / questions)).backward()
        if settings.clip:
            self.scaler.unscale_(self.optimizer)
            nn.utils.clip_grad_norm_(self._parameters, settings.clip, foreach=True)
        self.scaler.step(self.optimizer)
        self.scaler.update()
        return loss.detach()

    def save(self, path: Path, notes: dict[str, Any], *, resumable: bool) -> None:
        """Write a checkpoint of the weights and, if `resumable`, the optimiser's state."""
        tensors = {f"model.{name}": value for name, value in self.model.state_dict().items()}
        if resumable:
            notes = {**notes, "scaler": self.scaler.state_dict()}
            for name, parameter in self.model.named_parameters():
                state = self.optimizer.state.get(parameter, {})
                tensors |= {f"optimizer.{name}/{key}": value for key, value in state.items()}
        write_checkpoint(path, tensors, notes)

    def restore(self, path: Path) -> dict[str, Any]:
        """Load a resumable checkpoint, and return its notes."""
        tensors, notes = read_checkpoint(path)
        load_weights(self.model, tensors, path)
        states = [within(tensors, f"optimizer.{n}/") for n, _ in self.model.named_parameters()]
        used = {number: state for number, state in enumerate(states) if state}
        self.optimizer.load_state_dict({**self.optimizer.state_dict(), "state": used})
        if scaler := notes.pop("scaler", None):
            self.scaler.load_state_dict(scaler)
        return notes
