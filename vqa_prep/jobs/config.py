"""Turn a config and typed options into a checked Request, before any work starts."""

import dataclasses
import shlex
from collections.abc import Mapping, Sequence
from importlib import resources
from typing import Any

from vqa_prep.core import files, globs
from vqa_prep.core.errors import UsageError
from vqa_prep.core.settings import build
from vqa_prep.core.split_names import (
    choose_split,
    find_split,
)
from vqa_prep.core.streams import input_exists
from vqa_prep.datasets.declared import Found, FoundSplit
from vqa_prep.datasets.hub import find_splits, has_splits, is_dataset_folder
from vqa_prep.datasets.settings import InputSettings
from vqa_prep.jobs.config_tables import (
    INPUT_KEYS,
    build_request,
    check_keys,
    nest_settings,
    overlay_input,
    read_config,
    split_name,
)
from vqa_prep.jobs.job import Job
from vqa_prep.jobs.request import Request
from vqa_prep.jobs.sources import shared_settings
from vqa_prep.jobs.stages import STAGES, stage_names
from vqa_prep.jobs.template import find_template, template_inputs
from vqa_prep.store.folder import Folder
from vqa_prep.store.manifest import read_manifest


def shipped_configs() -> list[str]:
    entries = resources.files("vqa_prep.configs").iterdir()
    return sorted(e.name.removesuffix(".toml") for e in entries if e.name.endswith(".toml"))


def prepare_request(
    targets: Sequence[str] | Mapping[str, str],
    *,
    data: str | None = None,
    paths: Mapping[str, files.Location | None],
    split: str | None = None,
    splits: Sequence[str] = (),
    subset: str | None = None,
    stages: Sequence[str] = (),
    changes: Mapping[str, Any],
    borrowing: bool = False,
) -> Request:
    """Return the request of `prepare`.

    `targets` are a config's name or file, a dataset's folder, a prepared folder, files, or each
    split's file. `paths` has --images and --annotations, and `changes` the settings as SECTION.KEY.
    A folder that is `borrowing` its regions needs no images.
    """
    typed = {role: files.absolute(path) for role, path in paths.items() if path}
    listed = targets if isinstance(targets, Sequence) else [""]
    target = listed[0]
    is_shipped = _is_shipped(target, bool(typed), data)
    is_config = is_shipped or target.lower().endswith(".toml")
    if len(listed) > 1 and is_config:
        raise UsageError(f"Unexpected argument {listed[1]}. A config names its own files.")
    target = target if len(listed) == 1 else ""
    notes: tuple[str, ...]
    if not is_config and (template := find_template(listed)):
        others = {"annotations": typed.get("annotations"), "data": data, "splits": splits}
        others |= {"split": split, "subset": subset}
        return _template_request(template, typed.get("images"), stages, changes, others)
    if is_config:
        if typed or split or subset:
            option = next(iter(typed), "split" if split else "subset")
            raise UsageError(
                f"--{option} goes with a questions file, and {target} is a config. Choose splits "
                "with --splits, and paths with --data or --set splits.NAME.images=PATH."
            )
        (config, home), are_named, notes = read_config(target, is_shipped), True, ()
    elif target and not input_exists(files.absolute(target)):
        raise UsageError(
            f"{target} is neither a file nor a shipped config ({', '.join(shipped_configs())})."
        )
    else:
        found, are_named = _find_splits(targets, split, subset)
        entries, notes = _entries(found, "questions"), tuple(found.notes)
        if data or (splits and len(entries) == 1 and not are_named):
            raise UsageError(
                f"--data and --splits go with a config, and {target or 'the input'} is a "
                "questions file. Give its images with --images and its name with --split."
            )
        if "annotations" in typed and len(splits or entries) > 1:
            raise UsageError("--annotations goes with one split. Prepare each split by itself.")
        entries = {name: each | {"own_images": True} | typed for name, each in entries.items()}
        config, home = {"splits": entries}, "."
    root = files.absolute(data or home)
    if not files.is_dir(root):
        raise UsageError(f"--data {data}: there is no such folder.")
    suggested = {name: config.pop(name) for name in STAGES if is_shipped and name in config}
    # Another package's stage runs only when it is named or given a setting.
    mentioned = {*STAGES, *config, *nest_settings(changes)}
    stages = stages or [name for name in stage_names() if name in mentioned]
    request = build_request(config, root, changes, splits, stages, borrowing)
    request = _mark_given_names(request, are_named)
    metric = suggested.get("answers", {}).get("metric")
    sources = {name: dataclasses.replace(s, metric=metric) for name, s in request.sources.items()}
    return dataclasses.replace(request, sources=sources, suggested=suggested, notes=notes)


