"""Find the columns of a user's table, whatever their letter case and spacing."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from string import ascii_lowercase
from typing import Any

from vqa_prep.core.errors import VqaPrepError
from vqa_prep.datasets.for_scoring import TRUTH
from vqa_prep.datasets.record_fields import fold
from vqa_prep.datasets.settings import InputSettings

# For each role, the names that it goes by, best first.
USUAL_NAMES = {
    "question": ("question",),
    "image": (
        *("image", "image_name", "image_path", "image_file", "image_filename"),
        *("file_name", "img", "img_name", "img_path", "images", "image_1"),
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
_ONE_CHOICE = re.compile("(option|choice)([a-z]|[0-9]{1,2})|[a-h]")
_NUMBERED_IMAGE = re.compile("image[0-9]{1,2}")
_ID_LIKE = ("questionid", "qid", "id", "index", "idx", "uid", "uuid", "sampleid")
_EXPLAINING = re.compile("detail|expla|reason|rational|full|long|score|conf|source")


class MissingColumn(VqaPrepError):
    """The error for a table that lacks a column which the user named."""

    role = ""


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


def with_truth_column(settings: InputSettings, header: Sequence[str], where: str) -> InputSettings:
    """Name a column such as `ground_truth` as the answers, if the table has no usual one."""
    found = find_columns(header, settings, where)
    if settings.answer_column is not None or found.keys() & {"answer", "answers", "right_choice"}:
        return settings
    named = [name for name in header if TRUTH.fullmatch(fold(name))]
    return replace(settings, answer_column=named[0]) if len(named) == 1 else settings


def require_columns(
    header: Sequence[str], settings: InputSettings, where: str, record: Any
) -> None:
    """Stop if the table lacks a column that the user named, or has nothing to read.

    `record` is one of its records, in which the message may find nested columns to suggest.
    """
    found = find_columns(header, settings, where)
    listed = ", ".join(repr(name[:40]) for name in header[:20]) or "none"
    for role, name in named_columns(settings).items():
        if name and role not in found:
            error = MissingColumn(f"{where} has no column {name!r}. Its columns are: {listed}.")
            error.role = role
            raise error
    if found.keys() & {"question", "answer", "answers"}:
        return
    advice = "Add a header, or name the column with --question-column."
    if "question" in (nested := _nested_columns(record)):
        options = " ".join(f"--{role}-column {path}" for role, path in nested.items())
        advice = f"Its records are nested. To read them, add {options}"
    raise VqaPrepError(f"{where} has no column 'question'. Its columns are: {listed}. {advice}")


def unread_answers(
    header: Sequence[str], settings: InputSettings, where: str, record: Any
) -> str | None:
    """Return the column that looks most like answers, if the table would be read without any."""
    found = find_columns(header, settings, where)
    if settings.answer_column is not None or found.keys() & {"answer", "answers", "right_choice"}:
        return None
    likely = [n for n in header if n not in found.values() and _ANSWER_LIKE.search(fold(n))]
    if not likely and "." in found.get("question", ""):
        return _nested_columns(record).get("answer")
    return min(likely, key=lambda name: bool(_EXPLAINING.search(fold(name))), default=None)


def _nested_columns(record: Any) -> dict[str, str]:
    """Return the paths inside a record that seem to lead to its question, image and answer."""
    leaves = [(path, fold(name)) for path, name in _leaves(record, "", "") if "." in path]
    found = {
        role: [path for path, name in leaves if name in map(fold, USUAL_NAMES[role])]
        for role in ("question", "image")
    }
    found["answer"] = [
        *(path for path, name in leaves if name in ("answer", "answers")),
        *(path for path, name in leaves if re.search(r"\.value\.(text|choices)$", path)),
    ]
    # Label Studio keeps a model's guesses beside the answers, in the same form.
    found["answer"] = [p for p in found["answer"] if not p.startswith(("predictions", "drafts"))]
    return {role: paths[0] for role, paths in found.items() if paths}


def _leaves(value: Any, path: str, name: str) -> Iterator[tuple[str, str]]:
    """Yield the path and the name of each plain value, or list of them, inside a record."""
    if isinstance(value, list) and any(isinstance(item, dict) for item in value):
        value = dict(enumerate(value))
    if not isinstance(value, dict):
        yield path[1:], name
    elif isinstance(value.get("from_name"), str) and isinstance(value.get("value"), dict):
        # A result of Label Studio, which is named after its field in the form.
        for key in value["value"].keys() & {"text", "choices", "number"}:
            yield f"{path[1:]}.value.{key}", value["from_name"]
    else:
        for key, inner in value.items():
            yield from _leaves(inner, f"{path}.{key}", str(key))


def choice_columns(header: Sequence[str]) -> list[str]:
    """Return the column of a question's choices, or one column for each choice in their order."""
    if whole := [name for name in header if _CHOICE_LIST.fullmatch(fold(name))]:
        return whole[:1]
    names = {fold(name): name for name in header}
    single = [name for name in names if _ONE_CHOICE.fullmatch(name)]
    for before, letter in pairwise(ascii_lowercase[7:]):
        if before in single and letter in names:  # a lone `x` or `y` is no choice
            single.append(letter)
    single.sort(key=lambda name: (len(name), name))
    return [names[name] for name in single] if len(single) > 1 else []


def image_columns(header: Sequence[str], settings: InputSettings, where: str) -> list[str]:
    """Return the column of images or, as in MMMU, all of `image_1`, `image_2` and so on."""
    found = find_columns(header, settings, where).get("image")
    if found and settings.image_column is None and _NUMBERED_IMAGE.fullmatch(fold(found)):
        return [name for name in header if _NUMBERED_IMAGE.fullmatch(fold(name))]
    return [found] if found else []


def spare_id_columns(header: Sequence[str], settings: InputSettings, where: str) -> list[str]:
    """Return the columns that could be ids in place of the id column or, without one, `index`."""
    found = find_columns(header, settings, where)
    names = _ID_LIKE if "id" in found else ("index",) if settings.id_column is None else ()
    return [name for name in header if fold(name) in names and name not in found.values()]
