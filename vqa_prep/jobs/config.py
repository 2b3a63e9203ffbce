"""Turn a config and typed options into a checked Request, before any work starts."""

import dataclasses
import shlex
import tomllib
from collections.abc import Mapping, Sequence
from importlib import resources
from typing import Any

from vqa_prep.core import files, globs
from vqa_prep.core.errors import UsageError, VqaPrepError
from vqa_prep.core.logs import log
from vqa_prep.core.setting_paths import check_files, locate
from vqa_prep.core.settings import as_names, build, key_of, reject_unknown
from vqa_prep.core.split_names import (
    FORM,
    choose_split,
    clean_name,
    find_split,
    usual_name,
)
from vqa_prep.core.streams import Source, input_exists
from vqa_prep.datasets.containment import require_no_link_out
from vqa_prep.datasets.declared import Declared, Found, FoundSplit
from vqa_prep.datasets.hub import find_splits, has_splits, is_dataset_folder
from vqa_prep.datasets.selection import where_texts
from vqa_prep.datasets.settings import InputSettings
from vqa_prep.engine.splits import SplitSource
from vqa_prep.jobs.job import Job
from vqa_prep.jobs.request import Request
from vqa_prep.jobs.sources import shared_settings
from vqa_prep.jobs.stages import STAGES, stage_names, stage_type
from vqa_prep.jobs.template import find_template, template_inputs
from vqa_prep.store.folder import Folder
from vqa_prep.store.manifest import read_manifest

MAX_CONFIG = 1_000_000  # characters
_ROLES = ("questions", "annotations", "images")
_INPUT_KEYS = [field.name for field in dataclasses.fields(InputSettings)]
_SPLIT_KEYS = (*_ROLES, "optional", *_INPUT_KEYS)
_DIVIDING = ("val_fraction", "split_by")  # of several splits, these divide only train

Config = dict[str, dict[str, Any]]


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
        (config, home), are_named, notes = _read_config(target, is_shipped), True, ()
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
    mentioned = {*STAGES, *config, *_nest(changes)}
    stages = stages or [name for name in stage_names() if name in mentioned]
    request = _build_request(config, root, changes, splits, stages, borrowing)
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
    typed, manifest = _nest(changes), read_manifest(Folder(template))
    _check_keys(typed)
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
    mentioned = {*manifest.stages, *typed, *(["regions"] if images or moved else [])}
    stages = stages or [name for name in stage_names() if name in mentioned]
    settings = {key: value for key, value in changes.items() if not key.startswith("splits.")}
    request = _build_request({"splits": {}}, ".", settings, (), stages)
    gallery = gallery if "regions" in stages else None
    return dataclasses.replace(request, sources=sources, gallery=gallery, template=template)


def frame_settings(split: str, earlier: Job, changes: Mapping[str, Any]) -> InputSettings:
    """Return the settings that a table from Python will be read with, as the split `split`."""
    typed, name = _nest(changes), _split_name(split)
    _check_keys(typed)
    own = {k: v for k, v in typed.get("splits", {}).get(name, {}).items() if k in _INPUT_KEYS}
    given = _overlay_input(_overlay_input({}, typed.get("input", {})), own)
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
        request = _build_request({"splits": {}}, ".", changes, (), [stage])
        return dataclasses.replace(request, one_stage=True, gallery=files.absolute(locations[0]))
    found, are_named = _find_splits(locations, split, subset)
    role = "annotations" if stage == "answers" and len(found.splits) == 1 else "questions"
    request = _build_request({"splits": _entries(found, role)}, ".", changes, (), [stage])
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


def _read_config(target: str, is_shipped: bool) -> tuple[Config, str]:
    """Return the config and the default data root."""
    location = files.absolute(target)
    if is_shipped:
        text = (resources.files("vqa_prep.configs") / f"{target}.toml").read_text("utf-8")
    elif not files.exists(location):
        raise UsageError(f"The config {target} does not exist. Check the path.")
    else:
        text = Source(location).text(MAX_CONFIG)
    try:
        config = tomllib.loads(text)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise UsageError(
            f"{target} is not valid TOML: {error}. Text needs straight quotes, and a path with "
            "backslashes needs single ones."
        ) from None
    try:
        _check_keys(config)
    except UsageError as error:
        raise UsageError(f"{target}: {error}") from None
    if not config.get("splits"):
        raise UsageError(f"{target} has no split. Add [splits.train] with `questions = ...`.")
    return config, "." if is_shipped else location.rpartition("/")[0] or "/"


def _settings_type(section: str) -> type:
    return InputSettings if section == "input" else stage_type(section).settings_type


def _check_keys(config: Config) -> None:
    reject_unknown(config, ["splits", "input", *stage_names()])
    for section, values in config.items():
        if not isinstance(values, dict):
            raise UsageError(f"{section} must be a table: write [{section}] above its settings.")
        if section != "splits":
            known = [key_of(field) for field in dataclasses.fields(_settings_type(section))]
            reject_unknown(values, known, f"{section}.")
    for name, entry in config.get("splits", {}).items():
        if not isinstance(entry, dict):
            raise UsageError(f"splits.{name} must be a table: write [splits.NAME] above it.")
        reject_unknown(entry, _SPLIT_KEYS, f"splits.{name}.")


