"""Turn a trainer's predictions on an export back into the folder's own ids and answers.

An export's ids and spellings follow from the folder alone, so they are worked out again here.
Nothing says which export a file came from. If its ids have two readings, it is refused.
"""

import re
from collections.abc import Set
from dataclasses import dataclass, replace

from vqa_prep.core.errors import VqaPrepError
from vqa_prep.core.logs import log
from vqa_prep.core.split_names import choose_split
from vqa_prep.evaluation.predictions import NULL, Predictions
from vqa_prep.interop.contents import Contents, Image
from vqa_prep.interop.trainers import lxmert
from vqa_prep.interop.trainers.spec import all_specs
from vqa_prep.interop.trainers.spellings import Spellings
from vqa_prep.interop.trainers.text import answer_rule
from vqa_prep.store.folder import Folder
from vqa_prep.store.manifest import ANSWERS, Manifest, read_manifest
from vqa_prep.store.reader import read_batches

_NO_ANSWER = "(the question was not exported)"
_SAFE_DIGITS = 9  # an id of this many digits is below every export's id limit


@dataclass(frozen=True, slots=True)
class _Question:
    own_id: str  # in the folder
    image: Image
    answered: bool


_Numbering = dict[str, _Question]  # a split's questions, by their ids in an export


def from_export(
    predicted: Predictions, location: str, split: str | None, needed: Set[str]
) -> Predictions:
    """Return the predictions with the ids and answers of the prepared folder at `location`.

    `needed` holds the folder's ids of the questions that will be scored. Predictions that come
    from no export are returned as they are.
    """
    folder = Folder(location)
    manifest = read_manifest(folder)
    split = choose_split(manifest.splits, split, location)
    predicted = _with_own_answers(predicted, folder, manifest)
    given = predicted.answers.keys()
    if predicted.by != "question id" or not re.fullmatch("[0-9]+", "".join(given)):
        return predicted
    batches = read_batches(folder, manifest, split, ["question_id"])
    own = {key for batch in batches for key in batch[0].cast("string").to_pylist()}
    # Small ids are replaced only if one clashes with another split's, and that one is not reused.
    if given >= own and all(len(key) <= _SAFE_DIGITS for key in own):
        return predicted
    numberings = _fitting_numberings(given, own, location, split)
    if not numberings:
        return predicted

    readings = {tuple(each[key].own_id for key in given) for each in numberings}
    if needed <= given <= own:
        readings.add(tuple(given))
    if len(readings) > 1:
        raise VqaPrepError(
            f"{predicted.source}: its question ids have two readings, because an export of "
            f"{location} gives the same ids to other questions of {split}. If they are an "
            f"export's, translate them with its question_ids_{split}.jsonl. Then score against "
            "the dataset's own file, in place of the folder."
        )
    return _with_own_ids(predicted, numberings[0], own)


def _fitting_numberings(
    given: Set[str], own: Set[str], location: str, split: str
) -> list[_Numbering]:
    """Return each numbering of an export from which the `given` ids could have come.

    Ids that the folder has too count as renumbered only if they are all that a trainer would
    predict: every answered question, or LXMERT's minival.
    """
    found = []
    for id_limit in sorted({spec.id_limit for spec in all_specs().values()}, reverse=True):
        numbering = _numbering(location, split, id_limit)
        if not given <= numbering.keys():
            continue
        is_unchanged = all(numbering[key].own_id == key for key in given)
        is_whole = all(key in given for key, question in numbering.items() if question.answered)
        if is_unchanged or not given <= own or is_whole or _is_minival(given, numbering):
            found.append(numbering)
    return found


def _numbering(location: str, source: str, id_limit: int) -> _Numbering:
    """Number a split's questions as an export with this id limit does."""
    contents = Contents(location, (), id_limit)
    return {
        str(row["number"]): _Question(
            str(row["question_id"]), row["image"], answered=bool(row.get("answers"))
        )
        for split in contents.all_splits
        if split.source == source
        for row in contents.questions(split, "answers")
    }


def _is_minival(given: Set[str], numbering: _Numbering) -> bool:
    """Tell whether the ids are all the questions of 5,000 images, in a split that has more."""
    covered = {numbering[key].image for key in given}
    asked = sum(question.image in covered for question in numbering.values())
    return len(covered) == lxmert.MINIVAL_ROWS and len(given) == asked < len(numbering)


def _with_own_ids(predicted: Predictions, numbering: _Numbering, own: Set[str]) -> Predictions:
    """Replace an export's ids by the folder's. Questions that it left out get a wrong answer."""
    answers = {numbering[key].own_id: answer for key, answer in predicted.answers.items()}
    if list(answers) != list(predicted.answers):
        log.warning("Note: these are an export's question ids, which were mapped to the folder's.")
    is_minival = _is_minival(predicted.answers.keys(), numbering)
    if is_minival:
        log.warning(f"Note: only LXMERT's minival is scored: {lxmert.MINIVAL_ROWS:,} images.")
    elif left_out := own - {question.own_id for question in numbering.values()}:
        log.warning(f"Note: {len(left_out):,} questions have no image, and count as wrong.")
        answers |= dict.fromkeys(left_out, _NO_ANSWER)
    return replace(predicted, answers=answers, is_part=is_minival)


def _with_own_answers(predicted: Predictions, folder: Folder, manifest: Manifest) -> Predictions:
    """Undo an export's respelling of answers.

    A file counts as a trainer's only if every answer in it is one that this trainer can give.
    """
    given = set(predicted.answers.values()) - {NULL}
    vocabulary = folder.read_json(ANSWERS) if manifest.has(ANSWERS) else []
    if given <= set(vocabulary):
        return predicted
    for habits in filter(None, (spec.answer_habits for spec in all_specs().values())):
        spelt = Spellings(vocabulary, answer_rule(manifest), habits)
        back = spelt.way_back()
        if given <= {*spelt.predictions, "<unk>"} and (found := sorted(given & back.keys())):
            log.warning(
                f"Note: answers are spelt as in an export for {habits.name}, so {found[0]!r} is "
                f"read as {back[found[0]]!r}."
            )
            answers = {key: back.get(answer, answer) for key, answer in predicted.answers.items()}
            return replace(predicted, answers=answers)
    return predicted
