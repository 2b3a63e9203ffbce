"""Copy the questions and vocabularies of a prepared folder, the *template*, into another folder.

The copy gets the template's sources, already read. So it needs no file of questions, and later
commands treat it as they would treat the template.
"""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import asdict, fields, replace
from functools import cache
from pathlib import PurePosixPath
from typing import Any

import pyarrow as pa

from vqa_prep.core import files
from vqa_prep.core.errors import UsageError, VqaPrepError
from vqa_prep.core.streams import input_exists
from vqa_prep.datasets import kept
from vqa_prep.datasets.arrays import COLUMNS
from vqa_prep.engine.splits import Split, SplitSource
from vqa_prep.engine.stage import StageRecord, VocabularyFile
from vqa_prep.engine.vocabulary import Vocabulary, copy_path, write_vocabulary_file
from vqa_prep.engine.workspace import Workspace, read_table
from vqa_prep.jobs.inputs import note_path, write_chunk
from vqa_prep.jobs.job import job_of
from vqa_prep.store.folder import WORK, Folder
from vqa_prep.store.image_table import read_image_table
from vqa_prep.store.manifest import FileEntry, Manifest, read_manifest
from vqa_prep.store.publishing import is_prepared
from vqa_prep.store.reader import read_list
from vqa_prep.store.receipts import record
from vqa_prep.store.region_files import open_region_file


def find_template(locations: Sequence[str]) -> str | None:
    """Return the prepared folder that is given as the source, or None if there is none."""
    for location in (
        each for each in locations if each and input_exists(each) and files.is_dir(each)
    ):
        if is_prepared(folder := Folder(location)):
            if len(locations) > 1:
                raise UsageError(
                    f"{location} is a prepared folder, and goes alone. Add the other files to the "
                    "new folder with a second command."
                )
            return folder.root
    return None


def template_inputs(
    manifest: Manifest, images: str | None, by_split: Mapping[str, str]
) -> tuple[dict[str, SplitSource], str | None]:
    """Return a template's sources, and its first place of images that have no questions.

    `images` is the new place of all its image files, and `by_split` has those of single splits.
    """
    job = job_of(manifest)
    places = {manifest.splits[name]["origin"]: files.absolute(p) for name, p in by_split.items()}
    sources = {
        origin: source
        if source.embeds
        else replace(source, images=places.get(origin) or images or source.images)
        for origin, source in job.sources.items()
    }
    return sources, (images or job.galleries[0]) if job.galleries else None


def copy_questions(
    work: Workspace, location: str, parsed: bool, extracts: Mapping[str, SplitSource]
) -> None:
    """Store a template's splits in a folder, as reading their files would have done.

    `parsed` is that of `Inputs`. `extracts` has the sources whose pictures will be looked up.
    """
    template = Folder(location)
    manifest = read_manifest(template)
    for origin, source in job_of(manifest).sources.items():
        entries = template.read_note(note_path(origin, source, "layouts" in manifest.stages))
        if not entries or not all(_copy_chunks(work, template, entry) for entry in entries):
            names = [name for name, split in manifest.splits.items() if split["origin"] == origin]
            knows = all(manifest.splits[name].keys() & {"images", "pictures"} for name in names)
            if origin in extracts and not knows:
                raise VqaPrepError(
                    f"{template} has no table of pictures and no .work/, so it does not know the "
                    f"pictures of {names[0]}. Run the command that made it again first."
                )
            entries = [_from_examples(work, template, manifest, name, source) for name in names]
        note = note_path(origin, source, parsed)
        work.folder.write_json(note, [entry | {"note": note} for entry in entries])


def _copy_chunks(work: Workspace, template: Folder, split: dict[str, Any]) -> bool:
    """Copy a split's chunks from the template's .work/. Return False if one is lost or damaged."""
    for path, rows in zip(split["chunks"], split["chunk_rows"], strict=True):
        key = PurePosixPath(path).stem  # a chunk is named by its hash
        if path != f"{WORK}/inputs/{key}.parquet" or not template.exists(path):
            return False
        if not work.is_done(path):
            if not hashlib.sha256(content := template.read_bytes(path)).hexdigest().startswith(key):
                return False
            work.folder.write_bytes(path, content)
            work.add(record(work.folder, path, "inputs", key, rows))
    return True


