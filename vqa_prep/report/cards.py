"""Gather what the report shows of one example: its picture, tokens, layout and answers."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

from vqa_prep.report import limits
from vqa_prep.report.pictures import Picture
from vqa_prep.report.trees import Tree, draw_tree
from vqa_prep.text.tokens import UNKNOWN_ID

_TOKENS, _ANSWERS = 48, 10


@dataclass(frozen=True)
class Card:
    """What the page shows of one example."""

    row: dict[str, Any]
    picture: Picture | None
    tokens: list[tuple[str, str]]  # each with its state: "", "unknown", "no-vector" or "cut"
    tree: Tree | None
    targets: list[tuple[str, float]]  # the best first
    given: list[tuple[str, int]]  # raw answers and their votes

    @property
    def flags(self) -> list[str]:
        """The problems of this example, by which the page's filter can select it."""
        flags = {state for _, state in self.tokens if state}
        return sorted(flags | ({"no-target"} if self.row.get("labels") == [] else set()))


def make_card(row: dict[str, Any], vocabulary: list[str], without_vector: set[str]) -> Card:
    """Return an example's card. `without_vector` holds the words that GloVe lacks."""
    ids = row.get("token_ids") or []

    def state(position: int, token: str) -> str:
        if position >= len(ids):
            return "cut"
        if ids[position] == UNKNOWN_ID:
            return "unknown"
        return "no-vector" if token in without_vector else ""

    tokens = (row.get("tokens") or [])[:_TOKENS]
    scored = zip(row.get("labels") or (), row.get("scores") or (), strict=True)
    targets = sorted(((vocabulary[label], score) for label, score in scored), key=lambda t: -t[1])
    return Card(
        row,
        row["picture"],
        [(limits.clip(token, 30), state(i, token)) for i, token in enumerate(tokens)],
        draw_tree(row.get("layout")),
        targets[:_ANSWERS],
        Counter(row.get("answers") or ()).most_common(_ANSWERS),
    )
