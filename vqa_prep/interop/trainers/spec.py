"""The description of an export format, which the format's module gives as its `SPEC`."""

from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path

from vqa_prep.core.errors import UsageError
from vqa_prep.interop.contents import Contents
from vqa_prep.interop.formats import EXPORTS, ExportOptions
from vqa_prep.interop.ids import ANY_ID
from vqa_prep.interop.target import Output
from vqa_prep.interop.trainers.advice import Advice
from vqa_prep.interop.trainers.spellings import Habits


@dataclass(frozen=True)
class ExportSpec:
    """All that `export` and `evaluate` know about one format."""

    # Returns the files to write, and refuses features that the trainer cannot use.
    plan: Callable[[Contents, ExportOptions], list[Output]]
    # Given the export's folder, returns the commands that train on it.
    advise: Callable[[Contents, ExportOptions, Path], Advice] | None = None
    # Given a name, returns one TSV of all images. Only with it does `-o FILE.tsv` work.
    one_file: Callable[[Contents, ExportOptions, str], Output] | None = None
    options: tuple[str, ...] = ()  # its own fields of ExportOptions, beside SHARED_OPTIONS
    id_limit: int = ANY_ID  # an id from this number up is replaced by a smaller one
    has_text: bool = True  # False: it holds only features, so the folder must have regions
    # True: it holds pictures in place of regions, and replaces an earlier export whole.
    is_chat: bool = False
    keeps_ids: bool = False  # True: it writes the dataset's own ids, and takes any split name
    names_images: bool = False  # True: it identifies an image by name, and not by number
    answer_habits: Habits | None = None  # how the trainer rewrites answers, for `evaluate` to undo
    progress_unit: str = "images"  # what the progress bar counts


def export_spec(format: str) -> ExportSpec:
    """Import a format's module, and return its spec."""
    if format not in EXPORTS:
        raise UsageError(f"There is no export {format!r}. Choose one of {', '.join(EXPORTS)}.")
    spec: ExportSpec = import_module(EXPORTS[format]).SPEC
    return spec


def all_specs() -> dict[str, ExportSpec]:
    """Return every format's spec by its name."""
    return {format: export_spec(format) for format in EXPORTS}
