"""The `ask` command: prepare one image and question as for training, and answer it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, cast

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor, nn

from vqa_prep.core.devices import choose_device
from vqa_prep.core.errors import BadRecord, UsageError, VqaPrepError
from vqa_prep.core.files import open_binary
from vqa_prep.core.logs import log
from vqa_prep.core.query import MODULE_TYPES, parse_query, refuse_dates, to_layout
from vqa_prep.core.records import ImageInput
from vqa_prep.core.settings import differences, reject_unknown
from vqa_prep.engine.stage import Stage, StageRecord
from vqa_prep.images import decode
from vqa_prep.images.decode import decode_image
from vqa_prep.layouts.lay_out import lay_out
from vqa_prep.layouts.stage import LayoutStage
from vqa_prep.models import pictures
from vqa_prep.models.data import MakeBatch, words_of
from vqa_prep.models.inputs import Batch, Trace
from vqa_prep.models.nmn import ATTENTION_TYPES, Nmn
from vqa_prep.models.programs import program_of
from vqa_prep.models.run import Run, identity_to_match, load_model, note_other_rules, read_run
from vqa_prep.regions.detectors import load_detector
from vqa_prep.regions.settings import RegionSettings
from vqa_prep.regions.stage import RegionStage
from vqa_prep.text.columns import TOKENS, encode
from vqa_prep.text.stage import TokenStage
from vqa_prep.text.tokens import tokenize

# The settings that `ask --set` may change, to point at the same files in a new place.
_MOVABLE = (
    *("regions.weights", "regions.box_weights", "regions.config", "regions.labels"),
    "layouts.stanza_dir",
)


@dataclass(frozen=True)
class Reply:
    """The answers of `ask`, and the question's layout if the model uses one."""

    answers: list[tuple[str, float]]  # the likeliest first, with their probabilities
    layout: str | None


def ask(
    run_folder: Path,
    image: str,
    question: str | None,
    *,
    query: str | None = None,
    top: int = 5,
    picture: Path | None = None,
    overwrite: bool = False,
    moved: Mapping[str, str] | None = None,
    checkpoint: str = "best",
    device: str = "auto",
) -> Reply:
    """Answer a question about an image with a trained run, and draw its attention if asked.

    A hand-written `query` replaces the question, and NMN's modules answer it without the LSTM.
    `moved` gives the new paths of files that the run's stages read, by setting.
    """
    run, moved, where = read_run(run_folder), moved or {}, choose_device(device)
    reject_unknown(moved, _MOVABLE)
    _check_request(run, question, query, picture)
    if picture:
        pictures.check_target(picture, overwrite)
    with open_binary(image) as stream:
        content = stream.read()
    try:
        pixels = decode_image(content)
    except BadRecord as error:
        raise VqaPrepError(f"{image}: {error}") from None

    tokens = tokenize(question or "")[: run.stages["tokens"]["settings"]["length"]]
    item: dict[str, Any] = {"token_ids": _token_ids(run, tokens)}
    if query is not None:
        roots = run.stages["layouts"]["settings"]["roots"]
        layout = to_layout(parse_query(query), roots)
        refuse_dates(layout)
        item["layout"] = str(layout)
    elif question and "layouts" in run.stages:
        (result,) = lay_out([question], _stage_settings(run, LayoutStage, moved))
        if result.refused:
            raise UsageError(f"The question cannot be laid out: {result.refused}")
        item["layout"] = result.layout
    model = load_model(run_folder, run, checkpoint).to(where)
    vectors = None
    if "regions" in run.stages:
        settings = _stage_settings(run, RegionStage, {**moved, "regions.device": device})
        item |= _regions(run, settings, image, content)
        if run.settings.grounded and "layout" in item:
            from vqa_prep.regions.backends.text_encoder import TextEncoder

            words = words_of([item["layout"]])
            vectors = dict(zip(words, TextEncoder(settings)(words), strict=True))

    batch, trace = MakeBatch(run.shape, vectors)([item])[0].to(where), Trace()
    with torch.no_grad():
        logits = _logits(model, batch, trace, modules_only=query is not None)[0].cpu()
    independent = run.settings.loss == "binary" and query is None
    texts = run.shape.answers if query is None else cast(Nmn, model).network.answers
    answers = _likeliest(texts, logits.sigmoid() if independent else logits.softmax(0), top)
    if picture:
        title = f"{query or question}  ->  {answers[0][0]} ({answers[0][1]:.0%})"
        pictures.save_picture(_draw(model, pixels, batch, tokens, trace, title), picture)
    return Reply(answers, item.get("layout"))


def _check_request(run: Run, question: str | None, query: str | None, picture: Path | None) -> None:
    if query is None and not (question or "").strip():
        raise UsageError("Give a QUESTION, or a --query.")
    if query is not None and "layouts" not in run.stages:
        raise UsageError(f"--query needs an nmn run with modules, and this {run.model} has none.")
    if picture and "regions" not in run.stages:
        raise UsageError("This run reads only the question, so it has no attention to draw.")
    if "imported" in run.stages.get("regions", {}).get("identity", {}):
        raise VqaPrepError(
            "This run was trained on imported features, and the detector that made them is not "
            "known, so a new image cannot be prepared. Use `vqa-prep predict` on a prepared split."
        )


