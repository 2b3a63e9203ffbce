"""Settle each stage's settings, and what they stand for."""

from collections.abc import Callable, Sequence
from itertools import chain
from typing import Any

from vqa_prep.answers import stage as answers
from vqa_prep.core.errors import UsageError, VqaPrepError
from vqa_prep.core.progress import say
from vqa_prep.core.settings import as_dict, build
from vqa_prep.core.split_names import find_split, usual_name
from vqa_prep.datasets.answer_lists import decide_lists, default_metric, describe_lists, is_own
from vqa_prep.datasets.formats import FORMATS
from vqa_prep.jobs.inputs import Split
from vqa_prep.jobs.job import Job, Stage
from vqa_prep.jobs.request import STAGE_SETTINGS, Request
from vqa_prep.layouts import stage as layouts
from vqa_prep.regions import detectors
from vqa_prep.store.folder import Folder
from vqa_prep.text import stage as tokens

_IDENTIFY: dict[str, Callable[[Any], dict[str, Any]]] = {
    "regions": detectors.identify,
    "tokens": tokens.identify,
    "layouts": layouts.identify,
    "answers": answers.identify,
}
_VERSIONS = {"tokens": tokens.VERSION, "layouts": layouts.VERSION, "answers": answers.VERSION}
_NEEDS_COLUMN = {"tokens": "question", "layouts": "question", "answers": "answers"}


def settings_of(name: str, values: dict[str, Any]) -> Any:
    return build(STAGE_SETTINGS[name], values, name)


def settle(name: str, settings: Any) -> Stage:
    """Check a stage's settings and fetch what it needs."""
    return Stage(as_dict(settings), _IDENTIFY[name](settings))


def confirmed_settings(name: str, stage: Stage) -> Any:
    """Return the settings, once sure that their files still are what the plan saw."""
    settings = settings_of(name, stage.settings)
    if changed := differences(stage.identity, _IDENTIFY[name](settings)):
        raise VqaPrepError(
            f"The {name} stage is not what this folder was planned with: {changed}. Restore the "
            "file, or run `vqa-prep prepare` again with the settings that you want."
        )
    return settings


def differences(old: dict[str, Any], new: dict[str, Any]) -> str:
    def show(value: Any) -> str:
        text = "not set" if value is None else str(value)
        return f"{text[:12]}..." if len(text) == 64 else text

    changed = [key for key in {**old, **new} if old.get(key) != new.get(key)]
    if "detector" in changed:  # the rest follows from it
        changed = ["detector"]
    return "; ".join(f"{k} was {show(old.get(k))} and is now {show(new.get(k))}" for k in changed)


def splits_for(stage: str, splits: Sequence[Split]) -> list[Split]:
    return [split for split in splits if _NEEDS_COLUMN[stage] in split.columns]


def settle_text_stages(job: Job, request: Request, splits: Sequence[Split]) -> None:
    """Fill in the defaults that come from the dataset, and choose each vocabulary's splits."""
    for name in _NEEDS_COLUMN:
        earlier, usable = job.stages.pop(name, None), splits_for(name, splits)
        if not usable and request.one_stage and name in request.stages:
            what = "answers" if name == "answers" else "questions"
            raise VqaPrepError(f"The input holds no {what}. Give the file that has them.")
        if not usable or (earlier is None and name not in request.stages):
            continue
        stage = earlier
        is_outdated = earlier and earlier.identity["version"] != _VERSIONS[name]
        # Without a setting there is nothing to check, and its files need not be at hand.
        if stage is None or is_outdated or name not in request.not_given:
            values = request.stages.get(name, earlier.settings if earlier else {})
            stage = settle(name, with_dataset_defaults(name, values, usable[0].format))
            known = {*request.known_splits, *(split.name for split in splits)}
            known |= set(map(usual_name, known))
            named = stage.settings.get("splits", [])
            is_new = earlier is None or named != earlier.settings.get("splits")
            if is_new and (unknown := [s for s in named if find_split(s, known) not in known]):
                raise UsageError(
                    f"{name}.splits names {unknown[0]}, but the splits are: "
                    f"{', '.join(sorted(known))}."
                )
            stage.answer_lists = earlier.answer_lists if earlier else None
        same_rule = earlier and earlier.settings.get("splits") == stage.settings.get("splits")
        steps = earlier.vocabulary_steps if earlier and same_rule else []
        stage.vocabulary_steps = _next_steps(steps, stage.settings.get("splits") or [], usable)
        if steps and name != "layouts" and "train" in chain(*stage.vocabulary_steps[len(steps) :]):
            say(
                f"The {name} vocabulary began with {', '.join(steps[0])}, whose ids stay. For one "
                "that begins with train, use a new folder or `vqa-prep prepare --overwrite`."
            )
        job.stages[name] = stage


def require_answers_read(job: Job, request: Request, splits: Sequence[Split]) -> None:
    """Stop at a named file whose answers lie in a column that was not found."""
    named = {source.location for source in request.sources.values()}
    for split in splits if "answers" in request.stages else ():
        if split.unread and (location := job.sources[split.origin].location) in named:
            raise UsageError(
                f"{location} has no column 'answer', but {split.unread!r} may hold its answers. "
                "Name that with --answer-column, or give --answer-column '' to go without."
            )


def choose_metrics(folder: Folder, job: Job, splits: Sequence[Split]) -> None:
    """Set each split's metric. What a list of answers means is decided once for a folder."""
    stage = job.stages.get("answers") or Stage({}, {})
    if stage.answer_lists is None:
        own = [split for split in splits if is_own(split.format)]
        # The first release did not describe a split's lists when it read them.
        undescribed = (t for s in own if s.reader == 1 for t in s.tables(folder, ["answers"]))
        described = [*(split.answer_lists for split in own), *map(describe_lists, undescribed)]
        stage.answer_lists = decide_lists(described)
    for split in splits:
        split.metric = stage.settings.get("metric") or default_metric(
            split.format, stage.answer_lists
        )


def with_dataset_defaults(name: str, values: dict[str, Any], format_name: str) -> Any:
    dataset = FORMATS[format_name]
    if name == "layouts" and dataset.grammar:
        values = {"parser": dataset.grammar, **values}
    settings = settings_of(name, values)
    if name == "answers":
        return settings.resolved(normalize=dataset.normalize, min_count=dataset.min_count)
    return settings


def _next_steps(
    steps: list[list[str]], named: Sequence[str], splits: Sequence[Split]
) -> list[list[str]]:
    present = [split.name for split in splits]
    steps = [kept for step in steps if (kept := [name for name in step if name in present])]
    named = [find_split(name, present) for name in named]
    wanted = [name for name in present if name in (named or ["train"])]
    if not wanted and not steps:
        wanted = [name for name in present if name.startswith("train")] or present
    joining = [name for name in wanted if not any(name in step for step in steps)]
    return [*steps, joining] if joining else steps
