"""Read a detectron2 YAML config, without detectron2's reader, which may run code from the file."""

import importlib.util
from pathlib import Path
from typing import Any

import yaml

from vqa_prep.core.errors import VqaPrepError
from vqa_prep.core.files import fingerprint

MAX_BASES = 16
MAX_BYTES = 1_000_000
MAX_VALUES = 100_000  # YAML's aliases can make a small file enormous


def read_config(name: str) -> dict[str, Any]:
    """Return the settings of a file or model zoo name, merged over those of its `_BASE_` files."""
    config: dict[str, Any] = {}
    pending = [_find(name)]
    for _ in range(MAX_BASES):
        path = pending.pop()
        layer = _read_yaml(path)
        bases = layer.pop("_BASE_", [])
        for base in bases if isinstance(bases, list) else [bases]:
            pending.append(path.parent / Path(str(base)).expanduser())
        _fill_defaults(config, layer)
        if not pending:
            return config
    raise VqaPrepError(f"{name} builds on over {MAX_BASES} files. Check _BASE_ for a cycle.")


def config_fingerprint(name: str) -> str:
    """Hash the parts that extraction reads, without the paths and the device among them."""
    config = read_config(name)
    model = config.get("MODEL", {})
    if not isinstance(model, dict) or not model:
        raise VqaPrepError(f"{name} has no MODEL section, so it is not a detectron2 config.")
    model = {key: value for key, value in model.items() if key not in ("WEIGHTS", "DEVICE")}
    return fingerprint(yaml.safe_dump([model, config.get("INPUT"), config.get("DATASETS")]))


def _find(name: str) -> Path:
    """Return the path of a config file, or of a config of detectron2's model zoo."""
    if name.endswith(".py"):
        raise VqaPrepError(f"{name} is a Python config, and reading it would run it. Give YAML.")
    package = importlib.util.find_spec("detectron2")
    folders = package.submodule_search_locations if package else None
    places = [Path(name), *(Path(folder, "model_zoo", "configs", name) for folder in folders or ())]
    for path in places:
        if path.is_file():
            return path
    raise VqaPrepError(
        f"{name} is no file, and no config of detectron2's model zoo "
        "(such as COCO-Detection/faster_rcnn_R_50_FPN_3x.yaml). Check --detector-config."
    )


def _read_yaml(path: Path) -> dict[str, Any]:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise ValueError(f"it is over {MAX_BYTES:,} bytes")
        content = yaml.safe_load(path.read_bytes())
        if not isinstance(content, dict):
            raise ValueError("it holds no settings")
        _limit_values(content)
    except (OSError, ValueError, RecursionError, yaml.YAMLError) as error:
        reason = " ".join(str(error).split())[:300]
        raise VqaPrepError(f"{path} cannot be read as a plain YAML config: {reason}") from None
    return content


def _limit_values(content: Any) -> None:
    """Raise if the content has over MAX_VALUES values once YAML's aliases are followed."""
    values = [content]
    for value in values:
        if isinstance(value, dict | list):
            values.extend(value.values() if isinstance(value, dict) else value)
        if len(values) > MAX_VALUES:
            raise ValueError(f"it expands to over {MAX_VALUES:,} values")


def _fill_defaults(config: dict[str, Any], base: dict[str, Any]) -> None:
    """Add to `config` whatever it does not set itself."""
    for key, value in base.items():
        if isinstance(value, dict) and isinstance(config.setdefault(key, {}), dict):
            _fill_defaults(config[key], value)
        else:
            config.setdefault(key, value)
