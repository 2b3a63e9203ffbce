"""`vqa-prep export`: write a prepared folder as the files that another trainer loads."""

import threading
from collections.abc import Iterator
from concurrent.futures import CancelledError
from contextlib import closing, nullcontext
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from vqa_prep.core import files
from vqa_prep.core.errors import UsageError, VqaPrepError
from vqa_prep.core.logs import log
from vqa_prep.core.progress import progress
from vqa_prep.core.version import __version__
from vqa_prep.interop.contents import COCO_NAMES, Contents, ExportSplit
from vqa_prep.interop.encoding import json_lines_file
from vqa_prep.interop.formats import SHARED_OPTIONS, ExportOptions
from vqa_prep.interop.target import Output, Target, one_at_a_time
from vqa_prep.interop.trainers.advice import Advice
from vqa_prep.interop.trainers.features import require_regions
from vqa_prep.interop.trainers.spec import ExportSpec, all_specs, export_spec


@dataclass(frozen=True)
class Exported:
    """What an export wrote, for the command to print."""

    root: Path
    names: list[str]
    bytes: int
    images: int
    questions: int
    advice: Advice | None  # None for a single TSV, or a format without `advise`


def export_folder(
    format: str,
    folder: files.Location,
    target: files.Location,
    options: ExportOptions | None = None,
    *,
    overwrite: bool = False,
) -> Exported:
    """Export a prepared folder into the folder `target`.

    A format whose spec has `one_file` writes a single file if `target` ends in `.tsv`.
    """
    spec, options = export_spec(format), options or ExportOptions()
    _check_options(format, spec, options)
    root = _check_target(format, spec, folder, target)
    pictures = spec.is_chat or ("images" in spec.options and options.images)
    contents = Contents(
        folder, options.splits, spec.id_limit, regions=not spec.is_chat, pictures=pictures
    )
    with closing(contents.pictures) if contents.pictures else nullcontext():
        return _export(format, contents, root, options, overwrite)


def _export(
    format: str, contents: Contents, root: Path, options: ExportOptions, overwrite: bool
) -> Exported:
    spec = export_spec(format)
    _check_questions(contents)
    if not spec.has_text:
        require_regions(contents, format)
    one_file = spec.one_file if root.suffix == ".tsv" and not root.is_dir() else None
    if one_file:
        outputs = [one_file(contents, options, root.name)]
        if any(str(i.id) != str(i.key or i.number) != contents.stem(i) for i in contents.images):
            outputs.append(replace(_image_ids(contents), name=f"{root.stem}.image_ids.jsonl"))
        root = root.parent
    else:
        outputs = spec.plan(contents, options)
        if not spec.keeps_ids:
            outputs += _id_tables(contents, spec)
        if spec.has_text and not spec.keeps_ids:
            _report_odd_splits(contents, format)

    inputs = [entry.sha256 for entry in contents.manifest.files]
    inputs += [files.sha256(options.minival)] if options.minival else []
    with one_at_a_time(root):
        # A single TSV counts as a format of its own, so it replaces no other export beside it.
        kind = f"{format}-{files.fingerprint(outputs[0].name)}" if one_file else format
        origin = files.fingerprint(inputs, asdict(replace(options, splits=())))
        place = Target(root, kind, origin, files.fingerprint(__version__, inputs, asdict(options)))
        whole = bool(one_file) or spec.is_chat or not options.splits
        written = place.check(outputs, overwrite, whole)
        _stage(contents, place, written, spec.progress_unit)
        size = place.publish(written)
    with_text = spec.has_text and not one_file
    images = {image for split in contents.splits for image in split.images}
    questions = sum(split.rows for split in contents.splits)
    has_images = contents.has_regions or contents.pictures
    return Exported(
        root=root,
        names=[output.name for output in written],
        bytes=size,
        images=len(images if with_text else contents.images) if has_images else 0,
        questions=questions if with_text and "question" in contents.columns else 0,
        advice=spec.advise(contents, options, root) if spec.advise and not one_file else None,
    )


