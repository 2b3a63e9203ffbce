"""Plain statements of what looks wrong in a folder, each with what to do about it."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from itertools import combinations
from typing import Any

from vqa_prep.core.files import fingerprint
from vqa_prep.core.split_names import is_training
from vqa_prep.report import limits
from vqa_prep.report.pictures import Picture, add_pictures
from vqa_prep.report.survey import Survey, survey_folder
from vqa_prep.store.folder import WORK, Folder
from vqa_prep.store.manifest import ANSWERS, Manifest

_NOTE = f"{WORK}/findings.json"
# A share above its limit here becomes a finding.
EMPTY_TARGETS = 0.2
UNKNOWN_WORDS = 0.05
WITHOUT_VECTOR = 0.1
TRUNCATED = 0.05
WITHOUT_CONTENT = 0.2
ONE_ANSWER = 0.8
_FOR_FINDINGS = ["question_id", "image_id", "labels", "scores", "region_file", "region_row"]


@dataclass(frozen=True)
class Finding:
    """One likely problem, and what to do about it."""

    title: str
    advice: str
    serious: bool = False


@dataclass(frozen=True)
class Inspection:
    """What was read from a folder for its report, and the problems found in it."""

    survey: Survey
    pictures: list[Picture]
    vocabulary: list[str]
    findings: list[Finding]  # the serious ones first


def inspect_folder(
    folder: Folder,
    manifest: Manifest,
    images: str | None = None,
    examples: int = limits.EXAMPLES,
    seed: int = 0,
    columns: Sequence[str] | None = None,
) -> Inspection:
    """Survey a finished folder and find its problems, for the report or `prepare`'s summary."""
    survey = survey_folder(folder, manifest, examples, seed, columns)
    pictures = add_pictures(folder, manifest, survey.examples, images)
    vocabulary = folder.read_json(ANSWERS) if manifest.has(ANSWERS) else []
    found = [*_shared_images(manifest, survey), *_whole_folder(manifest, survey, vocabulary)]
    for name in survey.images:
        found += _split(name, manifest.splits[name], manifest.stages.get("answers", {}))
    found += _regions(pictures)
    return Inspection(
        survey, pictures, vocabulary, sorted(found, key=lambda each: not each.serious)
    )


def cached_findings(folder: Folder, manifest: Manifest) -> list[Finding]:
    """Return a folder's findings, which are saved in it until its manifest changes.

    Inspecting a large folder takes seconds, which would slow a rerun that has nothing to do.
    """
    key, note = fingerprint(manifest.to_json()), folder.read_note(_NOTE) or {}
    if key not in note:
        findings = inspect_folder(folder, manifest, columns=_FOR_FINDINGS).findings
        note = {key: [asdict(each) for each in findings]}
        folder.write_json(_NOTE, note)
    return [Finding(**each) for each in note[key]]


def _shared_images(manifest: Manifest, survey: Survey) -> Iterator[Finding]:
    """Yield a finding for each two splits that share images and should not."""
    partial = survey.rows < sum(split["rows"] for split in manifest.splits.values())
    names = sorted(survey.images, key=lambda name: not name.startswith("train"))
    for first, name in combinations(names, 2):
        images, is_trained_on = survey.images[name], first.startswith("train")
        # VQA's test-dev is a part of its test split, and training sets may be parts of each other.
        expected = {first, name} == {"test", "test_dev"} or name.startswith("train")
        if expected or not (shared := len(images & survey.images[first])):
            continue
        count = f"{'at least ' * partial}{shared:,} of {len(images):,}"
        if "regions" in manifest.stages:
            harm = (
                f"Scores on {name} will be too high"
                if is_trained_on
                else "They are not independent"
            )
            yield Finding(
                f"Images are shared between {first} and {name}: {count} in {name}",
                f"{harm}. Split by image, and remove copies of one photograph under several names.",
                serious=is_trained_on,
            )
        elif is_trained_on:
            yield Finding(
                f"Image ids are shared between {first} and {name}: {count} in {name}",
                f"If they name the same photographs, scores on {name} will be too high. "
                "Some datasets only number each split's images from 0.",
            )


