"""Turn a config and typed options into a checked Request, before any work starts."""

import dataclasses
import re
import tomllib
from collections.abc import Mapping, Sequence
from importlib import resources
from typing import Any

from vqa_prep.core import files
from vqa_prep.core.errors import UsageError, VqaPrepError
from vqa_prep.core.logs import log
from vqa_prep.core.settings import PATH, build, key_of, reject_unknown
from vqa_prep.core.split_names import FORM, clean_name, find_split, guess_split, usual_name
from vqa_prep.core.streams import Source, input_exists
from vqa_prep.datasets.settings import InputSettings
from vqa_prep.engine.splits import SplitSource
from vqa_prep.jobs.request import Request
from vqa_prep.jobs.stages import STAGES, stage_names, stage_type

MAX_CONFIG = 1_000_000  # characters
_ROLES = ("questions", "annotations", "images")
_SPLIT_KEYS = (*_ROLES, "format", "optional")
_DIVIDING = ("val_fraction", "split_by")  # of several splits, these divide only train
_LOOKS_LIKE_A_FILE = re.compile(r"[./~].*|.*\.(txt|gz|zip|pth?|pkl|bin|safetensors)")

Config = dict[str, dict[str, Any]]


def shipped_configs() -> list[str]:
    entries = resources.files("vqa_prep.configs").iterdir()
    return sorted(e.name.removesuffix(".toml") for e in entries if e.name.endswith(".toml"))


def prepare_request(
    target: str,
    *,
    data: str | None = None,
    paths: Mapping[str, files.Location | None],
    split: str | None = None,
    splits: Sequence[str] = (),
    stages: Sequence[str] = (),
    changes: Mapping[str, Any],
    borrowing: bool = False,
) -> Request:
    """`target` is a config's name or file, or a questions file. `paths` are the typed ones.

    A folder that is `borrowing` its regions needs no images.
    """
    typed = {role: files.absolute(path) for role, path in paths.items() if path}
    is_shipped = target in shipped_configs() and not (typed and files.exists(target))
    is_config = is_shipped or target.lower().endswith(".toml")
    if is_config:
        if typed or split:
            option = next(iter(typed), "split")
            raise UsageError(
                f"--{option} goes with a questions file, and {target} is a config. Choose splits "
                "with --splits, and paths with --data or --set splits.NAME.images=PATH."
            )
        config, home = _read_config(target, is_shipped)
    elif not input_exists(files.absolute(target)):
        raise UsageError(
            f"{target} is neither a file nor a shipped config ({', '.join(shipped_configs())})."
        )
    elif data or splits:
        raise UsageError(
            f"--data and --splits go with a config, and {target} is a questions file. "
            "Give its images with --images and its name with --split."
        )
    else:
        entry = {"questions": files.absolute(target), **typed}
        config, home = {"splits": {split or guess_split(target): entry}}, "."
    root = files.absolute(data or home)
    if not files.is_dir(root):
        raise UsageError(f"--data {data}: there is no such folder.")
    suggested = {name: config.pop(name) for name in STAGES if is_shipped and name in config}
    # Another package's stage runs only when it is named or given a setting.
    mentioned = {*STAGES, *config, *_nest(changes)}
    stages = stages or [name for name in stage_names() if name in mentioned]
    request = _build_request(config, root, changes, splits, stages, borrowing)
    return dataclasses.replace(
        _mark_given_names(request, is_config or bool(split)), suggested=suggested
    )


def stage_request(
    stage: str, location: str, split: str | None, changes: Mapping[str, Any]
) -> Request:
    """The request of `regions`, `tokens`, `layouts` or `answers`."""
    where = files.absolute(location)
    if location == "-":
        raise UsageError("A folder cannot be made from standard input. Save it to a file first.")
    if not input_exists(where):
        raise UsageError(f"{location} does not exist. Check the path.")
    role = "annotations" if stage == "answers" else "questions"
    config: Config = {"splits": {}}
    if stage != "regions":
        config["splits"][split or guess_split(where)] = {role: where}
    request = _build_request(config, ".", changes, (), [stage])
    gallery = where if stage == "regions" else None
    return dataclasses.replace(
        _mark_given_names(request, bool(split)), one_stage=True, gallery=gallery
    )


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
    typed = _nest(changes)
    _check_keys(typed)
    sections = {}
    for section in dict.fromkeys(["input", *stages, *sorted({*config, *typed} - {"splits"})]):
        cls = _settings_type(section)
        written = _locate(cls, config.get(section, {}), root)
        given = _locate(cls, typed.get(section, {}))
        values = (
            written | given if section == "input" else stage_type(section).overlay(written, given)
        )
        if section not in stages:  # the others are checked once the folder's settings join them
            build(cls, values, section)
        if section in ("input", *stages):
            _check_files(cls, values, section)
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


def _nest(changes: Mapping[str, Any]) -> Config:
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


def _path_fields(cls: type, values: Mapping[str, Any]) -> list[tuple[str, bool]]:
    """Return each given key that may be a path, and whether it must be one."""
    fields = [(key_of(f), f.metadata) for f in dataclasses.fields(cls) if "path" in f.metadata]
    return [
        (
            key,
            kind == PATH or bool(_LOOKS_LIKE_A_FILE.fullmatch(values[key]) or "://" in values[key]),
        )
        for key, kind in fields
        if isinstance(values.get(key), str) and values[key]
    ]


def _locate(cls: type, values: Mapping[str, Any], root: str = ".") -> dict[str, Any]:
    located = dict(values)
    for key, is_path in _path_fields(cls, values):
        location = files.absolute(values[key], root)
        if is_path or (values[key] != "none" and input_exists(location)):
            located[key] = location
    return located


def _check_files(cls: type, values: Mapping[str, Any], section: str) -> None:
    for key, is_path in _path_fields(cls, values):
        if is_path and not input_exists(values[key]):
            raise UsageError(f"{section}.{key}: {values[key]} does not exist. Check the path.")


def _candidates(name: str, entry: Mapping[str, Any], role: str, root: str) -> list[str]:
    value = entry.get(role) or []
    listed = value if isinstance(value, list) else [value]
    if not all(isinstance(item, str) for item in listed):
        raise UsageError(f"splits.{name}.{role} must be a path in quotes, or a list of them.")
    return [files.absolute(item, root) for item in listed]


def _find(name: str, entry: Mapping[str, Any], role: str, root: str) -> str | None:
    return next(filter(input_exists, _candidates(name, entry, role, root)), None)


def _source(
    name: str, entry: Mapping[str, Any], root: str, reading: dict[str, Any], needs_images: bool
) -> SplitSource:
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
    if "format" in entry:
        reading = reading | {"format": entry["format"]}
        build(InputSettings, reading, f"splits.{name}")
    return SplitSource(found["questions"], found["annotations"], found["images"], reading)