def _build_request(
    config: Config,
    root: str,
    changes: Mapping[str, Any],
    chosen: Sequence[str],
    stages: Sequence[str],
    borrowing: bool = False,
) -> Request:
    """Apply the typed settings to a config, and find the files of its chosen splits."""
    typed = _nest(changes)
    _check_keys(typed)
    sections = {}
    for section in dict.fromkeys(["input", *stages, *sorted({*config, *typed} - {"splits"})]):
        cls = _settings_type(section)
        written = locate(cls, config.get(section, {}), root)
        given = locate(cls, typed.get(section, {}))
        overlay = _overlay_input if section == "input" else stage_type(section).overlay
        values = overlay(written, given)
        if section not in stages:  # the others are checked once the folder's settings join them
            build(cls, values, section)
        if section in ("input", *stages):
            check_files(cls, values, section)
            sections[section] = values

    entries = {_split_name(name): dict(entry) for name, entry in config["splits"].items()}
    if len(entries) < len(config["splits"]):
        raise UsageError(
            f"Two of the splits {', '.join(config['splits'])} have one name. Rename one."
        )
    for name, entry in typed.get("splits", {}).items():
        located = {k: files.absolute(v) if k in _ROLES and v else v for k, v in entry.items()}
        entries.setdefault(find_split(_split_name(name), entries), {}).update(located)
    by_usual_name = {usual_name(name): name for name in entries} | {name: name for name in entries}
    chosen = [by_usual_name.get(find_split(name, by_usual_name), name) for name in chosen]
    if unknown := [name for name in chosen if name not in entries]:
        raise UsageError(f"There is no split {unknown[0]}. The config has: {', '.join(entries)}.")
    reading = sections.pop("input")
    needs_images = "regions" in sections and not sections["regions"].get("from", borrowing)
    sources, absent = {}, []
    for name, entry in entries.items():
        if entry.get("optional") and not chosen and not _find(name, entry, "questions", root):
            absent.append(name)
        elif name in chosen or not chosen:
            divided = name == by_usual_name.get("train") or len(entries) == 1
            own = {k: v for k, v in reading.items() if divided or k not in _DIVIDING}
            sources[name] = _source(name, entry, root, own, needs_images)
    if absent and not sources:
        _source(absent[0], entries[absent[0]], root, reading, needs_images)  # names what is missing
    if absent:
        log.warning(f"Left out, since their questions are not in {root}: {', '.join(absent)}.")
    return Request(sources, sections, known_splits=tuple(entries))


def _overlay_input(base: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    """Return the `[input]` settings of `base` with those `given` on top.

    Conditions of `where` on different columns add up, and an empty `where` lifts them all.
    """
    values = {**base, **given}
    if "where" in values:
        lifted = "where" in given and not where_texts(given["where"])
        values["where"] = [] if lifted else where_texts(base.get("where"), given.get("where"))
    if "keep" in values:
        values["keep"] = as_names(values["keep"])
    return values


def _nest(changes: Mapping[str, Any]) -> Config:
    """Turn SECTION.KEY settings into a config's tables."""
    nested: Config = {}
    for key, value in changes.items():
        *tables, last = key.split(".")
        if len(tables) != (2 if key.startswith("splits.") else 1):
            raise UsageError(
                f"--set {key}: write SECTION.KEY=VALUE, such as regions.detector=grid, "
                "or splits.NAME.KEY=VALUE."
            )
        table: dict[str, Any] = nested
        for name in tables:
            table = table.setdefault(name, {})
        table[last] = value
    return nested


def _split_name(name: str) -> str:
    if clean := clean_name(name):
        return clean
    raise UsageError(f"The split name {name!r} must be {FORM}.")


def _candidates(name: str, entry: Mapping[str, Any], role: str, root: str) -> list[str]:
    value = entry.get(role) or []
    listed = value if isinstance(value, list) else [value]
    if not all(isinstance(item, str) for item in listed):
        raise UsageError(f"splits.{name}.{role} must be a path in quotes, or a list of them.")
    return [files.absolute(item, root) for item in listed]


def _find(name: str, entry: Mapping[str, Any], role: str, root: str) -> str | None:
    """Return the first of a split's listed locations for a role that exists, or None."""
    return next(filter(input_exists, _candidates(name, entry, role, root)), None)


def _source(
    name: str, entry: Mapping[str, Any], root: str, reading: dict[str, Any], needs_images: bool
) -> SplitSource:
    """Return the files and reading settings of a config's split. Stop if a file is missing."""
    if not entry.get("questions") and not entry.get("annotations"):
        raise UsageError(f"splits.{name} has no `questions`. Give the path of its questions file.")
    found = {role: _find(name, entry, role, root) for role in _ROLES}
    for role, location in found.items():
        if location is None and entry.get(role) and (role != "images" or needs_images):
            first, *others = _candidates(name, entry, role, root)
            nor = f" (nor {', '.join(o.rpartition('/')[2] for o in others)})" if others else ""
            raise VqaPrepError(
                f"The {role} of split {name} are missing: {first} does not exist{nor}. "
                "Check the path, or --data for a config."
            )
    if own := {key: value for key, value in entry.items() if key in _INPUT_KEYS}:
        reading = _overlay_input(reading, own)
        build(InputSettings, reading, f"splits.{name}")
    declared: Declared = entry.get("declared", Declared())
    if declared.pictures and entry.get("own_images") and not found["images"]:
        require_no_link_out(declared.root, declared.pictures)
        found["images"], declared = declared.pictures, dataclasses.replace(declared, confined=True)
    return SplitSource(
        found["questions"],
        found["annotations"],
        found["images"],
        reading,
        declared=declared.stored(),
    )
