"""What a command asks for, and the same once the folder's stored settings have been added."""

import shlex
from dataclasses import dataclass, field, replace
from posixpath import dirname
from typing import Any

from vqa_prep.core import files, globs
from vqa_prep.core.errors import UsageError
from vqa_prep.core.settings import build
from vqa_prep.core.streams import input_exists
from vqa_prep.datasets.declared import Declared
from vqa_prep.datasets.own.embedded import images_of
from vqa_prep.datasets.settings import InputSettings
from vqa_prep.engine.splits import SplitSource
from vqa_prep.engine.stage import Stage, StageRecord, Values
from vqa_prep.jobs.job import TABLES, Job, job_of
from vqa_prep.jobs.stages import stage_type
from vqa_prep.regions.planning.borrow import is_borrowed
from vqa_prep.regions.settings import reject_unused
from vqa_prep.store.folder import Folder
from vqa_prep.store.manifest import read_manifest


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
    keep_rest: bool = False  # `overwrite` replaces only what conflicts with this request
    template: str | None = None  # the prepared folder whose questions and settings are copied
    is_in_place: bool = False  # the template is the output folder itself
    exclude: tuple[str, ...] = ()  # as typed
    allow_missing: bool = False
    suggested: dict[str, Values] = field(default_factory=dict)  # by a shipped config
    notes: tuple[str, ...] = field(default=(), repr=False)  # on the input, for the summary

    @property
    def resets(self) -> bool:
        """Whether val is drawn anew and the vocabularies are numbered anew."""
        return self.overwrite and not self.keep_rest

    @property
    def starts_afresh(self) -> bool:
        """Whether the folder is to hold only what this names, as after `prepare --overwrite`."""
        return self.resets and not self.one_stage

    def image_locations(self) -> set[str]:
        """Return the places of its images. A folder that is its own source may have lost some."""
        places = filter(None, [self.gallery, *(each.images for each in self.sources.values())])
        return {place for place in places if not self.is_in_place or input_exists(place)}


@dataclass(frozen=True, kw_only=True)
class FullRequest(Request):
    """A request with its stages built, from the user's settings and the folder's."""

    stages: dict[str, Stage[Any]]  # with the folder's settings where the user gave none
    unchanged: frozenset[str]  # the folder's stages that the user gave no setting for


def starting_point(request: Request, earlier: Job) -> Job:
    """Return what a request builds on: what stays of the folder's job, and of a template's."""
    kept = Job() if request.starts_afresh else earlier
    if not request.template:
        return kept
    template = job_of(read_manifest(Folder(request.template)))
    for origin, source in kept.sources.items():
        theirs = template.sources.get(origin, SplitSource())
        if (source.hashes, source.input) != (theirs.hashes, theirs.input):
            raise UsageError(
                f"The output folder holds questions of {source.location} that are not those of "
                f"{request.template}. Give -o a new folder."
            )
    stages = {name: each for name, each in template.stages.items() if name in request.given}
    if "regions" in stages and is_borrowed(stages["regions"]):
        # Other settings are laid over these. Without any, the template's files are borrowed.
        settings = {} if "imported" in stages["regions"].identity else stages["regions"].settings
        is_given = request.given["regions"].keys() - {"device"}
        stages["regions"] = StageRecord(settings | {"from": None if is_given else request.template})
    excluded = list(dict.fromkeys(template.excluded + kept.excluded))
    return Job(template.sources, kept.galleries, stages | kept.stages, excluded)


def complete(request: Request, earlier: Job) -> FullRequest:
    """Add what the folder holds to a request, and check each stage's settings."""
    earlier = starting_point(request, earlier)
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
    if "regions" in stages or any(request.exclude):
        stages = {"images": stage_type("images")(StageRecord({}))} | stages
    if "images" in stages:
        sources = {name: _with_stored_images(each, earlier) for name, each in sources.items()}
        is_imported = "imported" in earlier.stages.get("regions", StageRecord({})).identity
        if "regions" not in stages or not (settings["regions"].from_ or is_imported):
            sources = {name: _with_own_images(each) for name, each in sources.items()}
            _require_images(replace(request, sources=sources))
            if request.template and not request.is_in_place:
                _require_templates_images(request.template, sources, request.gallery)
    unchanged = frozenset(name for name in earlier.stages if not request.given.get(name))
    return FullRequest(
        **vars(replace(request, sources=sources)), stages=stages, unchanged=unchanged
    )


def _with_stored_images(source: SplitSource, earlier: Job) -> SplitSource:
    """If `source` names no images, use those that an earlier job had for the same questions."""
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
    # The readers need msgspec, which a machine that only extracts may lack.
    from vqa_prep.datasets.detect import encoded_images_of

    images = images_of(source.questions, settings, declared, home)
    return replace(source, images=images or encoded_images_of(source.questions, settings, declared))


def _require_templates_images(
    template: str, sources: dict[str, SplitSource], gallery: str | None
) -> None:
    """Stop if the pictures that a prepared folder was made from are no longer in their place."""
    places = [(source.images, source.embeds) for source in sources.values()]
    for place, is_table in [*places, (gallery, False)]:
        if place and not input_exists(place):
            advice = "Give their new place with --images, or with --set splits.NAME.images=PATH."
            if is_table:
                command = f"vqa-prep prepare NEW_PLACE -o {shlex.quote(template)}"
                advice = f"Tell it the table's new place first, which extracts nothing: {command}"
            raise UsageError(f"The pictures of {template} were in {place}, which is gone. {advice}")


def _require_images(request: Request) -> None:
    given = [key for key in request.given.get("regions", ()) if key != "device"]
    if given and not request.image_locations():
        raise UsageError(
            f"regions.{given[0]} is set, but there are no images to read. Give their folder or zip "
            "with --images, or a Parquet file that has them inside. For the text alone, leave the "
            "setting out."
        )
