"""The settings of the layouts stage."""

from dataclasses import dataclass, field
from typing import Literal

from vqa_prep.core.errors import UsageError
from vqa_prep.core.settings import PATH


@dataclass(frozen=True)
class LayoutSettings:
    """The `[layouts]` section: which parser reads the questions, and what their queries keep."""

    parser: str = "builtin"  # builtin, spacy:MODEL, stanza, shapes or conllu
    detail: Literal["paper", "full"] = "paper"
    roots: Literal["typed", "classify"] = "typed"  # typed: measure[is] and measure[count]
    parses: str | None = field(default=None, metadata=PATH)  # the file of parser "conllu"
    stanza_dir: str | None = field(default=None, metadata=PATH)  # default: Stanza's own folder

    def __post_init__(self) -> None:
        kind, _, model = self.parser.partition(":")
        if self.parser not in ("builtin", "stanza", "shapes", "conllu") and not (
            kind == "spacy" and model
        ):
            raise UsageError(
                f"layouts.parser is {self.parser!r}, but must be builtin, spacy:MODEL "
                "(such as spacy:en_core_web_md), stanza, shapes or conllu."
            )
        if (self.parser == "conllu") != (self.parses is not None):
            raise UsageError("layouts.parser=conllu and layouts.parses=FILE go together: set both.")
        if self.stanza_dir is not None and self.parser != "stanza":
            raise UsageError("layouts.stanza_dir is only read by layouts.parser=stanza.")
