"""Run the nodes of a layout that combine whole answers: not, and, or, and comparisons."""

import operator
from collections.abc import Sequence

import torch
from torch import Tensor

from vqa_prep.core.errors import UsageError
from vqa_prep.core.query import Layout
from vqa_prep.layouts.rules.lexicon import NUMBERS
from vqa_prep.models.programs import compares_counts

NEVER = -100.0  # a log-probability that rounds to zero, yet stays finite


class AnswerLogic:
    """Applies a logic or comparison node to answer logits [n, A], and returns logits.

    A node's two input answers are taken to be independent.
    """

    @property
    def counts(self) -> dict[int, int]:
        """The value of each answer that is a number, by its label."""
        return self._counts

    def __init__(self, answers: Sequence[str]) -> None:
        labels = {answer.lower(): label for label, answer in reversed(list(enumerate(answers)))}
        pairs = [pair for pair in (("yes", "no"), ("true", "false")) if set(pair) <= set(labels)]
        self.yes_no = [labels[answer] for answer in pairs[0]] if pairs else []
        self._counts = {
            label: int(answer) if answer.isdecimal() else NUMBERS[answer]
            for answer, label in labels.items()
            if (answer.isdecimal() and len(answer) < 19) or answer in NUMBERS  # fits an int64
        }

    def __call__(self, node: Layout, *inputs: Tensor) -> Tensor:
        first = inputs[0]
        if node.name == "not":
            swapped = first.clone()
            swapped[:, self.yes_no] = first[:, self.yes_no[::-1]]
            return swapped
        if compares_counts(node):
            return self.logits(self._chance_of_counts(node, *inputs), first)
        if node.type == "compare":
            same = (first.softmax(1) * inputs[1].softmax(1)).sum(1)
            return self.logits(same if node.name == "eq" else 1 - same, first)
        p, q = (self._chance_of_yes(logits) for logits in inputs)
        return self.logits(p * q if node.name == "and" else p + q - p * q, first)

    def only_yes_or_no(self, logits: Tensor) -> Tensor:
        """Return logits under which only yes and no are possible, with their odds unchanged."""
        if not self.yes_no:
            raise UsageError("This run's answers lack yes and no, so it cannot answer that query.")
        return self.logits(self._chance_of_yes(logits), logits)

    def _chance_of_yes(self, logits: Tensor) -> Tensor:
        return logits[:, self.yes_no].softmax(1)[:, :1].sum(1)

    def _chance_of_counts(
        self, node: Layout, first: Tensor, second: Tensor | None = None
    ) -> Tensor:
        """Sum the chances of the counts, or pairs of counts, for which the comparison holds."""
        if second is None and not self._counts:
            raise UsageError("No answer of this run is a number, so it cannot compare a count.")
        # If no answer is a number, only comparisons train `count`. Any of its outputs can then
        # stand for the numbers, so the first few do.
        counts = self._counts or {n: n for n in range(min(first.shape[1], len(NUMBERS)))}
        labels, holds = list(counts), getattr(operator, node.name)
        values = torch.tensor(list(counts.values()), device=first.device)
        p = first[:, labels].softmax(1)  # [n, C]
        if second is None:
            return (p * holds(values, int(node.children[1].name))).sum(1)
        pairs = holds(values[:, None], values).to(p.dtype)  # [C, C]
        return (p @ pairs * second[:, labels].softmax(1)).sum(1)

    def logits(self, chance: Tensor, like: Tensor) -> Tensor:
        """Return logits of the shape of `like`, which give yes this `chance` and no the rest."""
        if not self.yes_no:  # the run has no yes and no; equal logits let training go on
            return like * 0
        logits = torch.full_like(like, NEVER)
        both = torch.stack([chance, 1 - chance], 1)
        logits[:, self.yes_no] = both.clamp(min=1e-12).log()
        return logits
