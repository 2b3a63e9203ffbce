"""List the stages, and choose the splits from which a stage builds its vocabulary."""

from collections.abc import Collection, Sequence
from itertools import chain
from typing import Any

from vqa_prep.answers.stage import AnswerStage
from vqa_prep.catalog.stage import ImageStage
from vqa_prep.core.errors import UsageError, VqaPrepError
from vqa_prep.core.logs import log
from vqa_prep.core.plugins import load_plugin, plugins
from vqa_prep.core.split_names import counted_splits, find_split, usual_name
from vqa_prep.engine.splits import Split
from vqa_prep.engine.stage import Stage, StageRecord
from vqa_prep.layouts.stage import LayoutStage
from vqa_prep.regions.stage import RegionStage
from vqa_prep.text.stage import TokenStage

STAGES: dict[str, type[Stage[Any]]] = {
    stage.name: stage for stage in (ImageStage, RegionStage, TokenStage, LayoutStage, AnswerStage)
}


def stage_type(name: str) -> type[Stage[Any]]:
    """Return the class of a stage: one of ours, or one that another package adds."""
    kind = STAGES.get(name) or load_plugin("stage", name, STAGES)
    if missing := ", ".join(sorted(kind.__abstractmethods__)):
        raise VqaPrepError(
            f"The package that adds the stage {name} fails: {kind.__name__} must define {missing}."
        )
    return kind


def stage_names() -> list[str]:
    """Return the names of our stages, and then of those that other packages add."""
    return [*STAGES, *sorted(plugins("stage").keys() - STAGES.keys())]


def unit_of(step: str) -> str:
    """Return what a step's progress counts, such as "images"."""
    return (stage_type(step) if step in stage_names() else Stage).unit


def check_named_splits(name: str, named: Sequence[str], known: Collection[str]) -> None:
    """Raise UsageError if the setting `splits` of the stage `name` has an unknown split."""
    known = {*known, *map(usual_name, known)}
    if unknown := [split for split in named if find_split(split, known) not in known]:
        raise UsageError(
            f"{name}.splits names {unknown[0]}, but the splits are: {', '.join(sorted(known))}."
        )


def vocabulary_steps(
    record: StageRecord, earlier: StageRecord | None, splits: Sequence[Split]
) -> list[list[str]]:
    """Return the splits that build a vocabulary, in groups by when they joined it.

    The folder's earlier groups come first, so that their entries keep their ids.
    """
    present, named = [split.name for split in splits], record.settings.get("splits")
    steps = earlier.vocabulary_steps if earlier and earlier.settings.get("splits") == named else []
    steps = [kept for step in steps if (kept := [name for name in step if name in present])]
    wanted = counted_splits(named or [], present, fall_back=not steps)
    joining = [name for name in wanted if name not in chain(*steps)]
    return [*steps, joining] if joining else steps


def note_late_train(name: str, steps: list[list[str]], earlier: StageRecord | None) -> None:
    """Warn if train has just joined a vocabulary that other splits began."""
    if earlier and "train" in chain(*steps[1:]) and "train" not in chain(*earlier.vocabulary_steps):
        log.warning(
            f"The {name} vocabulary began with {', '.join(steps[0])}, whose ids stay. For one "
            "that begins with train, and so has other ids, prepare train first in a new folder."
        )
