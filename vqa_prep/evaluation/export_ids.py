"""Turn a trainer's predictions on an export back into the folder's own ids and answers.

An export's ids and spellings follow from the folder alone, so they are worked out again here.
"""

import re
from dataclasses import replace

from vqa_prep.core.logs import log
from vqa_prep.core.split_names import choose_split
from vqa_prep.evaluation.predictions import Predictions
from vqa_prep.interop.contents import Contents, Image
from vqa_prep.interop.trainers import lxmert
from vqa_prep.interop.trainers.spec import all_specs
from vqa_prep.interop.trainers.spellings import Spellings
from vqa_prep.interop.trainers.text import answer_rule
from vqa_prep.store.folder import Folder
from vqa_prep.store.manifest import ANSWERS, Manifest, read_manifest
from vqa_prep.store.reader import read_batches

_NO_ANSWER = "(the question was not exported)"


def from_export(predicted: Predictions, location: str, split: str | None) -> Predictions:
    """`location` is a prepared folder. Predictions of no export come back as they are."""
    folder = Folder(location)
    manifest = read_manifest(folder)
    split = choose_split(manifest.splits, split, location)
    predicted = _with_own_answers(predicted, folder, manifest)
    given = predicted.answers.keys()
    if predicted.by != "question id" or not re.fullmatch("[0-9]+", "".join(given)):
        return predicted
    batches = read_batches(folder, manifest, split, ["question_id"])
    own = {key for batch in batches for key in batch[0].cast("string").to_pylist()}
    if given >= own:
        return predicted
    limits = sorted({spec.id_limit for spec in all_specs().values()}, reverse=True)
    numberings = (_exported(location, split, limit) for limit in limits)
    exported = next((each for each in numberings if given <= each.keys()), None)
    if exported is None:
        return predicted

    answers = {exported[key][0]: answer for key, answer in predicted.answers.items()}
    is_minival = _is_minival(answers, dict(exported.values()))
    if any(key != exported[key][0] for key in given):
        if given <= own and len(given) < len(exported) and not is_minival:
            return predicted  # some of the folder's own ids, which an export happens to use too
        log.warning("Note: these are an export's question ids, which were mapped to the folder's.")
    if is_minival:
        log.warning(f"Note: only LXMERT's minival is scored: {lxmert.MINIVAL_ROWS:,} images.")
    elif left_out := own.difference(key for key, _ in exported.values()):
        log.warning(f"Note: {len(left_out):,} questions have no image, and count as wrong.")
        answers |= dict.fromkeys(left_out, _NO_ANSWER)
    return replace(predicted, answers=answers, is_part=is_minival)


def _exported(location: str, source: str, id_limit: int) -> dict[str, tuple[str, Image]]:
    """Map each exported question id to the folder's, and to the question's image."""
    contents = Contents(location, (), id_limit)
    return {
        str(row["number"]): (str(row["question_id"]), row["image"])
        for split in contents.all_splits
        if split.source == source
        for row in contents.questions(split)
    }


def _is_minival(answers: dict[str, str], images: dict[str, Image]) -> bool:
    """LXMERT predicts on no more of val than all the questions of a fixed number of images."""
    covered = {images[key] for key in answers}
    asked = sum(image in covered for image in images.values())
    return len(covered) == lxmert.MINIVAL_ROWS and len(answers) == asked < len(images)


def _with_own_answers(predicted: Predictions, folder: Folder, manifest: Manifest) -> Predictions:
    """A file is a trainer's only if every answer in it is one that this trainer can give."""
    given = set(predicted.answers.values())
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
