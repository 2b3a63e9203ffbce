"""The answers stage: the answer vocabulary, and each question's labels and soft scores."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
import pyarrow as pa

from vqa_prep.answers.normalize import normalize
from vqa_prep.answers.settings import AnswerSettings
from vqa_prep.answers.vocabulary import answer_index, build_answers, count_answers, soft_scores
from vqa_prep.answers.vocabulary_file import read_vocabulary
from vqa_prep.core.errors import VqaPrepError
from vqa_prep.core.files import fingerprint
from vqa_prep.core.progress import counted
from vqa_prep.core.settings import as_dict
from vqa_prep.core.split_names import usual_name
from vqa_prep.engine.shards import Shard
from vqa_prep.engine.splits import Split
from vqa_prep.engine.stage import Figures, StageRecord, Values, VocabularyFile
from vqa_prep.engine.vocabulary import VocabularyStage
from vqa_prep.engine.workspace import Workspace, read_table
from vqa_prep.store.folder import WORK, Folder
from vqa_prep.store.manifest import ANSWERS

_VOCABULARY_RULES = {"min_count", "top", "vocab"}
_AFTER_COUNTING = {*_VOCABULARY_RULES, "splits"}


class AnswerStage(VocabularyStage[AnswerSettings]):
    """The stage that counts answers, numbers them, and gives each question its targets."""

    name = reads = "answers"
    settings_type = AnswerSettings
    suits_threads = True
    columns: ClassVar = {
        "answers": pa.list_(pa.string()),
        "labels": pa.list_(pa.int32()),
        "scores": pa.list_(pa.float32()),
        "question_type": pa.string(),
        "answer_type": pa.string(),
    }

    @classmethod
    def overlay(cls, base: Values, given: Values) -> Values:
        """Return `base` updated with `given`. A new min_count, top or vocab replaces all three."""
        dropped = _VOCABULARY_RULES if _VOCABULARY_RULES & given.keys() else set()
        return {key: value for key, value in base.items() if key not in dropped} | given

    def with_defaults(self, defaults: Values) -> Self:
        return type(self)(StageRecord(as_dict(self.settings.resolved(**defaults))))

    def identity(self) -> dict[str, Any]:
        settings = self.settings
        return {
            "version": self.version,
            "normalize": settings.normalize,
            "min_count": settings.min_count,
            "top": settings.top,
            "vocab": fingerprint(read_vocabulary(settings.vocab)) if settings.vocab else None,
            "splits": list(settings.splits),
            **({"counted": "right choices"} if settings.metric == "choice" else {}),
        }

    def result_path(self, chunk: str) -> str:
        # The rule that chooses the vocabulary comes after counting, so it is not part of the name.
        decides = {k: v for k, v in self.record.identity.items() if k not in _AFTER_COUNTING}
        return f"{WORK}/answers/{fingerprint(self.name, chunk, decides)}.json"

    def run_one(self, shard: Shard) -> None:
        """Count the answers of one chunk, and publish the counts as JSON."""
        rows = read_table(shard.folder, shard.input)
        is_voted = "main_answer" in rows.column_names
        main = rows["main_answer"].combine_chunks() if is_voted else None
        counts = count_answers(_answers(rows, self.settings.metric), main, self.settings)
        shard.deliver(partial(Path.write_text, data=json.dumps(counts)))

    def results(self, work: Workspace, shards: list[Shard], chunks: list[str]) -> dict[str, str]:
        return {}  # its shards hold only counts

    def vocabulary_paths(self) -> list[str]:
        return [ANSWERS]

    def read_counts(self, folder: Folder, path: str) -> Counter[str]:
        return Counter(folder.read_json(path))

    def extend(self, entries: list[str], counts: Counter[str]) -> list[str]:
        return build_answers(counts, self.settings, entries)

    def vocabulary(self, entries: list[str], counts: Counter[str]) -> Iterator[VocabularyFile]:
        figures = {"answers": len(entries)}
        if self.settings.top and len(entries) >= self.settings.top:
            figures["kept_out"] = len(counts.keys() - set(entries))
        yield VocabularyFile(ANSWERS, json.dumps(entries).encode(), figures)

    def check_vocabulary(self, folder: Folder, entries: list[str], splits: Sequence[Split]) -> None:
        """Raise if the vocabulary has none of the training split's answers."""
        settings, index, example = self.settings, answer_index(entries, self.settings), None
        train = next((s for s in self.usable(splits) if usual_name(s.name) == "train"), None)
        for table in train.tables(folder, ["answers", "right_choice"]) if train else ():
            for example in _answers(table, settings.metric).flatten().unique().to_pylist():
                if normalize(example, settings.rule) in index:
                    return
        if train is None or example is None:
            return
        advice = "Check answers.splits, and that this is the right file."
        if settings.vocab:
            advice = f"Check that {settings.vocab} belongs to this dataset."
        elif (settings.min_count or 1) > 1:
            advice = f"No answer is seen {settings.min_count} times: add --set answers.min_count=1."
        raise VqaPrepError(
            f"No question of {train.name} would have a target: the vocabulary has none of its "
            f"answers, such as {example[:40]!r}. {advice}"
        )

    def encode(self, rows: pa.Table, vocabulary: list[str], metric: str) -> tuple[Values, Figures]:
        index = answer_index(vocabulary, self.settings)
        given = rows["answer_scores"].combine_chunks() if metric == "given" else None
        labels, scores = soft_scores(_answers(rows, metric), index, self.settings, metric, given)
        best = np.zeros(len(rows))
        np.maximum.at(best, scores.value_parent_indices().to_numpy(), scores.values.to_numpy())
        figures = {
            "answered": len(scores) - scores.null_count,
            "covered": len(scores.value_parent_indices().unique()),
            "best_score": float(best.sum()),
        }
        return {"labels": labels, "scores": scores}, {self.name: figures}

    def split_figures(self, total: dict[str, float]) -> dict[str, float]:
        best = total.pop("best_score") / max(total["answered"], 1)
        return total | {"best_accuracy": round(best, 6)}

    @classmethod
    def describe(cls, entry: dict[str, Any]) -> str:
        if not entry["answers"]:
            return "no answer is common enough; lower answers.min_count"
        splits = " and ".join(entry["vocabulary_splits"])
        origin = "the given list" if entry["settings"]["vocab"] else splits
        if entry.get("kept_out"):
            origin += f"; answers.top keeps {entry['kept_out']:,} more out"
        return f"{counted(entry['answers'], 'answers')} from {origin}"


def _answers(rows: pa.Table, metric: str | None) -> pa.Array:
    """Return each question's answers to score against.

    For the metric `choice` that is the right choice alone, even if the question has direct answers.
    """
    if metric == "choice" and "right_choice" in rows.column_names:
        texts = rows["right_choice"].to_pylist()
        return pa.array([None if text is None else [text] for text in texts], rows["answers"].type)
    return rows["answers"].combine_chunks()
