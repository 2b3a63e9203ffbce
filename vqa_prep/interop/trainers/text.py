"""The text side that several trainers share: VQA's question files, and answer spellings."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from vqa_prep.answers.normalize import normalize
from vqa_prep.answers.settings import AnswerSettings
from vqa_prep.answers.vocabulary import answer_index
from vqa_prep.core.logs import log
from vqa_prep.interop.contents import Contents, Split
from vqa_prep.interop.encoding import json_list_file
from vqa_prep.interop.target import Output


def asked_splits(contents: Contents) -> list[Split]:
    """Return the splits that have question text, and say what the trainer will still need."""
    splits = [split for split in contents.splits if split.source and "question" in contents.columns]
    lacking = ["questions"] * (not splits) + ["answers"] * (contents.answers() is None)
    if lacking:
        log.warning(
            f"Note: {contents.folder} has no {' or '.join(lacking)}; training needs those too."
        )
    return splits


def vqa_header(subtype: str) -> dict[str, Any]:
    """The official evaluation code copies these fields, so they must be there."""
    return {
        "info": {"description": "Exported by vqa-prep"},
        "license": {},
        "task_type": "Open-Ended",
        "data_type": "mscoco",
        "data_subtype": subtype,
    }


def vqa_questions(contents: Contents, split: Split, directory: str = "") -> Output:
    return json_list_file(
        f"{directory}v2_OpenEnded_mscoco_{split.coco_name}_questions.json",
        lambda: (
            {**vqa_ids(row), "question": row["question"]} for row in contents.questions(split)
        ),
        "questions",
        vqa_header(split.coco_name),
    )


def vqa_ids(row: dict[str, Any]) -> dict[str, int]:
    return {"question_id": row["number"], "image_id": row["image"].number}


def ten_answers(answers: Sequence[str]) -> list[str]:
    """Trainers that count votes would score a lone answer 0 or 0.3, so it votes ten times."""
    return list(itertools.islice(itertools.cycle(answers), max(10, len(answers))))


def answer_rule(contents: Contents) -> AnswerSettings:
    return AnswerSettings(normalize=contents.manifest.stages["answers"]["settings"]["normalize"])


@dataclass(frozen=True)
class Spellings:
    keys: list[str]  # the trainer's vocabulary, in label order
    spell: Callable[[str], str]  # a raw answer -> text that the trainer maps to its label


def spellings(
    contents: Contents, vocabulary: list[str], clean: Callable[[str], str], trainer: str
) -> Spellings:
    """For a trainer that passes answers through its own `clean` before it looks them up."""
    settings = answer_rule(contents)
    index = answer_index(vocabulary, settings)
    written, keys = [], {}
    for label, entry in enumerate(vocabulary):
        text = " ".join(entry.split())
        while clean(text) in keys or clean(text) == "<unk>":  # CD4+ and CD4- must stay apart
            text = f"{text} label{label}"
        keys[clean(text)] = label
        written.append(text)
    if renamed := [(a, b) for a, b in zip(vocabulary, written, strict=True) if a.strip() != b]:
        log.warning(
            f"Note: {trainer} would merge {len(renamed):,} answers with others, so they get a "
            f"suffix: {renamed[0][0]!r} is written {renamed[0][1]!r}."
        )

    def spell(answer: str) -> str:
        label = index.get(normalize(answer, settings.rule))
        if keys.get(clean(answer)) == label:
            return answer
        return f"{answer} unlisted" if label is None else written[label]

    return Spellings(list(keys), spell)
