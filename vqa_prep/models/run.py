"""Read and write a training run's folder, and check that prepared data matches the run."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from torch import nn

from vqa_prep.core.errors import UsageError, VqaPrepError
from vqa_prep.core.files import atomic_path
from vqa_prep.core.logs import log
from vqa_prep.core.settings import as_dict, build, differences
from vqa_prep.core.version import __version__
from vqa_prep.models.checkpoints import load_weights, read_checkpoint
from vqa_prep.models.dfaf import Dfaf
from vqa_prep.models.hiecoatt import HieCoAtt
from vqa_prep.models.inputs import DataShape
from vqa_prep.models.nmn import Nmn
from vqa_prep.models.settings import SETTINGS, TrainSettings
from vqa_prep.store.reader import Examples

FORMAT = 1
RUN, METRICS = "run.json", "metrics.jsonl"
BEST, LAST = "best.safetensors", "last.safetensors"
# A stage's identity is the dict of all that decides its output. These keys of it may differ from
# training: a vocabulary may be built from other splits if its entries agree, and other layout rules
# only cause a warning.
_IGNORED = {"tokens": ["splits"], "answers": ["splits"], "layouts": ["version"]}

MODELS: dict[str, type[nn.Module]] = {"nmn": Nmn, "hiecoatt": HieCoAtt, "dfaf": Dfaf}


@dataclass(frozen=True)
class Run:
    """The content of run.json: what was trained, with which settings, and on which data."""

    model: str
    preset: str
    settings: TrainSettings
    data: dict[str, Any]  # train_splits, val_split and a hash of their rows
    stages: dict[str, dict[str, Any]]  # the manifest's settings and identity of each stage read
    shape: DataShape
    words: list[str]

    def build_model(self) -> nn.Module:
        return MODELS[self.model](self.settings, self.shape)


def write_run(folder: Path, run: Run) -> None:
    content = {"format": FORMAT, "tool": "vqa-prep", "version": __version__, **asdict(run)}
    content["settings"] = as_dict(run.settings)
    with atomic_path(folder / RUN) as temporary:
        temporary.write_text(json.dumps(content, indent=1), encoding="utf-8")


def read_run(folder: Path) -> Run:
    """Return the run that a folder's run.json describes, or raise if it is missing or damaged."""
    path = folder / RUN
    try:
        content = json.loads(path.read_bytes())
        if content["tool"] != "vqa-prep":
            raise ValueError("another program wrote it")
        if content["format"] > FORMAT:
            raise VqaPrepError(
                f"{path} has format {content['format']}, and this vqa-prep reads up to {FORMAT}. "
                "Upgrade it."
            )
        return Run(
            **{key: content[key] for key in ("model", "preset", "data", "stages", "words")},
            settings=build(SETTINGS[content["model"]], content["settings"]),
            # Stored by an earlier release: a run that names no revision has revision 1.
            shape=build(DataShape, {"revision": 1, **content["shape"]}),
        )
    except (FileNotFoundError, NotADirectoryError):
        raise VqaPrepError(
            f"{folder} is not a run: it has no {RUN}. "
            "Give the folder that you passed to `vqa-prep train -o`."
        ) from None
    except (ValueError, KeyError, TypeError, RecursionError, UsageError) as error:
        raise VqaPrepError(f"{path} is damaged or is not a vqa-prep run ({error}).") from None


def load_model(folder: Path, run: Run, checkpoint: str = "best") -> nn.Module:
    """Return the trained model, on the CPU and in evaluation mode."""
    if checkpoint not in ("best", "last"):
        raise UsageError(f"--checkpoint is {checkpoint!r}, but must be best or last.")
    path = folder / (BEST if checkpoint == "best" else LAST)
    if not path.exists():
        raise VqaPrepError(f"{path} is not there yet. Let `vqa-prep train` finish an epoch.")
    model = run.build_model()
    load_weights(model, read_checkpoint(path)[0], path)
    return model.eval()


def identity_to_match(stage: str, identity: Mapping[str, Any]) -> dict[str, Any]:
    """Return the facts about a stage, from `identity`, that must be as they were in training."""
    return {key: value for key, value in identity.items() if key not in _IGNORED.get(stage, ())}


def note_other_rules(run: Run, version: int) -> None:
    """Warn if the layout rules of this `version` are not those that the run was trained with."""
    if run.stages["layouts"]["identity"]["version"] != version:
        log.warning(
            "Note: the layout rules have changed since this run was trained; some layouts differ."
        )


def check_folder(run: Run, examples: Examples) -> None:
    """Refuse a folder whose ids or features would mean something else to the run's model."""
    stages = examples.manifest.stages
    problems = [
        differences(
            identity_to_match(name, stage["identity"]),
            identity_to_match(name, stages[name]["identity"]),
            f"{name}.",
        )
        for name, stage in run.stages.items()
    ]
    if "layouts" in run.stages:
        note_other_rules(run, stages["layouts"]["identity"]["version"])
    # Adding a split only appends to a vocabulary, which leaves the run's ids as they were.
    for name, trained, found in (
        ("word", run.words, examples.words),
        ("answer", list(run.shape.answers), examples.answers),
    ):
        if found[: len(trained)] != trained:
            problems.append(f"its {name} vocabulary is another")
    if "regions" in run.stages and stages["regions"]["feature_size"] != run.shape.feature_width:
        problems.append(f"its features are not {run.shape.feature_width} wide")
    if any(problems):
        raise VqaPrepError(
            f"{examples.folder} does not match the run: {'; '.join(filter(None, problems))}. "
            "Use the folder that the run was trained on; `vqa-prep prepare` can add a split to it."
        )
