"""Run one query's modules on many pictures at once."""

import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from vqa_prep.core.query import Layout
from vqa_prep.grounding.fit import Fit
from vqa_prep.models import calibrated
from vqa_prep.models.layers import Regions
from vqa_prep.models.nmn_modules import FIXED_LOGIC
from vqa_prep.models.programs import program_of


class Match(NamedTuple):
    """A box that answers a part of the query."""

    label: str
    region: int
    probability: float


class Scorer:
    """Computes the probability that a yes/no layout holds, for each picture of a block."""

    def __init__(
        self,
        layout: Layout,
        vectors_of: Callable[[list[str]], Sequence[np.ndarray]],
        fit: Fit | None,
        stage: dict[str, Any],
    ) -> None:
        """Set up the modules for the regions `stage` of a manifest, and get the words' vectors."""
        self.steps = program_of(str(layout))
        widths = (stage["identity"].get(f"{model}_width", 0) for model in ("siglip", "owlvit"))
        self.attend = calibrated.Attend(fit, *widths)
        answers = ["yes", "no", *map(str, range(stage["max_regions"]))]
        self.measure = calibrated.Measure(fit, answers)
        leaves = [(s.node.name, s.is_colour) for s in self.steps if s.node.type == "attend"]
        vectors = vectors_of([word for word, _ in leaves])
        self.words = {
            leaf: self.attend.prepare(torch.tensor(vector)[None], is_colour=leaf[1])
            for leaf, vector in zip(leaves, vectors, strict=True)
        }

    def __call__(self, regions: Regions, days: np.ndarray) -> np.ndarray:
        """Return the probabilities of yes. `days` are the pictures' dates, or NaT."""
        return self._run(regions, days)[-1].softmax(1)[:, 0].numpy()

    def matches(self, regions: Regions, days: np.ndarray) -> list[Match]:
        """Return the boxes that each `is` and `count` finds in one picture, likely or not."""
        outputs, found = self._run(regions, days), []
        for step in (step for step in self.steps if step.node.type == "measure"):
            (source,) = step.inputs
            chances, places = self.measure.objects(outputs[source], regions.boxes)
            for region, chance in zip(places[0].tolist(), chances[0].tolist(), strict=True):
                found.append(Match(_label(self.steps[source].node), region, chance))
                found += self._anchors(source, region, chance, outputs, regions.boxes)
        return found

    def _anchors(
        self, position: int, region: int, chance: float, outputs: list[Tensor], boxes: Tensor
    ) -> list[Match]:
        """Return the boxes to which a step relates a region: the sofa of a cat on a sofa."""
        step, found = self.steps[position], []
        if step.node.type == "re-attend":
            if step.node.name not in calibrated.RELATIONS:
                return []
            anchors = calibrated.relate(step.node.name, outputs[step.inputs[0]], boxes)[1]
            region = int(anchors[0, region])
            found = [Match(_label(step.node.children[0]), region, chance)]
        for source in step.inputs:
            found += self._anchors(source, region, chance, outputs, boxes)
        return found

    @torch.inference_mode()
    def _run(self, regions: Regions, days: np.ndarray) -> list[Tensor]:
        """Return each step's output: an attention [n, N], or logits over the answers."""
        V, boxes, mask = regions
        outputs: list[Tensor] = []
        for step in self.steps:
            node, inputs = step.node, [outputs[position] for position in step.inputs]
            if node.type == "attend":
                words = self.words[node.name, step.is_colour]
                output = self.attend(words, F.linear(V, words.probes.to(V.dtype))[..., 0], V, mask)
            elif node.instance in FIXED_LOGIC:
                output = FIXED_LOGIC[node.instance](*inputs) * mask
            elif node.type == "re-attend":
                output = calibrated.relate(node.name, inputs[0], boxes)[0] * mask
            elif node.type == "measure":
                output = self.measure(node.name, inputs[0], boxes)
            elif node.type == "date":
                holds = getattr(operator, node.name)(days, np.datetime64(node.children[0].name))
                output = self.measure.yes_or_no(torch.from_numpy(holds & ~np.isnat(days)).float())
            else:
                output = self.measure.logic(node, *inputs)
            outputs.append(output)
        return outputs


def _label(node: Layout) -> str:
    """Return an attention in words, such as "red car" or "cat on sofa"."""
    parts = [*map(_label, node.children)]
    if node.type == "combine":
        return (" " if node.name == "and" else f" {node.name} ").join(parts)
    return " ".join([node.name.replace("-", " "), *parts])
