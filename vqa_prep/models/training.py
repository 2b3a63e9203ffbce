"""The `train` command: open the data, start or resume the run, and run the training loop."""

from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from vqa_prep.core.devices import choose_device
from vqa_prep.core.errors import UsageError, VqaPrepError
from vqa_prep.core.files import Location
from vqa_prep.core.logs import log
from vqa_prep.core.settings import as_dict, differences
from vqa_prep.models.data import answered_rows, choose_splits, open_split
from vqa_prep.models.devices import Team, choose_precision, join_team
from vqa_prep.models.initialize import (
    describe_data,
    detector_of,
    fingerprint_rows,
    fit_inputs,
    fit_settings,
)
from vqa_prep.models.learner import Learner
from vqa_prep.models.loop import Loop, Position
from vqa_prep.models.run import BEST, LAST, METRICS, RUN, Run, check_folder, read_run, write_run
from vqa_prep.models.settings import MAY_CHANGE, DfafSettings, load_settings
from vqa_prep.store.folder import Folder
from vqa_prep.store.locks import locked
from vqa_prep.store.manifest import read_manifest
from vqa_prep.store.reader import Examples

_SMALL_DATASET = 20_000
_PRESET_OF = {"pixels": "pixels", "open-vocab": "grounded"}  # by detector


@dataclass(frozen=True)
class Trained:
    """The result of `train`: the run folder, each epoch's metrics, and the best epoch's."""

    folder: Path
    epochs: list[dict[str, Any]]  # the lines of the metrics file
    best: dict[str, Any]

    def __str__(self) -> str:
        score = self.best["val_accuracy"]
        result = "Nothing was validated"
        if score is not None:
            result = f"Best validation accuracy {score:.2f}, at epoch {self.best['epoch']}"
        return f"{result}. Trained to epoch {len(self.epochs)}: {self.folder / BEST}"


def train(
    model: str,
    folder: Location,
    run_folder: Path,
    changes: Mapping[str, Any] | None = None,
    *,
    preset: str | None = None,
    train_splits: Sequence[str] = (),
    val_split: str | None = None,
) -> Trained | None:
    """Train into `run_folder`, going on from its last checkpoint if it has one.

    Under torchrun, every process but the first returns None.
    """
    load_settings(model, preset or "paper", changes or {})  # report bad settings before any I/O
    manifest = read_manifest(Folder(folder))
    preset = preset or _PRESET_OF.get(detector_of(manifest) or "", "paper")
    settings = load_settings(model, preset, changes or {})
    device = choose_device(settings.device)
    choose_precision(settings.precision, device)

    train_names, val_name = choose_splits(manifest, train_splits, val_split)
    splits = [open_split(folder, name, settings) for name in train_names]
    val = open_split(folder, val_name, settings) if val_name else None
    if val and not len(answered_rows(val)):
        if val_split:
            raise UsageError(f"--val-split {val_split} has no answers to validate against.")
        val = val_name = None
    shape = describe_data(splits, settings)
    rows = fingerprint_rows([*splits, val] if val else splits)
    run = Run(
        model,
        preset,
        fit_settings(settings, shape, splits[0]),
        {"train_splits": train_names, "val_split": val_name, "data_hash": rows},
        {name: _describe_stage(manifest.stages[name]) for name in settings.stages},
        shape,
        splits[0].words,
    )

    _refuse_other_files(run_folder)
    with join_team(device) as team, locked(Folder(run_folder)) if team.leads else nullcontext():
        team.wait()  # for the leader's lock
        loop = _start(run_folder, run, splits, val, team)
        loop.finish()
        return Trained(run_folder, loop.position.epochs, loop.position.best) if team.leads else None


def _describe_stage(stage: dict[str, Any]) -> dict[str, Any]:
    """Return what run.json keeps of a stage's entry in the manifest."""
    described = {key: stage[key] for key in ("settings", "identity")}
    if stage.get("ran"):
        # Stored by an earlier release: shards that name no version of decoding have version 1.
        described["decoding"] = min(ran.get("decoding", 1) for ran in stage["ran"])
    return described


def _refuse_other_files(folder: Path) -> None:
    if (folder / RUN).exists():
        read_run(folder)
    elif folder.is_file() or any(folder.glob("[!.]*")):
        raise UsageError(f"-o {folder} holds something that is not a run. Name a new folder.")


def _start(
    folder: Path, run: Run, splits: list[Examples], val: Examples | None, team: Team
) -> Loop:
    """Build the model, restore the last checkpoint if there is one, and return the loop."""
    resuming = (folder / LAST).exists()
    if resuming or (folder / BEST).exists():
        run = _resumed_run(folder, run, splits[0])
        if not resuming and (folder / METRICS).exists() and (folder / METRICS).stat().st_size:
            raise VqaPrepError(f"{folder} has lost {LAST}, so it cannot go on. Name a new folder.")
    team.seed(run.settings.seed)
    model = run.build_model()
    if not resuming:
        fit_inputs(model, splits, run.settings)
    learner = Learner(model, run.settings, team)
    position = Position(**learner.restore(folder / LAST)) if resuming else Position()
    team.wait()  # all have read the folder before the leader changes it
    loop = Loop(folder, run, learner, splits, val, position)
    if team.leads:
        for name in (RUN, METRICS, BEST, LAST):
            for leftover in folder.glob(f".{name}.*.tmp"):
                leftover.unlink()
        write_run(folder, run)
        _log_start(run, learner, loop.questions, position)
    return loop


def _resumed_run(folder: Path, asked: Run, examples: Examples) -> Run:
    """Return the stored run with the settings of `asked`, which may differ only in MAY_CHANGE."""
    stored = read_run(folder)

    def fixed(run: Run) -> dict[str, Any]:
        settings = {k: v for k, v in as_dict(run.settings).items() if k not in MAY_CHANGE}
        return {**settings, **run.data}

    changed = differences({"model": stored.model}, {"model": asked.model})
    if changed := changed or differences(fixed(stored), fixed(asked)):
        raise UsageError(
            f"{folder} holds another run: {changed}. "
            "To resume it, repeat its command; to start afresh, name a new folder."
        )
    check_folder(stored, examples)
    return replace(stored, settings=asked.settings)


def _log_start(run: Run, learner: Learner, questions: int, position: Position) -> None:
    weights = sum(parameter.numel() for parameter in learner.model.parameters())
    log.info(
        f"{run.model}, preset {run.preset}: {weights:,} weights, {questions:,} questions of "
        f"{' + '.join(run.data['train_splits'])}, on {learner.team.device.type}, "
        f"up to epoch {run.settings.epochs}."
    )
    if isinstance(run.settings, DfafSettings) and not run.settings.glove:
        log.warning("Word vectors are learned from scratch, without GloVe.")
    if run.preset == "paper" and questions < _SMALL_DATASET:
        log.info("The paper's settings are for far more questions: --preset small is quicker here.")
    if position.step:
        log.info(
            f"Going on from step {position.step:,}, after {len(position.epochs)} whole epochs."
        )
