"""NMN on SHAPES: train on generated images, choose the epoch on val, score the released test."""

import json
import statistics
from pathlib import Path

import numpy as np

import vqa_prep
from benchmarks.support.data import DATA
from benchmarks.support.shapes import write_split
from benchmarks.support.training_runs import argument_parser, is_chosen, prepare, train_and_score
from vqa_prep.core.query import parse_layout, parse_query, to_layout

LEARNED = {"modules": "learned", "epochs": 4, "rate": 0.003, "decay_steps": 6000}
# name: (training split, changes to the pixels preset, seeds)
VARIANTS = {
    "fixed": ("train", {}, 3),
    "fixed-no-lstm": ("train", {"use": "modules"}, 1),
    "fixed-no-size-6": ("short", {}, 1),
    "learned": ("train", LEARNED, 3),
    "learned-no-lstm": ("train", {**LEARNED, "use": "modules"}, 1),
    "learned-no-size-6": ("short", LEARNED, 1),
    "lstm-only": ("train", {"use": "lstm", "epochs": 2}, 1),
}


def write_data(released, data):
    """Generate the training splits, and return a config that adds the released val and test."""
    config = data / "shapes.toml"
    if config.exists():
        return config
    texts = [(released / f"train.large.{end}").read_text() for end in ("query_str.txt", "query")]
    pairs = list(zip(*map(str.splitlines, texts), strict=True))
    # The gold queries label the images. The models' layouts come from the questions' text.
    short = [pair for pair in pairs if to_layout(parse_query(pair[1])).size < 6]
    write_split(data / "train", *zip(*pairs, strict=True), seed=0)
    write_split(data / "short", *zip(*short, strict=True), seed=1)
    lines = ['regions.detector = "pixels"', 'tokens.glove = "none"']
    for name, folder in {"train": data, "short": data, "val": released, "test": released}.items():
        for key, end in (("questions", "query_str.txt"), ("images", "input.npy")):
            path = json.dumps(str(folder.resolve() / f"{name}.{end}"))
            lines.append(f"splits.{name}.{key} = {path}")
    config.write_text("\n".join(lines))
    return config


def main():
    parser = argument_parser(__doc__)
    parser.add_argument("--data", type=Path, default=DATA / "shapes")
    arguments = parser.parse_args()
    folder = arguments.work / "prepared"
    prepare(write_data(arguments.data, arguments.work / "data"), folder, "--shard-size", "2048")
    layouts = vqa_prep.load(folder, "test", regions=False).column("layout").to_pylist()
    sizes = np.array([parse_layout(layout).size for layout in layouts])

    print(f"{'test accuracy, by size':26}     4      5      6    all")
    for variant, (split, changes, seeds) in VARIANTS.items():
        totals = []
        for seed in range(seeds):
            if is_chosen(name := f"{variant}-seed{seed}", arguments):
                scores, how = train_and_score(
                    "nmn",
                    folder,
                    arguments.work / "runs" / name,
                    "test",
                    {**changes, "seed": seed},
                    train_splits=[split],
                )
                totals.append(scores.mean())
                by_size = "".join(f"{scores[sizes == size].mean():7.1f}" for size in (4, 5, 6))
                print(f"{name:25}{by_size}{totals[-1]:7.1f}   {how}", flush=True)
        if len(totals) > 1:
            print(f"{variant + ', median':46}{statistics.median(totals):7.1f}")


if __name__ == "__main__":
    main()
