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
    given_name: str | None = None  # its split as the user spelt it, if they named it
    default_split: str | None = None  # of rows that name none; None: its key in the job

    @property
    def location(self) -> str:
        return self.questions or self.annotations or ""

    def files(self) -> list[tuple[str, str | None]]:
        """Return the location and the hash of its questions and its annotations."""
        roles = {"questions": self.questions, "annotations": self.annotations}
        return [(place, self.hashes.get(role)) for role, place in roles.items() if place]


@dataclass(frozen=True)
class Request:
    """Locations are absolute. Until `with_folder_settings`, a stage has only the given settings."""

    sources: dict[str, Source]
    stages: dict[str, dict[str, Any]]
    gallery: str | None = None  # images to extract whole, without questions
    one_stage: bool = False  # a stage's own command, and not `prepare`
    known_splits: tuple[str, ...] = ()  # all of a config's, chosen or not
    shard_size: int | None = None
    overwrite: bool = False
    allow_missing: bool = False
    suggested: dict[str, dict[str, Any]] = field(default_factory=dict)  # by a shipped config
    not_given: frozenset[str] = frozenset()  # the folder's stages that it gives no setting for

    @property
    def starts_afresh(self) -> bool:
        """`prepare --overwrite` makes the folder hold what it names, and no more."""
        return self.overwrite and not self.one_stage
