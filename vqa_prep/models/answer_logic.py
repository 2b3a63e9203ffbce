"""What a layout does above its roots, to answers: not, and, or, and comparing a count."""

import operator
from collections.abc import Sequence

import torch
from torch import Tensor

from vqa_prep.core.errors import UsageError
from vqa_prep.core.query import Layout

_NUMBER_WORDS = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine")
_NUMBERS = {word: value for value, word in enumerate((*_NUMBER_WORDS, "ten"))}
_NEVER = -100.0  # a log-probability that rounds to zero, yet stays finite


class AnswerLogic:
    """Maps logits [n, A] to logits. Two yes/no questions are taken to be independent."""

    @property
    def counts(self) -> dict[int, int]:
        """The value of each answer that is a number, by its label."""
        return self._counts

    def __init__(self, answers: Sequence[str]) -> None:
        labels = {answer.lower(): label for label, answer in reversed(list(enumerate(answers)))}
        pairs = [pair for pair in (("yes", "no"), ("true", "false")) if set(pair) <= set(labels)]
        self.yes_no = [labels[answer] for answer in pairs[0]] if pairs else []
        self._counts = {
            label: int(answer) if answer.isdecimal() else _NUMBERS[answer]
            for answer, label in labels.items()
            if answer.isdecimal() or answer in _NUMBERS
        }

    def __call__(self, node: Layout, *inputs: Tensor) -> Tensor:
        first = inputs[0]
        if node.name == "not":
            swapped = first.clone()
            swapped[:, self.yes_no] = first[:, self.yes_no[::-1]]
            return swapped
        if node.type == "compare":
            return self._logits(self._chance_of_count(node, first), first)
        p, q = (self._chance_of_yes(logits) for logits in inputs)
        return self._logits(p * q if node.name == "and" else p + q - p * q, first)

    def only_yes_or_no(self, logits: Tensor) -> Tensor:
        return self._logits(self._chance_of_yes(logits), logits)

    def _chance_of_yes(self, logits: Tensor) -> Tensor:
        return logits[:, self._required_yes_no()].softmax(1)[:, 0]

    def _chance_of_count(self, node: Layout, logits: Tensor) -> Tensor:
        if not self._counts:
            raise UsageError("No answer of this run is a number, so it cannot compare a count.")
        counts = torch.tensor(list(self._counts.values()), device=logits.device)
        holds = getattr(operator, node.name)(counts, int(node.children[1].name))
        return (logits[:, list(self._counts)].softmax(1) * holds).sum(1)

    def _logits(self, chance: Tensor, like: Tensor) -> Tensor:
        logits = torch.full_like(like, _NEVER)
        both = torch.stack([chance, 1 - chance], 1)
        logits[:, self._required_yes_no()] = both.clamp(min=1e-12).log()
        return logits

    def _required_yes_no(self) -> list[int]:
        if not self.yes_no:
            raise UsageError("This run's answers lack yes and no, so it cannot answer that query.")
        return self.yes_no
