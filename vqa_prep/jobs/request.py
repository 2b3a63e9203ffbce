"""What a command asks for."""

from dataclasses import dataclass, field
from typing import Any

from vqa_prep.answers.settings import AnswerSettings
from vqa_prep.layouts.settings import LayoutSettings
from vqa_prep.regions.settings import RegionSettings
from vqa_prep.text.settings import TokenSettings

STAGE_SETTINGS: dict[str, type] = {
    "regions": RegionSettings,
    "tokens": TokenSettings,
    "layouts": LayoutSettings,
    "answers": AnswerSettings,
}


@dataclass(frozen=True)
class Source:
    """The files of one split, or of several if a column or a fraction divides them."""

    questions: str | None = None
    annotations: str | None = None
    images: str | None = None
    input: dict[str, Any] = field(default_factory=dict)  # InputSettings values
    shard_size: int | None = None
    hashes: dict[str, str] = field(default_factory=dict)  # by role, once the files are read


@dataclass(frozen=True)
class Request:
    """Locations are absolute. Each stage has only the settings that the user gave."""

    sources: dict[str, Source]
    stages: dict[str, dict[str, Any]]
    gallery: str | None = None  # images to extract whole, without questions
    one_stage: bool = False  # adds to a split of the folder, where `prepare` replaces it
    known_splits: tuple[str, ...] = ()  # all of a config's, chosen or not
    shard_size: int | None = None
    overwrite: bool = False
    allow_missing: bool = False