def _stage(contents: Contents, place: Target, outputs: list[Output], unit: str) -> None:
    """Write the outputs that no earlier run finished, and show the progress."""
    pending = place.pending(outputs)
    total = sum(output.images for output in outputs)
    done = total - sum(output.images for output in pending)
    bar = progress("export", total, unit, done) if total else nullcontext(contents.on_read)
    with bar as advance:
        counting = threading.Lock()

        def on_read(count: int) -> None:
            if place.is_stopping.is_set():  # or Ctrl-C would wait for each thread's whole file
                raise CancelledError
            with counting:
                advance(count)

        contents.on_read = on_read
        place.stage(pending)


def _check_options(format: str, spec: ExportSpec, options: ExportOptions) -> None:
    """Refuse an option that only other formats read."""
    if options.shard_size is not None and options.shard_size < 1:
        raise UsageError(f"shard_size is {options.shard_size}, but must be 1 or more.")
    for option, value in asdict(options).items():
        if value is not None and option not in (*SHARED_OPTIONS, *spec.options):
            owners = " and ".join(name for name, s in all_specs().items() if option in s.options)
            raise UsageError(f"--{option.replace('_', '-')} is for {owners}, not for {format}.")


def _check_target(
    format: str, spec: ExportSpec, folder: files.Location, target: files.Location
) -> Path:
    """Return the absolute path of `-o`, or refuse a place that this export cannot write to."""
    if files.is_url(location := files.absolute(target)):
        raise UsageError(f"-o {target}: trainers read local files, so give a local path.")
    root = Path(location)
    if location == files.absolute(folder):
        raise UsageError("-o is the prepared folder itself. Give the export a folder of its own.")
    if root.is_file() and not (spec.one_file and root.suffix == ".tsv"):
        raise UsageError(f"-o {target} is a file, but {format} writes a folder.")
    return root


def _check_questions(contents: Contents) -> None:
    """Refuse a folder with nothing to export, and count the questions that lack an image."""
    if contents.pictures and not contents.all_splits:
        raise VqaPrepError(
            f"{contents.folder} has no question with a picture. Prepare it with both, as in "
            "`vqa-prep prepare qa.csv --images photos -o DIR --stages images,answers`."
        )
    if not contents.all_splits:
        raise VqaPrepError(
            f"{contents.folder} has neither regions nor questions with image ids, so a trainer "
            "could not use it. Prepare it with its images."
        )
    kept = {split.source: split.rows for split in contents.all_splits}
    for name, about in contents.manifest.splits.items():
        if left := about["rows"] - kept.get(name, 0):
            lack = "picture" if contents.pictures else "image id"
            lack = "regions" if contents.has_regions else lack
            log.warning(f"Note: {left:,} questions of {name} have no {lack}, and are left out.")


def _image_ids(contents: Contents) -> Output:
    """Return the file that maps each exported image back to the dataset's id and name."""

    def records() -> Iterator[dict[str, Any]]:
        for image in contents.images:
            key = {"exported_name": image.key} if image.key else {}
            yield {"exported_id": image.number, **key, "image_id": image.id, "name": image.name}

    return json_lines_file("image_ids.jsonl", records)


def _question_ids(contents: Contents, split: ExportSplit) -> Iterator[dict[str, Any]]:
    for row in contents.questions(split):
        yield {"exported_id": row["number"], "question_id": row["question_id"]}


def _id_tables(contents: Contents, spec: ExportSpec) -> list[Output]:
    """Return the files that map exported ids back, and say which ids were changed."""
    outputs = [_image_ids(contents)]
    changed = sum(str(image.id) != str(image.number) for image in contents.images)
    if changed and not spec.names_images:
        log.warning(
            f"Note: {changed:,} images needed a new integer id; image_ids.jsonl maps them back."
        )
    for split in contents.splits if spec.has_text else ():
        if split.start is not None or split.text_ids:
            name = f"question_ids_{split.name}.jsonl"
            log.warning(
                f"Note: the questions of {split.name} needed new ids. `vqa-prep evaluate` maps "
                f"them back, and so does {name}."
            )
            outputs.append(json_lines_file(name, partial(_question_ids, contents, split)))
    return outputs


def _report_odd_splits(contents: Contents, format: str) -> None:
    """Warn of each split whose name the trainer does not know."""
    for split in contents.splits:
        if split.name not in COCO_NAMES:
            log.warning(
                f"Note: {format} knows the splits train, val and test. To load {split.name} as "
                f"one of them, export it with --splits {split.source}=val, for example."
            )