def _whole_folder(manifest: Manifest, survey: Survey, vocabulary: list[str]) -> Iterator[Finding]:
    """Yield the findings that belong to no single split."""
    if manifest.set_aside:
        yield Finding(
            f"Records were set aside: {len(manifest.set_aside):,}",
            "manifest.json lists them with their reasons. Mend them and prepare the folder again.",
        )
    if several := manifest.stages.get("regions", {}).get("several_frames"):
        yield Finding(
            f"Image files with several pages or frames: {several:,}",
            "Only the first of each was read. Save the one that is meant as a file of its own.",
        )
    coverage = manifest.stages.get("tokens", {}).get("glove_coverage")
    if coverage is not None and 1 - coverage > WITHOUT_VECTOR:
        yield Finding(
            f"{1 - coverage:.0%} of the text has no GloVe vector",
            "The report lists the missing words. The GloVe file may be cut short, or for another "
            "language; tokens.glove chooses another.",
            serious=coverage < 0.5,
        )
    for label, score in survey.scores.most_common(1):
        if score / survey.answered > ONE_ANSWER:
            yield Finding(
                f"Always answering “{vocabulary[label]}” scores {score / survey.answered:.0%}",
                "A model can do well here without looking at an image. Check the answer column.",
            )


def _split(name: str, split: dict[str, Any], stage: dict[str, Any]) -> Iterator[Finding]:
    """Yield the findings on one split's answers, tokens and layouts.

    `stage` is the manifest's entry for the answers stage.
    """

    def share(stage: str, part: str, whole: str | None = None) -> float:
        figures = split.get(stage, {})
        return figures.get(part, 0) / max(figures.get(whole, 0) if whole else split["rows"], 1)

    is_answered = split.get("answers", {}).get("answered")
    empty = 1 - share("answers", "covered", "answered") if is_answered else 0
    settings = stage.get("settings", {})
    is_limited = settings.get("splits") and not settings.get("vocab")
    if empty and is_limited and is_training(name) and name not in stage["vocabulary_splits"]:
        counted = ",".join([*stage["vocabulary_splits"], name])
        yield Finding(
            f"answers.splits leaves out {name}, and {empty:.0%} of its targets are empty",
            f"To count its answers too, add --set answers.splits={counted}; the answers' ids will "
            "change.",
            serious=empty > 0.5,
        )
    elif empty > EMPTY_TARGETS:
        yield Finding(
            f"{'Most' if empty > 0.5 else 'Many'} targets in {name} are empty: {empty:.0%}",
            "None of these questions' answers is in the vocabulary, so no model can get them "
            "right. Lower answers.min_count, raise answers.top, or check answers.vocab.",
            serious=empty > 0.5,
        )
    if (unknown := share("tokens", "unknown", "tokens")) > UNKNOWN_WORDS:
        yield Finding(
            f"Many words in {name} are unknown: {unknown:.0%}",
            "A model sees each as <unk>. Lower tokens.min_count, or build the vocabulary from "
            "more splits with tokens.splits.",
            serious=unknown > 0.25,
        )
    if (truncated := share("tokens", "truncated")) > TRUNCATED:
        yield Finding(
            f"Many questions in {name} are truncated: {truncated:.0%}",
            "Their last words are lost. Raise tokens.length.",
        )
    if foreign := split.get("layouts", {}).get("not_english"):
        yield Finding(
            f"Questions in {name} that are not English: {foreign:,}",
            "Their layouts name nothing to look at, since the parser reads only English.",
        )
    if (bare := share("layouts", "no_content")) > WITHOUT_CONTENT:
        yield Finding(
            f"Many layouts in {name} name nothing to look at: {bare:.0%}",
            "The parser found no content word in these questions. It reads English only.",
        )


def _regions(pictures: list[Picture]) -> Iterator[Finding]:
    """Yield the findings on the sampled images' features and boxes."""
    faults = {
        "blank": ("have features that are all zero", "Check the detector's weights."),
        "outside": (
            "have boxes outside the image",
            "Width and height may be swapped, or the boxes made for another size of the image.",
        ),
    }
    for fault, (what, advice) in faults.items():
        if count := sum(fault in picture.faults for picture in pictures):
            yield Finding(f"{count} of {len(pictures)} sampled images {what}", advice, serious=True)
