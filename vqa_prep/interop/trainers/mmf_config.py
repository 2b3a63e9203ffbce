"""The config files with which MMF trains VisualBERT and ViLBERT on an export."""

import math
from pathlib import Path
from typing import Any

import yaml

from vqa_prep.interop.contents import COCO_NAMES, Contents
from vqa_prep.interop.formats import ExportOptions
from vqa_prep.interop.target import Output
from vqa_prep.interop.trainers import advice, features, text
from vqa_prep.interop.trainers.scores import score_notes

ANNOTATIONS = {s: f"annotations/imdb_{COCO_NAMES[s]}.jsonl" for s in ("train", "val", "test")}
ANSWERS, WORDS = "vocabs/answers_vqa.txt", "vocabs/vocabulary.txt"
_WIDTH_KEYS = {"visual_bert": "visual_embedding_dim", "vilbert": "v_feature_size"}
_BATCH, _EPOCHS = 32, 10  # MMF's own 480 and 60,000 updates need many GPUs and all of VQA


def config_files(contents: Contents, labels: int) -> list[Output]:
    """Return a YAML config for each of the two models. `labels` is the number of answers."""

    def output(model: str) -> Output:
        content = yaml.safe_dump(_config(contents, model, labels), sort_keys=False)
        return Output(f"{model}.yaml", lambda path: path.write_text(content))

    return [output(model) for model in _WIDTH_KEYS]


def _config(contents: Contents, model: str, labels: int) -> dict[str, Any]:
    train = contents.split("train") or max(contents.all_splits, key=lambda split: split.rows)
    epoch = math.ceil(train.rows / _BATCH)
    updates, interval = _EPOCHS * epoch, min(max(epoch, 100), _EPOCHS * epoch)
    dataset = {
        "data_dir": "${env.data_dir}",  # given on the command line, so that the export can move
        # With an empty list, MMF would download COCO. With a name that it does not know, it
        # downloads nothing.
        "zoo_requirements": ["nothing"],
        "features": {split: ["features"] for split in ANNOTATIONS},
        "annotations": {split: [name] for split, name in ANNOTATIONS.items()},
        "max_features": contents.most_boxes or features.MOST,
        "processors": {
            "text_processor": {"params": {"vocab": {"vocab_file": WORDS}}},
            "answer_processor": {"params": {"vocab_file": ANSWERS}},
        },
    }
    width = contents.width or features.WIDTH
    return {
        "includes": [f"projects/{model}/configs/vqa2/defaults.yaml"],
        "dataset_config": {"vqa2": dataset},
        "model_config": {model: {"num_labels": labels, _WIDTH_KEYS[model]: width}},
        "scheduler": {"params": {"num_warmup_steps": updates // 10, "num_training_steps": updates}},
        "training": {
            "batch_size": _BATCH,
            "max_updates": updates,
            "log_interval": min(interval, 100),
            "evaluation_interval": interval,
            "checkpoint_interval": interval,
        },
        "checkpoint": {"max_to_keep": 1},
    }


def advise(contents: Contents, options: ExportOptions, root: Path) -> advice.Advice:
    """Return the commands that train VisualBERT and predict on val."""
    needed = {ANNOTATIONS["train"]: "train's questions", "features": "features", ANSWERS: "answers"}
    has_val = advice.holds(root / ANNOTATIONS["val"])
    shared = (
        f"config={advice.quoted(root / 'visual_bert.yaml')} model=visual_bert dataset=vqa2 "
        f"env.data_dir={advice.quoted(root)} env.save_dir=save/visual_bert"
    )
    # Without val, MMF would report a score for the placeholder question in that split.
    run_type = "train_val" if has_val else "train training.evaluation_interval=1000000000"
    notes = score_notes(contents, "MMF", lambda answers: text.ten_answers(answers)[:10])
    return advice.Advice(
        "Train VisualBERT with facebookresearch/mmf; for ViLBERT, write vilbert for visual_bert",
        [f"mmf_run {shared} run_type={run_type}"],
        [
            f"mmf_predict {shared} run_type=val "
            "checkpoint.resume_file=save/visual_bert/visual_bert_final.pth",
            'newest="$(ls -t save/visual_bert/*/reports/*_val_*.json | head -1)"',
        ],
        advice.evaluate_command(contents, '"${newest:?MMF wrote no predictions}"'),
        advice.lacking(root, needed) + notes,
    )
