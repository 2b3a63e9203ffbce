"""Build the word and answer vocabularies from the summed counts."""

import json
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from vqa_prep.answers.vocabulary import build_answers
from vqa_prep.core.files import fingerprint
from vqa_prep.jobs.inputs import Split
from vqa_prep.jobs.job import Job
from vqa_prep.jobs.stages import confirmed_settings
from vqa_prep.jobs.text_shards import result_path
from vqa_prep.jobs.workspace import Workspace, staged_path
from vqa_prep.store.folder import WORK, Folder
from vqa_prep.store.manifest import ANSWERS, EMBEDDINGS, WORDS
from vqa_prep.store.receipts import produce, record
from vqa_prep.text.glove import embed
from vqa_prep.text.vocabulary import build_words

MISSING_WORDS_SHOWN = 50


@dataclass
class Vocabulary:
    stage: str
    fingerprint: str
    paths: list[str]  # its public files
    sums: dict[str, list[str]]  # for each step, the file of summed counts and the shards in it


def plan_vocabularies(job: Job, splits: Sequence[Split]) -> list[Vocabulary]:
    chunks = {split.name: split.chunks for split in splits}
    planned = []
    for name in filter(job.stages.__contains__, ("tokens", "answers")):
        stage, sums = job.stages[name], {}
        for step in stage.vocabulary_steps:
            parts = [result_path(job, name, chunk) for split in step for chunk in chunks[split]]
            sums[f"{WORK}/counts/{fingerprint(step, parts)}.json"] = parts
        paths = [ANSWERS] if name == "answers" else [WORDS]
        if name == "tokens" and stage.settings["glove"] != "none":
            paths.append(EMBEDDINGS)
        planned.append(Vocabulary(name, fingerprint(stage.identity, list(sums)), paths, sums))
    return planned


def is_built(work: Workspace, vocabulary: Vocabulary) -> bool:
    return all([work.current(path, vocabulary.fingerprint) for path in vocabulary.paths])  # noqa: C419 - each call may clear a damaged file


def write_sum(root: str, path: str, counts: Counter[str]) -> str:
    folder = Folder(root)
    produce(folder, path, lambda scratch: scratch.write_text(json.dumps(counts, sort_keys=True)))
    return record(folder, path, "counts", path, len(counts)).path


def build_vocabulary(work: Workspace, job: Job, vocabulary: Vocabulary) -> None:
    settings = confirmed_settings(vocabulary.stage, job.stages[vocabulary.stage])
    extend: Callable[..., list[str]] = (
        build_words if vocabulary.stage == "tokens" else build_answers
    )
    counts: Counter[str] = Counter()
    entries: list[str] = []
    for path, parts in vocabulary.sums.items():
        counts.update(work.folder.read_json(path) if parts else {})
        entries = extend(counts, settings, entries)

    def stage(path: str, write: Callable[[Path], Any], **figures: Any) -> None:
        key = vocabulary.fingerprint
        if not work.current(path, key):
            work.write(staged_path(path, key), "vocab", key, len(entries), write, **figures)

    if vocabulary.stage == "answers":
        stage(ANSWERS, lambda path: path.write_text(json.dumps(entries)), answers=len(entries))
        return
    text = "".join(f"{word}\n" for word in entries)
    stage(WORDS, lambda path: path.write_bytes(text.encode()), words=len(entries))
    if EMBEDDINGS in vocabulary.paths and not work.current(EMBEDDINGS, vocabulary.fingerprint):
        embeddings = embed(entries, settings)
        assert embeddings is not None

        def save(path: Path) -> None:
            with path.open("wb") as stream:
                np.save(stream, embeddings.matrix)

        stage(EMBEDDINGS, save, **_coverage(entries, embeddings.missing, counts))


def _coverage(words: list[str], missing: list[str], counts: Counter[str]) -> dict[str, Any]:
    real = {word: counts[word] for word in words if counts[word]}  # without <pad> and <unk>
    absent = Counter({word: real[word] for word in missing if word in real})
    return {
        "glove_found": len(real) - len(absent),
        "glove_coverage": 1 - absent.total() / max(sum(real.values()), 1),
        "missing_words": absent.most_common(MISSING_WORDS_SHOWN),
    }
