"""What a dataset's folder declares: its splits' files, and how their records are to be read.

Everything here is plain data, so a prepared folder stores it, and reading needs no `datasets`.
"""

import posixpath
import re
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass, field, replace
from itertools import islice
from typing import Any

import pyarrow as pa

from vqa_prep.core.errors import VqaPrepError
from vqa_prep.datasets.arrays import BATCH_ROWS
from vqa_prep.datasets.containment import escapes, outside_error
from vqa_prep.datasets.rows import Row
from vqa_prep.datasets.settings import InputSettings


@dataclass(frozen=True)
class Declared:
    """How to read one split of a dataset's folder. For any other input it is empty."""

    root: str = ""  # the dataset's folder
    labels: dict[str, Any] = field(default_factory=dict)  # by column; see `class_names`
    image_columns: list[str] = field(default_factory=list)  # those that the card calls images
    filters: list[Any] = field(default_factory=list)  # the card's, in pyarrow's form
    encoding: str = ""
    column_names: list[str] = field(default_factory=list)  # of a CSV file with no header
    # The rest is for the layout `imagefolder`, where metadata files name the pictures beside them.
    pictures: str = ""  # the folder that holds all of the split's metadata files
    picture_splits: dict[str, list[str]] = field(default_factory=dict)  # globs of pictures' names
    confined: bool = False  # the user gave no --images, so no name may leave `pictures`

    def stored(self) -> dict[str, Any]:
        """Return the fields that are set, as JSON values."""
        return {name: value for name, value in asdict(self).items() if value}

    def applied_to(self, settings: InputSettings) -> InputSettings:
        """Return the settings with the card's, where the user gave none."""
        columns = settings.columns or tuple(self.column_names)
        encoding = settings.encoding or self.encoding or None
        return replace(settings, encoding=encoding, columns=columns)

    @property
    def filter_columns(self) -> set[str]:
        # Filters are a list of conditions, or a list of such lists of which a row must meet one.
        groups = ([each] if isinstance(each[0], str) else each for each in self.filters)
        return {condition[0] for group in groups for condition in group}

    def records(self, records: Iterable[Any], where: str) -> Iterable[Any]:
        """Return the records that pass the card's filters, with class numbers as names."""
        if self.filters:
            records = self._filtered(iter(records), where)
        return (_named(each, self.labels, where) for each in records) if self.labels else records

    def _filtered(self, records: Iterator[Any], where: str) -> Iterator[Any]:
        import pyarrow.parquet as pq

        while batch := list(islice(records, BATCH_ROWS)):
            yield from (each for each in batch if not isinstance(each, dict))  # to be set aside
            batch = [each for each in batch if isinstance(each, dict)]
            present = self.filter_columns & set().union(*batch)
            cells = {name: [each.get(name) for each in batch] for name in present}
            try:
                table = pa.table(cells | {"": range(len(batch))})
                passed = table.filter(pq.filters_to_expression(self.filters))[""]
            except (pa.ArrowException, ValueError, TypeError) as error:
                why = str(error).partition("\n")[0]
                raise VqaPrepError(
                    f"{where}: the card's filters {self.filters} cannot be applied ({why}). "
                    "Mend the card, or name the data files and choose rows with --where."
                ) from None
            yield from (batch[number] for number in passed.to_pylist())

    def placed(self, rows: Iterable[Row], path: str) -> Iterator[Row]:
        """Yield the rows of the metadata file `path`, with names that start at `pictures`.

        A row also gets its picture's split, if the pictures' names are what divides the dataset.
        """
        from fsspec.utils import glob_translate

        prefix = posixpath.dirname(path).removeprefix(self.pictures).lstrip("/")
        patterns = {
            split: re.compile("|".join(map(glob_translate, globs)))
            for split, globs in self.picture_splits.items()
        }
        for number, row in enumerate(rows, 1):
            if name := row.get("image_name"):
                if self.confined and escapes(name):
                    what = f"{path}, record {number}: the picture {name!r}"
                    raise outside_error(what, posixpath.dirname(path))
                row["image_name"] = name if escapes(name) else posixpath.join(prefix, name)
                if row.get("image_id") == name:
                    row["image_id"] = row["image_name"]
            if patterns and "split" not in row:
                row["split"] = _split_of_picture(name, patterns, path) if name else None
            yield row


@dataclass(frozen=True)
class FoundSplit:
    """A split's files or globs, in the order of their rows."""

    paths: list[str]
    declared: Declared = field(default_factory=Declared)


@dataclass(frozen=True)
class Found:
    """The splits of an input, and what the summary says of the rest of it."""

    splits: dict[str, FoundSplit]
    notes: list[str] = field(default_factory=list)


def class_names(feature: Any) -> Any:
    """Return the ClassLabels in the JSON form of `datasets`' features, or None if there are none.

    A ClassLabel becomes its list of names, and a record a dict by field. A list becomes its item.
    """
    if isinstance(feature, list) and feature:
        return class_names(feature[0])
    if not isinstance(feature, dict):
        return None
    if isinstance(feature.get("_type"), str):
        is_label = feature["_type"] == "ClassLabel"
        return feature.get("names") if is_label else class_names(feature.get("feature"))
    return {key: names for key, inner in feature.items() if (names := class_names(inner))} or None


def _named(value: Any, labels: Any, where: str) -> Any:
    """Replace each class's number in a value by its name. -1 stands for no class."""
    if isinstance(value, list):
        return [_named(item, labels, where) for item in value]
    if isinstance(labels, dict):
        keys = labels.keys() & value.keys() if isinstance(value, dict) else ()
        return value | {k: _named(value[k], labels[k], where) for k in keys} if keys else value
    if isinstance(value, str) and value not in labels and re.fullmatch(r"-?[0-9]{1,9}", value):
        value = int(value)  # CSV has no types
    if type(value) not in (int, float) or value != value:  # a name already, or empty
        return value
    if value >= 0 and value not in range(len(labels)):
        raise VqaPrepError(
            f"{where} has the class number {value}, but its dataset names only {len(labels)} "
            "classes. Mend the ClassLabel in the dataset's features."
        )
    return labels[int(value)] if value >= 0 else None


def _split_of_picture(name: str, patterns: dict[str, re.Pattern[str]], path: str) -> str:
    splits = [split for split, pattern in patterns.items() if pattern.match(name)]
    if len(splits) != 1:
        raise VqaPrepError(
            f"{path}: the pictures' paths tell their splits, but {name} is in "
            f"{' and '.join(splits) or 'none'}. Add a `split` column or, to read the file as one "
            "split, name it in place of the folder and add --images."
        )
    return splits[0]
