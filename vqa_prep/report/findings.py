"""Plain statements of what looks wrong in a folder, each with what to do about it."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace

from vqa_prep.core.files import fingerprint
from vqa_prep.core.split_names import is_training
from vqa_prep.core.version import __version__
from vqa_prep.report import limits
from vqa_prep.report.overlap import exclusion_command, overlap_findings
from vqa_prep.report.pictures import Picture, add_pictures
from vqa_prep.report.repeats import repeat_findings
from vqa_prep.report.rows import POINTERS, number_pictures
from vqa_prep.report.survey import Survey, survey_folder
from vqa_prep.report.wording import Finding, listed, title_for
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
_FOR_FINDINGS = ["question_id", "labels", "scores", *POINTERS]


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
    in_prepare: bool = False,
) -> Inspection:
    """Survey a finished folder and find its problems, for the report or `prepare`'s summary.

    `in_prepare` skips the columns that only plots need, and allows writing to the folder.
    """
    survey = survey_folder(folder, manifest, examples, seed, _FOR_FINDINGS if in_prepare else None)
    pictures = add_pictures(folder, manifest, survey.examples, images)
    vocabulary = folder.read_json(ANSWERS) if manifest.has(ANSWERS) else []
    numbers = number_pictures(folder, manifest)
    found = [
        *overlap_findings(folder, manifest, numbers, save=in_prepare),
        *_whole_folder(manifest, survey, vocabulary),
        *_targets(manifest),
        *_text(manifest),
        *repeat_findings(folder, manifest, numbers),
        *_regions([picture for picture in pictures if picture.regions is not None]),
    ]
    return Inspection(
        survey, pictures, vocabulary, sorted(found, key=lambda each: not each.serious)
    )


def cached_findings(folder: Folder, manifest: Manifest) -> list[Finding]:
    """Return a folder's findings, which are saved in it until its manifest changes.

    Inspecting a large folder takes seconds, which would slow a rerun that has nothing to do.
    """
    # The advice holds this command, which changes if the folder is moved.
    command = exclusion_command(folder, manifest, [*manifest.splits])
    key, note = fingerprint(manifest.to_json(), __version__, command), folder.read_note(_NOTE) or {}
    if key not in note:
        findings = inspect_folder(folder, manifest, in_prepare=True).findings
        note = {key: [asdict(replace(each, pairs=[])) for each in findings]}
        folder.write_json(_NOTE, note)
    return [Finding(**each) for each in note[key]]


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


def _shares(
    manifest: Manifest, stage: str, part: str, whole: str | None = None, above: float = 0
) -> dict[str, float]:
    """Return, for the splits in which it is `above` a limit, one of a stage's counts as a share.

    It is a share of the stage's count `whole`, or else of the split's questions.
    """
    shares = {}
    for name, split in manifest.splits.items():
        figures = split.get(stage, {})
        total = figures.get(whole, 0) if whole else split["rows"]
        shares[name] = figures.get(part, 0) / max(total, 1)
    return {name: share for name, share in shares.items() if share > above}


def _title(template: str, shares: dict[str, float]) -> str:
    return title_for(template, {name: f"{share:.0%}" for name, share in shares.items()})


def _targets(manifest: Manifest) -> Iterator[Finding]:
    """Yield the findings on questions that have no answer in the vocabulary."""
    stage = manifest.stages.get("answers", {})
    empty = {
        name: 1 - figures["covered"] / figures["answered"]
        for name, split in manifest.splits.items()
        if (figures := split.get("answers", {})).get("answered")
    }
    settings, counted = stage.get("settings", {}), stage.get("vocabulary_splits", [])
    is_limited = settings.get("splits") and not settings.get("vocab")
    left_out = {
        name: share
        for name, share in empty.items()
        if share and is_limited and is_training(name) and name not in counted
    }
    if left_out:
        yield Finding(
            _title(
                f"answers.splits leaves out {listed([*left_out])}, so targets are empty", left_out
            ),
            "To count those answers too, add --set "
            f"answers.splits={','.join([*counted, *left_out])}; the answers' ids will change.",
            serious=max(left_out.values()) > 0.5,
        )
    if many := {n: s for n, s in empty.items() if s > EMPTY_TARGETS and n not in left_out}:
        yield Finding(
            _title(("Most" if min(many.values()) > 0.5 else "Many") + " targets{} are empty", many),
            "None of these questions' answers is in the vocabulary, so no model can get them "
            "right. Lower answers.min_count, raise answers.top, or check answers.vocab.",
            serious=max(many.values()) > 0.5,
        )


def _text(manifest: Manifest) -> Iterator[Finding]:
    """Yield the findings on the questions' tokens and layouts."""
    if unknown := _shares(manifest, "tokens", "unknown", "tokens", above=UNKNOWN_WORDS):
        yield Finding(
            _title("Many words{} are unknown", unknown),
            "A model sees each as <unk>. Lower tokens.min_count, or build the vocabulary from "
            "more splits with tokens.splits.",
            serious=max(unknown.values()) > 0.25,
        )
    if truncated := _shares(manifest, "tokens", "truncated", above=TRUNCATED):
        yield Finding(
            _title("Many questions{} are truncated", truncated),
            "Their last words are lost. Raise tokens.length.",
        )
    foreign = {
        name: f"{count:,}"
        for name, split in manifest.splits.items()
        if (count := split.get("layouts", {}).get("not_english"))
    }
    if foreign:
        yield Finding(
            title_for("Questions{} that are not English", foreign),
            "Their layouts name nothing to look at, since the parser reads only English.",
        )
    if bare := _shares(manifest, "layouts", "no_content", above=WITHOUT_CONTENT):
        yield Finding(
            _title("Many layouts{} name nothing to look at", bare),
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