def _template_request(
    template: str,
    images: str | None,
    stages: Sequence[str],
    changes: Mapping[str, Any],
    others: Mapping[str, Any],
) -> Request:
    """Return the request to copy a prepared folder. `others` are options that do not apply."""
    typed, manifest = nest_settings(changes), read_manifest(Folder(template))
    check_keys(typed)
    if not manifest.splits and not manifest.image_sources:
        setting = shlex.quote(f"regions.from={template}")
        raise UsageError(
            f"{template} has features but no questions. Give the questions as the source, and "
            f"add --set {setting}."
        )
    moved = typed.get("splits", {})
    unfit = [f"--{name}" for name, value in others.items() if value]
    unfit += [f"input.{key}" for key in typed.get("input", {})]
    unfit += [f"splits.{n}.{key}" for n, entry in moved.items() for key in entry if key != "images"]
    if unfit:
        raise UsageError(
            f"{template} is a prepared folder, whose questions are copied as they are. Leave out "
            f"{unfit[0]}, or give the files that it was made from."
        )
    places = {
        choose_split(manifest.splits, name, template): e["images"] for name, e in moved.items()
    }
    sources, gallery = template_inputs(manifest, images, places)
    is_first_sight = (images or moved) and "images" not in manifest.stages
    mentioned = {*manifest.stages, *typed, *(["regions"] if is_first_sight else [])}
    stages = stages or [name for name in stage_names() if name in mentioned]
    settings = {key: value for key, value in changes.items() if not key.startswith("splits.")}
    request = build_request({"splits": {}}, ".", settings, (), stages)
    gallery = gallery if {"images", "regions"} & {*stages} else None
    return dataclasses.replace(request, sources=sources, gallery=gallery, template=template)


def frame_settings(split: str, earlier: Job, changes: Mapping[str, Any]) -> InputSettings:
    """Return the settings that a table from Python will be read with, as the split `split`."""
    typed, name = nest_settings(changes), split_name(split)
    check_keys(typed)
    own = {k: v for k, v in typed.get("splits", {}).get(name, {}).items() if k in INPUT_KEYS}
    given = overlay_input(overlay_input({}, typed.get("input", {})), own)
    held = earlier.sources.get(find_split(name, earlier.sources))
    return build(InputSettings, (held.input if held else shared_settings(earlier)) | given, "input")


def _is_shipped(target: str, has_paths: bool, data: str | None) -> bool:
    """Return whether `target` means a shipped config, and not a file or dataset of that name."""
    if target not in shipped_configs() or (has_paths and files.exists(target)):
        return False
    return bool(data) or not (is_dataset_folder(target) and has_splits(files.absolute(target)))


def stage_request(
    stage: str,
    locations: Sequence[str],
    split: str | None,
    subset: str | None,
    changes: Mapping[str, Any],
) -> Request:
    """Return the request of one stage's command: `regions`, `tokens`, `layouts` or `answers`."""
    for location in locations:
        if location == "-":
            raise UsageError(
                "A folder cannot be made from standard input. Save it to a file first."
            )
        if not input_exists(files.absolute(location)):
            raise UsageError(f"{location} does not exist. Check the path.")
    if template := find_template(locations):
        others = {"split": split, "subset": subset}
        return _template_request(template, None, [stage], changes, others)
    if stage == "regions":
        if len(locations) > 1:
            raise UsageError(f"Unexpected argument {locations[1]}. Give one folder or zip.")
        request = build_request({"splits": {}}, ".", changes, (), [stage])
        return dataclasses.replace(request, one_stage=True, gallery=files.absolute(locations[0]))
    found, are_named = _find_splits(locations, split, subset)
    role = "annotations" if stage == "answers" and len(found.splits) == 1 else "questions"
    request = build_request({"splits": _entries(found, role)}, ".", changes, (), [stage])
    request = _mark_given_names(request, are_named)
    return dataclasses.replace(request, one_stage=True, notes=tuple(found.notes))


def _find_splits(
    targets: Sequence[str] | Mapping[str, str], split: str | None, subset: str | None
) -> tuple[Found, bool]:
    """Return the splits that `targets` hold, and whether their names are more than a guess."""
    if isinstance(targets, Mapping):
        return Found({name: FoundSplit([place]) for name, place in targets.items()}), True
    places = [files.absolute(target) for target in targets]
    found, is_folder = find_splits(places, subset), is_dataset_folder(places[0])
    if not split:
        return found, is_folder
    if len(found.splits) == 1:
        (chosen,) = found.splits.values()
    elif is_folder:
        chosen = found.splits[choose_split(found.splits, split, places[0])]
    else:
        chosen = FoundSplit(places)
    return Found({split: chosen}, found.notes), True


def _entries(found: Found, role: str) -> dict[str, dict[str, Any]]:
    """Return the splits as a config has them, with their files in `role`."""
    return {
        name: {role: globs.join(split.paths), "declared": split.declared}
        for name, split in found.splits.items()
    }


def _mark_given_names(request: Request, by_user: bool) -> Request:
    """Mark the splits whose names are the user's, and not read off a file's name."""
    sources = {
        name: dataclasses.replace(source, given_name=name if by_user else None)
        for name, source in request.sources.items()
    }
    return dataclasses.replace(request, sources=sources)
