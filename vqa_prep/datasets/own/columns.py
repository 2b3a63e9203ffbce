"""Find the columns of a user's table, whatever their letter case and spacing."""

import re
from collections.abc import Sequence
from dataclasses import replace

from vqa_prep.core.errors import VqaPrepError
from vqa_prep.datasets.record_fields import fold
from vqa_prep.datasets.settings import InputSettings

# For each role, the names that it goes by, best first.
USUAL_NAMES = {
    "question": ("question",),
    "image": (
        *("image", "image_name", "image_path", "image_file", "image_filename"),
        *("file_name", "img", "img_name", "img_path", "images"),
    ),
    "image_id": ("image_id", "img_id"),
    "answers": ("answers",),
    "answer": ("answer",),
    "id": ("question_id", "qid", "id"),
    "split": ("split",),
    "question_type": ("question_type",),
    "answer_type": ("answer_type",),
    # Only beside choices: the right one, as an index or a letter.
    "right_choice": (
        *("correct_choice_idx", "correct_choice", "correct_option", "correct_index"),
        *("answer_idx", "answer_index", "answer_key"),
    ),
}
_ANSWER_LIKE = re.compile(
    "(answer|label|target|response|truth|correct)(?!.*(ids?|type|able|choices)$)|^(ans|gt)$"
)
_CHOICE_LIST = re.compile(
    "(answer|multiple|multi|mc)?(choice|option|candidate|alternative)(s|s?list|texts|answers)"
    "|answer(texts|set)"
)
_ONE_CHOICE = re.compile("(option|choice)[a-h0-9]|[a-h]")


def named_columns(settings: InputSettings) -> dict[str, str]:
    """Return the name that the user gave for each role."""
    named = {
        "question": settings.question_column,
        "image": settings.image_column,
        "id": settings.id_column,
        "split": settings.split_column,
        "group": settings.split_by,
    }
    if settings.answer_column is not None:
        single = fold(settings.answer_column) == "answer"
        named["answer"] = settings.answer_column if single else ""
        named["answers"] = "" if single else settings.answer_column
    return {role: name for role, name in named.items() if name is not None}


def find_columns(header: Sequence[str], settings: InputSettings, where: str) -> dict[str, str]:
    """Return the header's name for each role that it has."""
    named = named_columns(settings)
    taken = {fold(name) for role, name in named.items() if role != "group"}
    found = {}
    for role in (*USUAL_NAMES, "group"):
        usual = [name for name in USUAL_NAMES.get(role, ()) if fold(name) not in taken]
        if role == "right_choice" and not choice_columns(header):
            continue
        for name in filter(None, [named[role]] if role in named else usual):
            matches = [column for column in header if fold(column) == fold(name)]
            if role in named and matches.count(name) == 1:
                matches = [name]
            if len(matches) > 1:
                raise VqaPrepError(
                    f"{where} has {len(matches)} columns called {name!r}. Rename all but one."
                )
            if matches:
                found[role] = matches[0]
                break
    return found


def for_imagefolder(settings: InputSettings, header: Sequence[str]) -> InputSettings:
    """Return the settings with the column that names a metadata file's pictures: `*file_name`."""
    named = [name for name in header if re.fullmatch("(.+_)?file_names?", name)]
    if settings.image_column is not None or len(named) != 1:
        return settings
    is_found = find_columns(header, settings, "The metadata").get("image") == named[0]
    return settings if is_found else replace(settings, image_column=named[0])


def require_columns(header: Sequence[str], settings: InputSettings, where: str) -> None:
    """Stop if the table lacks a column that the user named, or has nothing to read."""
    found = find_columns(header, settings, where)
    listed = ", ".join(repr(name[:40]) for name in header[:20]) or "none"
    for role, name in named_columns(settings).items():
        if name and role not in found:
            raise VqaPrepError(f"{where} has no column {name!r}. Its columns are: {listed}.")
    if not found.keys() & {"question", "answer", "answers"}:
        raise VqaPrepError(
            f"{where} has no column 'question'. Its columns are: {listed}. "
            "Add a header, or name the column with --question-column."
        )


def unread_answers(header: Sequence[str], settings: InputSettings, where: str) -> str | None:
    """Return a column that looks like answers, if the table would be read without any."""
    found = find_columns(header, settings, where)
    if settings.answer_column is not None or found.keys() & {"answer", "answers", "right_choice"}:
        return None
    unused = (name for name in header if name not in found.values())
    return next((name for name in unused if _ANSWER_LIKE.search(fold(name))), None)


def choice_columns(header: Sequence[str]) -> list[str]:
    """Return the column of a question's choices, or one column for each choice in their order."""
    if whole := [name for name in header if _CHOICE_LIST.fullmatch(fold(name))]:
        return whole[:1]
    single = [name for name in header if _ONE_CHOICE.fullmatch(fold(name))]
    return sorted(single, key=fold) if len(single) > 1 else []
