"""Read and check a config's tables, lay the typed settings over them, and build a Request."""

import dataclasses
import tomllib
from collections.abc import Mapping, Sequence
from importlib import resources
from typing import Any

from vqa_prep.core import files
from vqa_prep.core.errors import UsageError, VqaPrepError
from vqa_prep.core.logs import log
from vqa_prep.core.setting_paths import check_files, locate
from vqa_prep.core.settings import as_names, build, key_of, reject_unknown
from vqa_prep.core.split_names import (
    FORM,
    clean_name,
    find_split,
    usual_name,
)
from vqa_prep.core.streams import Source, input_exists
from vqa_prep.datasets.containment import require_no_link_out
from vqa_prep.datasets.declared import Declared
from vqa_prep.datasets.selection import where_texts
from vqa_prep.datasets.settings import InputSettings
from vqa_prep.engine.splits import SplitSource
from vqa_prep.jobs.request import Request
from vqa_prep.jobs.stages import stage_names, stage_type

MAX_CONFIG = 1_000_000  # characters
_ROLES = ("questions", "annotations", "images")
INPUT_KEYS = [field.name for field in dataclasses.fields(InputSettings)]
_SPLIT_KEYS = (*_ROLES, "optional", *INPUT_KEYS)
_DIVIDING = ("val_fraction", "split_by")  # of several splits, these divide only train

Config = dict[str, dict[str, Any]]


def read_config(target: str, is_shipped: bool) -> tuple[Config, str]:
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
        check_keys(config)
    except UsageError as error:
        raise UsageError(f"{target}: {error}") from None
    if not config.get("splits"):
        raise UsageError(f"{target} has no split. Add [splits.train] with `questions = ...`.")
    return config, "." if is_shipped else location.rpartition("/")[0] or "/"


def _settings_type(section: str) -> type:
    return InputSettings if section == "input" else stage_type(section).settings_type


def check_keys(config: Config) -> None:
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


def build_request(
    config: Config,
    root: str,
    changes: Mapping[str, Any],
    chosen: Sequence[str],
    stages: Sequence[str],
    borrowing: bool = False,
) -> Request:
    """Apply the typed settings to a config, and find the files of its chosen splits."""
    typed = nest_settings(changes)
    check_keys(typed)
    sections = {}
    for section in dict.fromkeys(["input", *stages, *sorted({*config, *typed} - {"splits"})]):
        cls = _settings_type(section)
        written = locate(cls, config.get(section, {}), root)
        given = locate(cls, typed.get(section, {}))
        overlay = overlay_input if section == "input" else stage_type(section).overlay
        values = overlay(written, given)
        if section not in stages:  # the others are checked once the folder's settings join them
            build(cls, values, section)
        if section in ("input", *stages):
            check_files(cls, values, section)
            sections[section] = values

    entries = {split_name(name): dict(entry) for name, entry in config["splits"].items()}
    if len(entries) < len(config["splits"]):
        raise UsageError(
            f"Two of the splits {', '.join(config['splits'])} have one name. Rename one."
        )
    for name, entry in typed.get("splits", {}).items():
        located = {k: files.absolute(v) if k in _ROLES and v else v for k, v in entry.items()}
        entries.setdefault(find_split(split_name(name), entries), {}).update(located)
    by_usual_name = {usual_name(name): name for name in entries} | {name: name for name in entries}
    chosen = [by_usual_name.get(find_split(name, by_usual_name), name) for name in chosen]
    if unknown := [name for name in chosen if name not in entries]:
        raise UsageError(f"There is no split {unknown[0]}. The config has: {', '.join(entries)}.")
    reading = sections.pop("input")
    is_borrowing = "regions" in sections and sections["regions"].get("from", borrowing)
    needs_images = bool(sections.keys() & {"images", "regions"}) and not is_borrowing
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


def overlay_input(base: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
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


def nest_settings(changes: Mapping[str, Any]) -> Config:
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


def split_name(name: str) -> str:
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
    if own := {key: value for key, value in entry.items() if key in INPUT_KEYS}:
        reading = overlay_input(reading, own)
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
