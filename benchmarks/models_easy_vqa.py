"""The models on easy-VQA (pip install easy-vqa), and on its images shuffled among the questions."""

import importlib.util
import json
import random
from pathlib import Path

from benchmarks.support.training_runs import argument_parser, is_chosen, prepare, train_and_score

VAL_IMAGES = 300  # the last ones of the training set
MODELS = {
    "nmn": ("nmn", {"epochs": 3}),
    "hiecoatt-alternating": ("hiecoatt", {"epochs": 4}),
    "hiecoatt-parallel": ("hiecoatt", {"epochs": 4, "coattention": "parallel"}),
    "dfaf": ("dfaf", {}),
}


def write_data(released, data):
    """Carve val from the training set, add a shuffled copy of the rest, and return the config."""
    triples = json.loads((released / "train" / "questions.json").read_text())
    first_val = max(image for *_, image in triples) + 1 - VAL_IMAGES
    train = [triple for triple in triples if triple[2] < first_val]
    images = random.Random(0).sample([image for *_, image in train], len(train))
    splits = {
        "train": train,
        "val": [triple for triple in triples if triple[2] >= first_val],
        "shuffled": [[*triple[:2], image] for triple, image in zip(train, images, strict=True)],
        "test": json.loads((released / "test" / "questions.json").read_text()),
    }
    data.mkdir(parents=True, exist_ok=True)
    lines = ['regions = { detector = "pixels", size = 48, cells = 4 }', 'tokens.glove = "none"']
    for name, questions in splits.items():
        (data / f"{name}.json").write_text(json.dumps(questions))
        folder = released / ("test" if name == "test" else "train") / "images"
        lines.append(f'splits.{name}.questions = "{name}.json"')
        lines.append(f"splits.{name}.images = {json.dumps(str(folder))}")
    (data / "easyvqa.toml").write_text("\n".join(lines))
    return data / "easyvqa.toml"


def main():
    arguments = argument_parser(__doc__).parse_args()
    package = importlib.util.find_spec("easy_vqa")
    if package is None:
        raise SystemExit("The dataset is a package: pip install easy-vqa")
    folder = arguments.work / "prepared"
    prepare(write_data(Path(package.origin).parent / "data", arguments.work / "data"), folder)

    runs = {name: (*model, "train") for name, model in MODELS.items()}
    runs |= {f"{name}-shuffled": (*model, "shuffled") for name, model in MODELS.items()}
    runs["question-only"] = ("nmn", {"use": "lstm", "epochs": 2}, "train")
    for name, (model, changes, split) in runs.items():
        if is_chosen(name, arguments):
            run = arguments.work / "runs" / name
            scores, how = train_and_score(model, folder, run, "test", changes, train_splits=[split])
            print(f"{name:30} test {scores.mean():6.2f}   {how}", flush=True)


if __name__ == "__main__":
    main()
