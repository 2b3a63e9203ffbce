"""The input formats, each with the way its answers are normalised, counted and scored."""

from dataclasses import dataclass
from typing import Any, Literal


@dataclass(frozen=True)
class Format:
    """An input format's reader, and its default rules for answers."""

    reader: str  # the module of datasets/readers; a "table" is read like an "own" one
    metric: str  # a key of answers.metrics.TITLES
    normalize: Literal["vqa", "plain"]
    min_count: int  # for the vocabulary, unless the settings choose another rule
    grammar: str | None = None  # the layouts.parser that its questions need

    def defaults(self, stage: str) -> dict[str, Any]:
        """Return a stage's settings for this format, where the user gives none."""
        if stage == "answers":
            return {"normalize": self.normalize, "min_count": self.min_count}
        return {"parser": self.grammar} if stage == "layouts" and self.grammar else {}


_VQA = Format("vqa", "vqa", "vqa", 9)
_OWN = Format("own", "consensus", "plain", 1)

FORMATS = {
    "vqa": _VQA,
    "vqa1": _VQA,
    "vqa2": _VQA,
    "okvqa": _VQA,
    # Another dataset in VQA's layout. Few of its main answers would be seen nine times.
    "converted": Format("vqa", "vqa", "vqa", 1),
    "cocoqa": Format("cocoqa", "exact", "vqa", 1),
    "shapes": Format("shapes", "exact", "plain", 1, grammar="shapes"),
    "gqa": Format("gqa", "exact", "plain", 1),
    # These three have no main answer, so votes are counted; a good score takes three.
    "vizwiz": Format("vizwiz", "vqa", "vqa", 3),
    "aokvqa": Format("aokvqa", "aokvqa", "plain", 3),
    "textvqa": Format("textvqa", "textvqa", "vqa", 3),
    "clevr": Format("clevr", "exact", "plain", 1),
    "genome": Format("genome", "exact", "vqa", 1),
    "easyvqa": Format("easyvqa", "exact", "plain", 1),
    "docvqa": Format("table", "anls", "plain", 1),
    "infographicvqa": Format("table", "anls", "plain", 1),
    "chartqa": Format("table", "relaxed", "plain", 1),
    "lxmert": Format("table", "given", "plain", 1),
    "csv": _OWN,
    "tsv": _OWN,
    "json": _OWN,
    "jsonl": _OWN,
    "parquet": _OWN,
    "arrow": _OWN,
    "excel": _OWN,
    "text": Format("text", "exact", "plain", 1),
    "conllu": Format("conllu", "exact", "plain", 1),
}