def _from_examples(
    work: Workspace, template: Folder, manifest: Manifest, name: str, source: SplitSource
) -> dict[str, Any]:
    """Store a split's examples as chunks of questions, and return the split's entry for a note."""
    entry, chunks, rows, columns = manifest.splits[name], [], [], {}
    listed = manifest.example_files(name)
    for file in listed:
        _require_whole(template, file)
    tables = [read_table(template, file.path) for file in listed]
    pictures = read_image_table(template, manifest, ["name"])["name"]
    # Every split's examples have the same columns, filled or not.
    filled = {n for table in tables for n in table.column_names if table[n].null_count < len(table)}
    for table in tables:
        columns = {n: table[n] for n in COLUMNS if n in filled}
        columns |= {kept.PREFIX + n: table[n] for n in source.input.get("keep", ()) if n in filled}
        if "region_file" in filled:
            columns |= _picture_columns(_region_names(template, table), source)
        elif "image_row" in filled:
            columns |= _picture_columns(pictures.take(table["image_row"]).to_pylist(), source)
        chunks.append(write_chunk(work, pa.table(columns)))
        rows.append(len(table))
    lost = [bad for bad in manifest.set_aside if bad.kind == "question" and bad.split == name]
    split = Split(name, entry["origin"], entry["format"], list(columns), chunks, rows, lost, "")
    split.left_out = entry.get("left_out", {})
    return {key: value for key, value in asdict(split).items() if key != "source"}


def _region_names(template: Folder, rows: pa.Table) -> list[str]:
    """Return the name of each example's picture, as its region file has it."""

    @cache
    def names_in(path: str) -> list[str]:
        with open_region_file(template.location(path)) as file:
            return file["image_names"].asstr()[:].tolist()

    pointers = zip(rows["region_file"].to_pylist(), rows["region_row"].to_pylist(), strict=True)
    return [names_in(path)[row] for path, row in pointers]


def _picture_columns(names: list[str], source: SplitSource) -> dict[str, pa.Array]:
    """Return the columns by which questions name these pictures."""
    if not source.embeds:
        return {"image_name": pa.array(names)}
    places, _, digests = zip(*(name.rpartition("/") for name in names), strict=True)
    return {"image_sha256": pa.array(digests), "image_place": pa.array(places)}


def copy_vocabulary(work: Workspace, location: str, planned: Vocabulary) -> Vocabulary:
    """Copy a vocabulary's files from a template that has the same settings, and return its plan.

    Counting again would not do, since a vocabulary that has grown is in no counted order.
    """
    template, stage, own = Folder(location), planned.stage, planned.paths[0]
    manifest = read_manifest(template)
    entry = manifest.stages.get(stage.name, {})
    if not _numbers_alike(entry.get("identity", {}), stage.record.identity):
        return planned
    listed = {file.path: file for file in manifest.files}
    _require_whole(template, listed[own])
    held = (
        read_list(work.folder, own) if stage.record.vocabulary_base and work.is_intact(own) else []
    )
    if read_list(template, own)[: len(held)] != held:  # the folder's own ids must stay
        return planned
    base = stage.record.vocabulary_base = listed[own].sha256
    work.folder.write_bytes(copy_path(base), template.read_bytes(own))
    key = files.fingerprint(stage.record.vocabulary_key, base)
    if entry["identity"] == stage.record.identity:  # so the GloVe file is not needed either
        settings = {"vocabulary_splits", *(each.name for each in fields(StageRecord))}
        figures = {name: value for name, value in entry.items() if name not in settings}
        for path in planned.paths:
            _require_whole(template, listed[path])
            file = VocabularyFile(path, template.read_bytes(path), figures)
            write_vocabulary_file(work, file, listed[path].rows, key)
    return replace(planned, fingerprint=key)


def _numbers_alike(one: Mapping[str, Any], other: Mapping[str, Any]) -> bool:
    """Return whether two identities of a stage differ at most in what changes no entry."""
    keys = {*one, *other} - {"length", "glove", "glove_width"}
    return all(one.get(key) == other.get(key) for key in keys)


def _require_whole(template: Folder, file: FileEntry) -> None:
    if not template.exists(file.path) or files.sha256(template.location(file.path)) != file.sha256:
        raise VqaPrepError(
            f"{template.location(file.path)} is damaged or edited. Run the command that made "
            "its folder again, which mends it."
        )
