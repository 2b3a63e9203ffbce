"""Settings of the answers stage: the `[answers]` section."""

from dataclasses import dataclass, field, replace
from typing import Literal

from vqa_prep.answers.metrics import default_rule
from vqa_prep.core.errors import UsageError
from vqa_prep.core.settings import PATH

Metric = Literal[
    "vqa", "textvqa", "aokvqa", "exact", "consensus", "any", "anls", "relaxed", "vqamed", "choice",
    "given",
]  # fmt: skip


@dataclass(frozen=True)
class AnswerSettings:
    min_count: int | None = None  # keep answers counted at least this often,
    top: int | None = None  # or this many of the commonest,
    vocab: str | None = field(default=None, metadata=PATH)  # or exactly those of a file
    normalize: Literal["vqa", "plain"] | None = None  # None: the input format's rule
    # The metric decides the targets, and `choice` also the vocabulary. None: the input format's.
    metric: Metric | None = None
    splits: tuple[str, ...] = ()  # those that build the vocabulary; by default, training splits

    def __post_init__(self) -> None:
        rules = [key for key in ("min_count", "top", "vocab") if getattr(self, key) is not None]
        if len(rules) > 1:
            given = " and ".join(f"answers.{key}" for key in rules)
            raise UsageError(f"{given} each choose the vocabulary. Give only one.")
        for key in ("min_count", "top"):
            if (value := getattr(self, key)) is not None and value < 1:
                raise UsageError(f"answers.{key} is {value}, but must be at least 1.")
        if self.vocab == "":
            raise UsageError("answers.vocab is empty, but must name a file.")

    @property
    def rule(self) -> str:
        """The name of the normaliser to use."""
        return self.normalize or "vqa"

    def resolved(self, normalize: Literal["vqa", "plain"], min_count: int) -> "AnswerSettings":
        """Return the settings with an input format's defaults where the user gave none."""
        chosen = self.min_count or self.top or self.vocab
        min_count = 1 if self.metric == "choice" else min_count  # each question counts only once
        return replace(
            self,
            normalize=self.normalize or default_rule(self.metric, normalize),
            min_count=self.min_count if chosen else min_count,
        )
