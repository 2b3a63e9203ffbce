"""Score the answers that a model could give without looking at any picture."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from vqa_prep.answers.metrics import given_score, percent, title_of
from vqa_prep.answers.normalize import normalize
from vqa_prep.answers.scoring import accuracies
from vqa_prep.core.split_names import is_training
from vqa_prep.report import limits
from vqa_prep.report.rows import answer_rule, read_texts, right_answers
from vqa_prep.store.folder import Folder
from vqa_prep.store.manifest import Manifest
from vqa_prep.store.reader import read_batches

_ANSWERS = ["answers", "right_choice", "answer_scores"]


@dataclass(frozen=True)
class BlindScore:
    """What one split scores on the commonest training answer to each of its queries."""

    split: str
    metric: str  # its title
    score: float  # a percentage, as `evaluate` rounds it
    seen: float  # the share of its questions whose query is answered in training


def blind_scores(folder: Folder, manifest: Manifest) -> list[BlindScore]:
    """Return the blind score of each answered split that is not trained on.

    In a folder without layouts, a question's text stands in for its query.
    """
    answered = [
        n for n, split in manifest.splits.items() if split.get("answers", {}).get("answered")
    ]
    training = [*filter(is_training, answered)]
    # A-OKVQA's metric leaves out the difficult questions, which a folder does not record.
    scored = [
        name
        for name in answered
        if not name.startswith("train")
        and manifest.splits[name].get("metric", "aokvqa") != "aokvqa"
    ][: limits.SPLITS]
    if not training or not scored:
        return []
    key = "query" if "layouts" in manifest.stages else "question"
    queries = {split: read_texts(folder, manifest, split, key) for split in scored}
    chunks = [chunk for each in queries.values() for chunk in each.chunks]
    wanted = pa.chunked_array(chunks).unique().drop_null()
    commonest, overall = _commonest(folder, manifest, training, key, wanted)
    results = []
    for split, own in queries.items():
        guesses = commonest.take(pc.index_in(own, wanted))
        seen = 1 - guesses.null_count / len(guesses)
        results.append(
            BlindScore(split, *_score(folder, manifest, split, guesses.fill_null(overall)), seen)
        )
    return results


def _commonest(
    folder: Folder, manifest: Manifest, splits: list[str], key: str, wanted: pa.Array
) -> tuple[pa.Array, str]:
    """Return the answer with the most votes for each wanted query, or null; and that of all.

    Of answers with equally many votes, the first in string order wins.
    """
    numbers: dict[str, int] = {}  # of the normalised answers
    tallies = []
    for split in splits:
        rule, start = answer_rule(manifest, split), 0
        is_choice = manifest.splits[split].get("metric") == "choice"
        places = pc.index_in(read_texts(folder, manifest, split, key), wanted)
        queries = places.fill_null(len(wanted)).to_numpy()  # the others share one more number
        for batch in read_batches(folder, manifest, split, _ANSWERS[:2]):
            lists = right_answers(batch, is_choice)
            spellings = lists.flatten().dictionary_encode()
            forms = (normalize(text, rule) for text in spellings.dictionary.to_pylist())
            own = np.array([numbers.setdefault(form, len(numbers)) for form in forms], np.int64)
            asked = queries[start + lists.value_parent_indices().to_numpy()].astype(np.int64)
            pairs = asked << 32 | own[spellings.indices.to_numpy()]
            tallies.append(np.unique(pairs, return_counts=True))
            start += len(batch)
    pairs, pair_of = np.unique(np.concatenate([each for each, _ in tallies]), return_inverse=True)
    votes = np.bincount(pair_of, np.concatenate([counts for _, counts in tallies]))
    texts = pa.array(numbers, pa.string())
    asked, answers, order = pairs >> 32, pairs.astype(np.int32), pc.rank(texts).to_numpy()
    ranked = np.lexsort((order[answers], -votes, asked))
    seen, first = np.unique(asked[ranked], return_index=True)
    best = np.full(len(wanted) + 1, -1)
    best[seen] = answers[ranked[first]]
    overall = np.lexsort((order, -np.bincount(answers, votes)))[0]
    return texts.take(pa.array(best, mask=best < 0)), texts[overall].as_py()


def _score(
    folder: Folder, manifest: Manifest, split: str, guesses: pa.ChunkedArray
) -> tuple[str, float]:
    """Return the title of a split's metric, and its score for one guess a question."""
    metric, rule = manifest.splits[split]["metric"], answer_rule(manifest, split)
    scores: list[float] = []
    start = most_answers = 0
    for whole in read_batches(folder, manifest, split, _ANSWERS):
        is_answered = whole["answers"].is_valid()
        batch, own = whole.filter(is_answered), guesses.slice(start, len(whole)).filter(is_answered)
        answers = right_answers(batch, metric == "choice")
        if metric == "given":
            given = answers.to_pylist(), batch["answer_scores"].to_pylist()
            scores += map(partial(given_score, rule=rule), own.to_pylist(), *given)
        else:
            scores += accuracies(own.to_pylist(), pa.chunked_array([answers]), metric, rule)
        most_answers = max(most_answers, pc.max(pc.list_value_length(answers)).as_py() or 0)
        start += len(whole)
    # As in `evaluate`, a question that was set aside scores 0.
    lost = sum(bad.kind == "question" and bad.split == split for bad in manifest.set_aside)
    return title_of(metric, most_answers == 1), percent(scores + [0.0] * lost)
