"""The grounded models on real photographs, with question-only and shuffled-image controls.

Val decides nothing: a run has its preset's number of epochs, and the last one is scored.
"""

import statistics
from contextlib import nullcontext
from unittest import mock

import numpy as np

import vqa_prep
from benchmarks.support.data import DATA
from benchmarks.support.training_runs import argument_parser, is_chosen, prepare
from vqa_prep.models.predicting import predict, score_answers
from vqa_prep.models.training import train
from vqa_prep.store.region_reader import RegionReader

PHOTOS = DATA / "vqa2_sample"
DATASETS = {  # what `prepare` is given, and the column to divide the score by
    "cocoqa": ([DATA / "cocoqa_photos/qa.csv", "--images", PHOTOS], "question_type"),
    "vqa2": (["vqa2", "--data", PHOTOS, "--splits=train,val"], "answer_type"),
}
MODELS = ("nmn", "hiecoatt", "dfaf")
RUNS = {
    **{model: (model, {}) for model in MODELS},
    **{f"{model}-shuffled": (model, {}) for model in MODELS},
    "question-only": ("nmn", {"use": "lstm"}),
    "question-only-small": ("nmn", {"use": "lstm"}),  # the preset that was chosen without grounding
}


def shuffled_images(manifest):
    """Return a context in which every image has another's regions, in training and on val."""
    rows = [(file.path, row) for file in manifest.region_files() for row in range(file.rows)]
    other = dict(zip(rows, np.random.default_rng(0).permutation(len(rows)), strict=True))
    read_many = RegionReader.read_many

    def read_others(reader, *places):
        others = [rows[other[place]] for place in zip(*places, strict=True)]
        return read_many(reader, *zip(*others, strict=True))

    return mock.patch.object(RegionReader, "read_many", read_others)


def score(name, seed, folder, run, val):
    """Return each val question's score in percent."""
    model, changes = RUNS[name]
    with shuffled_images(val.manifest) if name.endswith("shuffled") else nullcontext():
        preset = "small" if name.endswith("small") else None
        train(model, folder, run, changes | {"seed": seed}, preset=preset)
        answers = [record["answer"] for record in predict(run, folder, "val", "last")]
    return 100 * np.array(score_answers(answers, val, np.arange(len(val))))


def main():
    parser = argument_parser(__doc__)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--set", action="append", default=[], help="for `prepare`")
    arguments = parser.parse_args()
    settings = ["regions.detector=open-vocab", "tokens.glove=none", *arguments.set]
    for dataset, ((source, *options), column) in DATASETS.items():
        folder = arguments.work / dataset
        for name in (name for name in RUNS if is_chosen(f"{dataset}/{name}", arguments)):
            prepare(source, folder, *options, *(f"--set={each}" for each in settings))
            val = vqa_prep.load(folder, "val", regions=False)
            seeds = [
                score(name, seed, folder, arguments.work / f"runs/{dataset}-{name}-{seed}", val)
                for seed in range(arguments.seeds)
            ]
            totals = [round(float(scores.mean()), 1) for scores in seeds]
            median = seeds[totals.index(statistics.median_low(totals))]
            kinds = np.array(val.column(column).to_pylist())
            parts = ", ".join(f"{k} {median[kinds == k].mean():.1f}" for k in np.unique(kinds))
            error = median.std() / len(median) ** 0.5
            print(f"{dataset}/{name}: {median.mean():.1f} +- {error:.1f} {totals}; {parts}")


if __name__ == "__main__":
    main()
