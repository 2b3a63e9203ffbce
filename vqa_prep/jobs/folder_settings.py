"""Complete a request's settings: one that is not given keeps the folder's value."""

from dataclasses import replace
from typing import Any

from vqa_prep.core import files
from vqa_prep.core.settings import build
from vqa_prep.jobs.job import Job, recall
from vqa_prep.jobs.request import STAGE_SETTINGS, Request, Source
from vqa_prep.regions.settings import reject_unused
from vqa_prep.store.folder import Folder
from vqa_prep.store.publishing import check_output

_VOCABULARY_RULES = {"min_count", "top", "vocab"}


def overlay(stage: str, base: dict[str, Any], given: dict[str, Any]) -> dict[str, Any]:
    """Lay `given` over `base`, without those of `base` that belong to a choice it replaces."""
    dropped: set[str] = set()
    if stage == "answers" and _VOCABULARY_RULES & given.keys():
        dropped = _VOCABULARY_RULES
    if stage == "regions" and given.get("detector") not in (None, base.get("detector", "butd")):
        dropped = base.keys() - {"device", "dtype"}
    if stage == "layouts" and given.get("parser") not in (None, base.get("parser")):
        dropped = {"parses", "stanza_dir"} if "parser" in base else set()
    return {key: value for key, value in base.items() if key not in dropped} | given


def with_folder_settings(request: Request, earlier: Job) -> Request:
    """Return the request with each stage's whole settings, checked."""
    earlier = Job() if request.starts_afresh else earlier
    stages = {}
    for name, given in request.stages.items():
        stored = dict(earlier.stages[name].settings) if name in earlier.stages else {}
        stored.pop("device", None)  # it belongs to the machine
        if name == "regions" and any(str(stored.get(k, v)) != str(v) for k, v in given.items()):
            stored.pop("from", None)  # other regions are wanted than the borrowed ones
        stages[name] = overlay(name, request.suggested.get(name, {}) | stored, given)
        settings: Any = build(STAGE_SETTINGS[name], stages[name], name)
        if name == "regions":
            reject_unused(settings.detector, given)
    sources = request.sources
    if "regions" in stages:
        sources = {name: _with_images(source, earlier) for name, source in sources.items()}
    not_given = {name for name in earlier.stages if not request.stages.get(name)}
    return replace(request, stages=stages, sources=sources, not_given=frozenset(not_given))


def _with_images(source: Source, earlier: Job) -> Source:
    for old in earlier.sources.values():
        is_same = source.questions and old.questions == source.questions
        if is_same and not source.images and old.images and files.exists(old.images):
            return replace(source, images=old.images)
    return source


def stored_job(folder: Folder) -> Job:
    """Read what a folder holds, before it is locked."""
    check_output(folder)
    return recall(folder)


def borrows_regions(folder: Folder) -> bool:
    stage = stored_job(folder).stages.get("regions")
    return bool(stage and stage.settings.get("from"))
