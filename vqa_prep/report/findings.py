"""Plain statements of what looks wrong in a folder, each with what to do about it."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from vqa_prep.report.pictures import Picture
from vqa_prep.report.survey import Survey
from vqa_prep.store.manifest import Manifest

# The shares from which a figure is worth a look.
EMPTY_TARGETS = 0.2
UNKNOWN_WORDS = 0.05
WITHOUT_VECTOR = 0.1
TRUNCATED = 0.05
WITHOUT_CONTENT = 0.2
ONE_ANSWER = 0.8


@dataclass(frozen=True)
class Finding:
    title: str
    advice: str
    serious: bool = False


def find(
    manifest: Manifest, survey: Survey, pictures: list[Picture], vocabulary: list[str]
) -> list[Finding]:
    """Return the findings, the serious ones first."""
    found = [*_shared_images(manifest, survey), *_whole_folder(manifest, survey, vocabulary)]
    for name in survey.images:
        found += _split(name, manifest.splits[name])
    found += _regions(pictures)
    return sorted(found, key=lambda finding: not finding.serious)


def _shared_images(manifest: Manifest, survey: Survey) -> Iterator[Finding]:
    trained = survey.images.get("train", set())
    partial = survey.rows < sum(split["rows"] for split in manifest.splits.values())
    for name, images in survey.images.items():
        if name.startswith("train") or not (shared := len(images & trained)):
            continue
        count = f"{'at least ' * partial}{shared:,} of {len(images):,}"
        if "regions" in manifest.stages:
            yield Finding(
                f"Images are shared between train and {name}: {count} in {name}",
                f"Scores on {name} will be too high. Split by image, "
                "and remove copies of one photograph under several names.",
                serious=True,
            )
        else:
            yield Finding(
                f"Image ids are shared between train and {name}: {count} in {name}",
                f"If they name the same photographs, scores on {name} will be too high. "
                "Some datasets only number each split's images from 0.",
            )


def _whole_folder(manifest: Manifest, survey: Survey, vocabulary: list[str]) -> Iterator[Finding]:
    if manifest.set_aside:
        yield Finding(
            f"Records were set aside: {len(manifest.set_aside):,}",
            "They are listed below with their reasons. Mend them and run the same command again.",
        )
    coverage = manifest.stages.get("tokens", {}).get("glove_coverage")
    if coverage is not None and 1 - coverage > WITHOUT_VECTOR:
        yield Finding(
            f"{1 - coverage:.0%} of the text has no GloVe vector",
            "See the missing words below. The GloVe file may be cut short, or for another "
            "language; tokens.glove chooses another.",
            serious=coverage < 0.5,
        )
    for label, score in survey.scores.most_common(1):
        if score / survey.answered > ONE_ANSWER:
            yield Finding(
                f"Always answering “{vocabulary[label]}” scores {score / survey.answered:.0%}",
                "A model can do well here without looking at an image. Check the answer column.",
            )


def _split(name: str, split: dict[str, Any]) -> Iterator[Finding]:
    def share(stage: str, part: str, whole: str | None = None) -> float:
        figures = split.get(stage, {})
        return figures.get(part, 0) / max(figures.get(whole, 0) if whole else split["rows"], 1)

    empty = 1 - share("answers", "covered", "answered")
    if split.get("answers", {}).get("answered") and empty > EMPTY_TARGETS:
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
    if (bare := share("layouts", "no_content")) > WITHOUT_CONTENT:
        yield Finding(
            f"Many layouts in {name} name nothing to look at: {bare:.0%}",
            "The parser found no content word in these questions. It reads English only.",
        )


def _regions(pictures: list[Picture]) -> Iterator[Finding]:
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