def _stage_settings(run: Run, kind: type[Stage[Any]], moved: Mapping[str, str]) -> Any:
    """Return a stage's settings from training, with the new file paths of `moved`.

    Raise if the stage would now give other output, as it does when a file of weights has changed.
    """
    name, stage, prefix = kind.name, run.stages[kind.name], f"{kind.name}."
    changes = {k.removeprefix(prefix): v for k, v in moved.items() if k.startswith(prefix)}
    now = kind(StageRecord(stage["settings"] | changes))
    keys = [key for key in _MOVABLE if key.startswith(prefix)]
    used = [key for key in keys if stage["settings"].get(key.removeprefix(prefix))]
    is_pair = stage["identity"].keys() >= {"siglip_width", "owlvit_width"}
    used = keys[:2] if is_pair else used or keys[:1]
    hint = f"If its files have moved, add {' '.join(f'--set {key}=PATH' for key in used)}."
    try:
        identity = now.identity()
    except VqaPrepError as error:
        raise VqaPrepError(f"The run's {name} stage cannot be set up: {error} {hint}") from None
    if changed := differences(
        identity_to_match(name, stage["identity"]), identity_to_match(name, identity)
    ):
        raise VqaPrepError(f"The {name} stage is not the one trained with: {changed}. {hint}")
    if name == "layouts":
        note_other_rules(run, identity["version"])
    return now.settings


def _token_ids(run: Run, tokens: list[str]) -> np.ndarray:
    # Only the tokeniser's version is compared. A full comparison would need the GloVe file, whose
    # vectors the model already holds.
    if run.stages["tokens"]["identity"]["version"] != TokenStage.version:
        raise VqaPrepError(
            "This run's questions were tokenised by another release. Use the version in run.json."
        )
    return encode(pa.array([tokens], TOKENS), run.words, max(len(tokens), 1))[0].astype(np.int64)


def _regions(run: Run, settings: RegionSettings, name: str, content: bytes) -> dict[str, Any]:
    """Run the detector on one image, and return its features, boxes and size."""
    # Stored by an earlier release: a run that names no version of decoding has version 1.
    if run.stages["regions"].get("decoding", 1) != decode.VERSION:
        log.warning(
            "Note: image decoding has changed since this run's features were extracted. "
            "Transparent and some 16-bit images now look different to it."
        )
    # For one image, compiling and checking a faster path takes longer than it saves.
    if settings.precision == "auto" and "precision" in settings.spec.settings:
        settings = replace(settings, precision="float32")
    (regions,) = load_detector(settings).extract([ImageInput(name, name, lambda: content)])
    if isinstance(regions, BadRecord):
        raise VqaPrepError(f"{name}: {regions}")
    return {
        "features": regions.features.astype(settings.dtype),  # rounded as the stored ones were
        "boxes": regions.boxes,
        "image_size": np.array([regions.width, regions.height]),
    }


def _logits(model: nn.Module, batch: Batch, trace: Trace, modules_only: bool) -> Tensor:
    """Run the model, and warn of any module of the layout that has no weights of its own."""
    if not (isinstance(model, Nmn) and batch.layouts):
        return model(batch, trace)
    steps = program_of(batch.layouts[0])
    learned = ("re-attend",) if model.grounded else MODULE_TYPES  # the others work for any word
    used = dict.fromkeys(step.instance for step in steps if step.node.type in learned)
    if unknown := [instance for instance in used if not model.network.knows(instance)]:
        log.warning(f"Rare or unseen in training, so treated as unknown: {', '.join(unknown)}")
    if not modules_only:
        return model(batch, trace)
    logits, _ = model.run_layouts(batch, trace)
    # Without the LSTM, nothing else stops a yes/no layout from giving some other answer.
    root = steps[-1].node
    yes_or_no = root.name == "is" or root.type not in MODULE_TYPES
    return model.network.logic.only_yes_or_no(logits) if yes_or_no else logits


def _likeliest(answers: Sequence[str], chances: Tensor, top: int) -> list[tuple[str, float]]:
    """Return the `top` answers with their chances, leaving out those that are impossible."""
    values, labels = chances.topk(min(top, len(chances)))
    ranked = zip(labels.tolist(), values.tolist(), strict=True)
    # AnswerLogic gives the answers that it rules out a chance of nearly zero.
    return [(answers[label], p) for n, (label, p) in enumerate(ranked) if not n or p > 1e-30]


def _draw(
    model: nn.Module,
    pixels: np.ndarray,
    batch: Batch,
    tokens: list[str],
    trace: Trace,
    title: str,
) -> Any:
    """Draw the attention weights: a tree of modules for NMN, or else a column for each level."""
    image, boxes = pictures.thumbnail(pixels), batch.boxes[0].cpu().numpy()
    if not isinstance(model, Nmn):
        weights = {name: value[0].cpu().numpy() for name, value in trace.items()}
        return pictures.draw_levels(image, boxes, tokens, weights, title)
    steps = program_of(batch.layouts[0])
    outputs: list[np.ndarray | str] = []
    for position, step in enumerate(steps):
        output = trace[str(position)].cpu()
        if step.node.type in ATTENTION_TYPES:
            outputs.append(output.numpy())
        else:
            ((answer, chance),) = _likeliest(model.network.answers, output.softmax(0), 1)
            outputs.append(f"{answer} ({chance:.0%})")
    # Stored by an earlier release: uncalibrated attentions would hardly show on a scale up to 1.
    full = 0.2 if model.grounded and not model.network.calibrated else float(model.network.fixed)
    return pictures.draw_tree(image, boxes, steps, outputs, full, title)
