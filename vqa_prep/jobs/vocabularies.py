"""Build the word and answer vocabularies from the summed counts."""

import hashlib
import json
from collections import Counter
from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.compute as pc

from vqa_prep.answers.normalize import normalize
from vqa_prep.answers.vocabulary import answer_index, build_answers
from vqa_prep.core.errors import VqaPrepError
from vqa_prep.core.files import fingerprint
from vqa_prep.core.split_names import usual_name
from vqa_prep.jobs.inputs import Split
from vqa_prep.jobs.job import Job, Stage
from vqa_prep.jobs.stages import confirmed_settings, settings_of
from vqa_prep.jobs.text_shards import result_path
from vqa_prep.jobs.workspace import Workspace, staged_path
from vqa_prep.store.folder import WORK, Folder
from vqa_prep.store.manifest import ANSWERS, EMBEDDINGS, WORDS, Manifest, find_manifest
from vqa_prep.store.reader import read_words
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


def plan_vocabularies(
    work: Workspace, earlier: Job, job: Job, splits: Sequence[Split], renumbered: Container[str]
) -> list[Vocabulary]:
    """The published ids stay, unless their stage has other settings or is to be `renumbered`."""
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
        key = fingerprint(stage.identity, list(sums))
        base = None if name in renumbered else _base(work, earlier, name, stage, paths[0], key)
        stage.vocabulary_key, stage.vocabulary_base = key, base
        planned.append(Vocabulary(name, fingerprint(key, base) if base else key, paths, sums))
    return planned


def _base(
    work: Workspace, earlier: Job, name: str, stage: Stage, path: str, key: str
) -> str | None:
    """Return the hash of the published list that this vocabulary must begin with, if any."""
    before, receipt = earlier.stages.get(name), work.receipts.get(path)
    if before and before.vocabulary_key == key:  # the same job, finished or not
        return before.vocabulary_base
    if before is None or receipt is None or receipt.fingerprint == key:
        return None
    if not (rule := receipt.details.get("rule")):
        published = (find_manifest(work.folder) or Manifest()).stages.get(name, vars(before))
        rule = fingerprint(published["identity"])
    return receipt.sha256 if rule == fingerprint(stage.identity) else None


def copy_path(sha256: str) -> str:
    """A list of ids cannot be counted again from edited data, so .work/ has a copy of it."""
    return f"{WORK}/lists/{sha256[:16]}"


def _published_entries(work: Workspace, path: str, base: str) -> list[str]:
    digest = work.receipts[path].sha256 if path in work.receipts else base
    for place in (path, copy_path(digest)):
        content = work.folder.read_bytes(place) if work.folder.exists(place) else b""
        if hashlib.sha256(content).hexdigest() == digest:
            return json.loads(content) if path == ANSWERS else read_words(work.folder, place)
    raise VqaPrepError(
        f"{work.folder.location(path)} is damaged, and .work/ has no copy of it. Put it back, or "
        "pass --overwrite to number its entries anew."
    )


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
    planned = job.stages[vocabulary.stage]
    listed, base = vocabulary.paths[0], planned.vocabulary_base
    entries = _published_entries(work, listed, base) if base else []
    for path, parts in vocabulary.sums.items():
        counts.update(work.folder.read_json(path) if parts else {})
        entries = extend(counts, settings, entries)

    def stage(path: str, write: Callable[[Path], Any], **figures: Any) -> None:
        key = vocabulary.fingerprint
        if not work.current(path, key):
            work.write(staged_path(path, key), "vocab", key, len(entries), write, **figures)

    if vocabulary.stage == "answers":
        content, figures = json.dumps(entries).encode(), {"answers": len(entries)}
        if settings.top and len(entries) >= settings.top:
            figures["kept_out"] = len(counts.keys() - set(entries))
    else:
        content, figures = (
            "".join(f"{word}\n" for word in entries).encode(),
            {"words": len(entries)},
        )
    work.folder.write_bytes(copy_path(hashlib.sha256(content).hexdigest()), content)
    stage(
        listed,
        lambda path: path.write_bytes(content),
        rule=fingerprint(planned.identity),
        **figures,
    )
    if EMBEDDINGS in vocabulary.paths and not work.current(EMBEDDINGS, vocabulary.fingerprint):
        embeddings = embed(entries, settings)
        assert embeddings is not None

        def save(path: Path) -> None:
            with path.open("wb") as stream:
                np.save(stream, embeddings.matrix)

        stage(EMBEDDINGS, save, **_coverage(entries, embeddings.missing, counts))


def require_targets(
    work: Workspace, job: Job, splits: Sequence[Split], vocabularies: Sequence[Vocabulary]
) -> None:
    """Stop if the training split has answers, and the vocabulary has none of them."""
    train = next(
        (s for s in splits if usual_name(s.name) == "train" and "answers" in s.columns), None
    )
    vocabulary = next((each for each in vocabularies if each.stage == "answers"), None)
    receipt = vocabulary and work.current(ANSWERS, vocabulary.fingerprint)
    if train is None or not receipt:
        return
    settings = settings_of("answers", job.stages["answers"].settings)
    index, example = answer_index(work.folder.read_json(receipt.path), settings), None
    for table in train.tables(work.folder, ["answers"]):
        for answer in pc.list_flatten(table["answers"]).unique().to_pylist():
            if normalize(answer, settings.rule) in index:
                return
            example = answer
    if example is None:
        return
    advice = "Check answers.splits, and that this is the right file."
    if settings.vocab:
        advice = f"Check that {settings.vocab} belongs to this dataset."
    elif (settings.min_count or 1) > 1:
        advice = f"No answer is seen {settings.min_count} times: add --set answers.min_count=1."
    raise VqaPrepError(
        f"No question of {train.name} would have a target: the vocabulary has none of its answers, "
        f"such as {example[:40]!r}. {advice}"
    )


def _coverage(words: list[str], missing: list[str], counts: Counter[str]) -> dict[str, Any]:
    real = {word: counts[word] for word in words if counts[word]}  # without <pad> and <unk>
    absent = Counter({word: real[word] for word in missing if word in real})
    return {
        "glove_found": len(real) - len(absent),
        "glove_coverage": 1 - absent.total() / max(sum(real.values()), 1),
        "missing_words": absent.most_common(MISSING_WORDS_SHOWN),
    }
