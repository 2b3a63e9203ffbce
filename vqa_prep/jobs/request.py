"""What a command asks for, and the same once the folder's stored settings have been added."""

from dataclasses import dataclass, field, replace
from posixpath import dirname
from typing import Any

from vqa_prep.core import files, globs
from vqa_prep.core.errors import UsageError
from vqa_prep.core.settings import build
from vqa_prep.datasets.declared import Declared
from vqa_prep.datasets.own.embedded import images_of
from vqa_prep.datasets.settings import InputSettings
from vqa_prep.engine.splits import SplitSource
from vqa_prep.engine.stage import Stage, StageRecord, Values
from vqa_prep.jobs.job import TABLES, Job
from vqa_prep.jobs.stages import stage_type
from vqa_prep.regions.settings import reject_unused


@dataclass(frozen=True)
class Request:
    """What one command asks for. Its locations are absolute."""

    sources: dict[str, SplitSource]
    given: dict[str, Values]  # for each stage to run, the settings that the user gave
    gallery: str | None = None  # images to extract whole, without questions
    one_stage: bool = False  # a stage's own command, and not `prepare`
    known_splits: tuple[str, ...] = ()  # all of a config's, chosen or not
    shard_size: int | None = None
    overwrite: bool = False
    allow_missing: bool = False
    suggested: dict[str, Values] = field(default_factory=dict)  # by a shipped config
    notes: tuple[str, ...] = field(default=(), repr=False)  # on the input, for the summary

    @property
    def starts_afresh(self) -> bool:
        """Whether the folder is to hold only what this names, as after `prepare --overwrite`."""
        return self.overwrite and not self.one_stage

    def image_locations(self) -> set[str]:
        return set(filter(None, [self.gallery, *(each.images for each in self.sources.values())]))


@dataclass(frozen=True, kw_only=True)
class FullRequest(Request):
    """A request with its stages built, from the user's settings and the folder's."""

    stages: dict[str, Stage[Any]]  # with the folder's settings where the user gave none
    unchanged: frozenset[str]  # the folder's stages that the user gave no setting for


def complete(request: Request, earlier: Job) -> FullRequest:
    """Add what the folder holds to a request, and check each stage's settings."""
    earlier = Job() if request.starts_afresh else earlier
    stages, sources = {}, request.sources
    for name, given in request.given.items():
        stored = dict(earlier.stages[name].settings) if name in earlier.stages else {}
        stored.pop("device", None)  # it belongs to the machine
        if any(str(stored.get(key, value)) != str(value) for key, value in given.items()):
            stored.pop("from", None)  # other settings mean other regions than the borrowed ones
        kind = stage_type(name)
        stages[name] = kind(
            StageRecord(kind.overlay(request.suggested.get(name, {}) | stored, given))
        )
    settings = {name: stage.settings for name, stage in stages.items()}
    if "regions" in stages:
        reject_unused(settings["regions"].detector, request.given["regions"])
        sources = {name: _with_stored_images(each, earlier) for name, each in sources.items()}
        is_imported = "imported" in earlier.stages.get("regions", StageRecord({})).identity
        if not settings["regions"].from_ and not is_imported:
            sources = {name: _with_own_images(each) for name, each in sources.items()}
            _require_images(replace(request, sources=sources))
    unchanged = frozenset(name for name in earlier.stages if not request.given.get(name))
    return FullRequest(
        **vars(replace(request, sources=sources)), stages=stages, unchanged=unchanged
    )


def _with_stored_images(source: SplitSource, earlier: Job) -> SplitSource:
    """Give a source without images those that the folder used for the same questions."""
    for old in earlier.sources.values():
        is_same = source.questions and old.questions == source.questions
        if is_same and not source.images and old.images and files.exists(old.images):
            return replace(source, images=old.images)
    return source


def _with_own_images(source: SplitSource) -> SplitSource:
    """Give a source without images those in its own table, if there are any."""
    if source.images or not source.questions:
        return source
    settings = build(InputSettings, source.input, "input")
    declared, folder = Declared(**source.declared), dirname(globs.expand(source.questions)[0])
    # A table that was given from Python is the caller's own, so its paths may lead anywhere.
    home = declared.root or ("/" if folder.endswith(f"/{TABLES}") else folder)
    return replace(source, images=images_of(source.questions, settings, declared, home))


def _require_images(request: Request) -> None:
    given = [key for key in request.given["regions"] if key != "device"]
    if given and not request.image_locations():
        raise UsageError(
            f"regions.{given[0]} is set, but there are no images to read. Give their folder or zip "
            "with --images, or a Parquet file that has them inside. For the text alone, leave the "
            "setting out."
        )
