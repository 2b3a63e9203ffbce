"""Training settings. Their values live in configs/train/MODEL.toml, one table per preset."""

import dataclasses
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass
from importlib import resources
from typing import Any, Literal

from vqa_prep.core.errors import UsageError
from vqa_prep.core.settings import build

# The settings that a resumed run may change. They only say when to stop and how to use the machine.
MAY_CHANGE = ("epochs", "patience", "checkpoint_steps", "workers", "device")

_MAY_BE_ZERO = {
    "seed", "patience", "workers", "clip", "warmup_epochs", "decay_steps", "drop_epochs",
    "min_word_count", "dropout", "classifier_dropout", "output_dropout", "module_weight",
    "weight_decay",
}  # fmt: skip


@dataclass(frozen=True, kw_only=True)
class TrainSettings:
    """The settings that the three models share. Where a setting may be 0, that turns it off."""

    epochs: int
    batch_size: int  # over all processes
    loss: Literal["binary", "softmax", "top_answer"]
    optimizer: Literal["adadelta", "adam", "adamax", "rmsprop"]
    rate: float
    width: int
    dropout: float
    warmup_epochs: int = 0  # at half the rate
    decay_steps: int = 0  # the rate falls smoothly, tenfold in this many steps
    drop_epochs: int = 0  # the rate is quartered every this many epochs
    clip: float = 0.0
    weight_decay: float = 0.0
    patience: int = 0
    min_word_count: int = 1
    stem_width: int = 16
    grounded: bool = False  # start from the text vectors of an open-vocab folder
    seed: int = 0
    precision: Literal["auto", "float32", "bfloat16", "float16"] = "auto"
    device: str = "auto"
    workers: int | None = None
    checkpoint_steps: int = 1000

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            name, value = field.name, getattr(self, field.name)
            if type(value) not in (int, float):
                continue
            if value < 0 or (value == 0 and name not in _MAY_BE_ZERO):
                least = "0 or more" if name in _MAY_BE_ZERO else "above 0"
                raise UsageError(f"{name} is {value}, but must be {least}.")
            if name.endswith(("dropout", "weight")) and value >= 1:
                raise UsageError(f"{name} is {value}, but must be below 1.")
        if self.seed >= 2**32:
            raise UsageError(f"seed is {self.seed}, but must be below {2**32}.")

    @property
    def stages(self) -> tuple[str, ...]:
        """The preparation stages whose output this model reads."""
        return ("regions", "tokens", "answers")


@dataclass(frozen=True, kw_only=True)
class NmnSettings(TrainSettings):
    modules: Literal["auto", "learned", "fixed"]
    use: Literal["both", "modules", "lstm"]
    mix: Literal["constant", "learned"]
    module_weight: float
    module_width: int
    classify_width: int
    word_width: int
    lstm_width: int
    min_instance_count: int

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.grounded and (self.mix, self.module_weight) != ("constant", 0.5):
            raise UsageError("A grounded nmn learns its own mix. Leave mix and module_weight out.")

    @property
    def stages(self) -> tuple[str, ...]:
        return ("tokens", "answers") if self.use == "lstm" else (*super().stages, "layouts")


@dataclass(frozen=True, kw_only=True)
class HieCoAttSettings(TrainSettings):
    coattention: Literal["alternating", "parallel"]
    lstm_layers: int
    answer_width: int


@dataclass(frozen=True, kw_only=True)
class DfafSettings(TrainSettings):
    blocks: int
    heads: int
    inter: Literal["words_first", "regions_first", "parallel", "none"]
    intra: Literal["dynamic", "naive", "none"]
    fusion: Literal["product", "sum", "concat"]
    glove: bool  # start from the folder's word vectors, if it has any
    word_width: int
    gru_width: int
    answer_width: int
    classifier_dropout: float
    output_dropout: float

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.width % self.heads:
            raise UsageError(f"width ({self.width}) must be a multiple of heads ({self.heads}).")


SETTINGS: dict[str, type[TrainSettings]] = {
    "nmn": NmnSettings,
    "hiecoatt": HieCoAttSettings,
    "dfaf": DfafSettings,
}


def load_settings(model: str, preset: str, changes: Mapping[str, Any]) -> TrainSettings:
    """Return the paper's settings, changed by the preset and then by `changes`."""
    if model not in SETTINGS:
        raise UsageError(f"{model} is not a model. Use: {', '.join(SETTINGS)}.")
    file = resources.files("vqa_prep.configs") / "train" / f"{model}.toml"
    presets = tomllib.loads(file.read_text(encoding="utf-8"))
    if preset not in presets:
        raise UsageError(f"{model} has no preset {preset}. Use: {', '.join(presets)}.")
    return build(SETTINGS[model], {**presets["paper"], **presets[preset], **changes})
