"""The one rule for naming splits, whether a name comes from a file, a column, a config or you."""

import posixpath
import re
import unicodedata
from collections.abc import Collection, Iterable, Sequence

from vqa_prep.core.errors import UsageError
from vqa_prep.core.globs import SHARD_NUMBER

_ENDING = "(?:_?(?:set|split|data))?"
_SPELLINGS = {
    "train": f"train(?:ing)?{_ENDING}",
    "test_dev": f"test_?dev{_ENDING}",
    "val": f"(?:val|valid|validate|validation|dev|devel|development){_ENDING}",
    "test": f"test(?:ing)?{_ENDING}",
}
USUAL_SPLITS = tuple(_SPELLINGS)
_NO_SPLIT = ("data", "part", "shard", "chunk")  # what shards are called when they name no split
FORM = "up to 60 Latin letters and digits, other than `all`"


def clean_name(value: object) -> str | None:
    """Return a name that suits a file and Hugging Face's `datasets`, or None if there is none."""
    name = _words(value) if isinstance(value, str) else ""
    return name if re.fullmatch("[a-z0-9_]{1,60}", name) and name != "all" else None


def usual_name(name: str) -> str:
    """Return a clean name's usual spelling: `train` for `trainset`, `val` for `dev`, or itself."""
    return next((usual for usual, words in _SPELLINGS.items() if re.fullmatch(words, name)), name)


def name_splits(
    names: Iterable[str], stored: Collection[str] = (), taken: Collection[str] = ()
) -> dict[str, str]:
    """Map each of an input's split names to its name in the folder, which is its usual form.

    A name stays as it is if it is `stored` already, or if its usual form is `taken` by another
    input or wanted by another name of this one.
    """
    names = list(dict.fromkeys(names))
    chosen = {name: name for name in names}
    for name in names:
        usual = usual_name(name)
        if name in stored or usual in taken or usual in chosen.values():
            continue
        rivals = [other for other in names if usual_name(other) == usual and other not in stored]
        if rivals == [name]:
            chosen[name] = usual
    return chosen


def find_split(name: str, splits: Collection[str]) -> str:
    """Return the split that `name` means: a folder's `val` also answers to `validation`."""
    if name in splits:
        return name
    clean = clean_name(name) or name
    return next((each for each in (clean, usual_name(clean)) if each in splits), name)


def choose_split(splits: Collection[str], wanted: str | None, location: str) -> str:
    """Return the one of an input's splits that `wanted` means however spelt, or the only one."""
    if wanted is None and len(splits) == 1:
        return next(iter(splits))
    spellings = {usual_name(clean_name(s) or s): s for s in splits} | {s: s for s in splits}
    if wanted is None or (wanted := find_split(wanted, spellings)) not in spellings:
        raise UsageError(f"{location} has the splits {', '.join(splits)}. Name one with --split.")
    return spellings[wanted]


def is_training(name: str) -> bool:
    """Return whether a split is for training alone, as `train_extra` is and `trainval` is not."""
    return name.startswith("train") and not re.search("val|dev|test", name)


def counted_splits(named: Sequence[str], present: list[str], fall_back: bool = True) -> list[str]:
    """Return the splits that build a vocabulary: those `named`, the training splits, or all."""
    wanted = [find_split(name, present) for name in named] or [*filter(is_training, present)]
    found = [name for name in present if name in wanted]
    if found or not fall_back:
        return found
    return [name for name in present if name.startswith("train")] or present


def guess_split(location: str) -> str:
    """Return the split that a file's name, or its folder's whole name, tells; or else train."""
    folder, name = posixpath.split(location.rstrip("/"))
    words = _words(re.sub("(?<=[a-z])(?=[A-Z])", "_", name)).replace("trainval", "train")
    for split, spellings in _SPELLINGS.items():
        if re.search(rf"(?<![a-z])(?:{spellings})(?![a-z])", words):
            return split
    by_folder = usual_name(_words(posixpath.basename(folder)))
    is_generic = re.match(r"(questions|answers)\.", name.lower())  # COCO-QA and easy-VQA
    return by_folder if is_generic and by_folder in _SPELLINGS else "train"


def split_of_file(path: str, by_folder: bool = False) -> str:
    """Return the split of a file that may be a shard: `SPLIT-00000-of-00004` or `SPLIT/0000`.

    With `by_folder`, any file in a folder called `val` or `test` is in that split.
    """
    folder, name = posixpath.split(path)
    number = SHARD_NUMBER.search(name)
    if number and (prefix := clean_name(name[: number.start()])) and prefix not in _NO_SPLIT:
        if usual_name(prefix) in USUAL_SPLITS or prefix.startswith((*USUAL_SPLITS, "eval")):
            return usual_name(prefix)
    elif number or re.fullmatch(r"(\d+|metadata)\..*", name):
        return guess_split(posixpath.basename(folder))
    split, around = guess_split(path), usual_name(_words(posixpath.basename(folder)))
    return around if by_folder and split == "train" and around in USUAL_SPLITS else split


def _words(text: str) -> str:
    letters = (c for c in unicodedata.normalize("NFKD", text) if not unicodedata.combining(c))
    return re.sub(r"[\W_]+", "_", "".join(letters).lower()).strip("_")
