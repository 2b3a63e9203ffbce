"""The models and two baselines on a small sample of VQA v2, with the small preset."""

from collections import Counter, defaultdict
from pathlib import Path

import numpy as np

import vqa_prep
from benchmarks.data import DATA
from benchmarks.training_runs import argument_parser, is_chosen, prepare, train_and_score
from vqa_prep.models.predicting import score_answers

RUNS = {
    "question-only": ("nmn", {"use": "lstm"}),
    "nmn": ("nmn", {}),
    "hiecoatt": ("hiecoatt", {}),
    "dfaf": ("dfaf", {}),
}


def commonest_per_question_type(folder, val):
    """Return val's scores when each type gets the answer that most annotators gave in train."""
    votes = defaultdict(Counter)
    for item in vqa_prep.load(folder, "train", regions=False):
        votes[item["question_type"]].update(item["answers"])
    overall = sum(votes.values(), Counter())
    answers = [(votes[item["question_type"]] or overall).most_common(1)[0][0] for item in val]
    return 100 * np.array(score_answers(answers, val, np.arange(len(val))))


def main():
    parser = argument_parser(__doc__)
    parser.add_argument("--prepared", type=Path, help="the sample, if it is prepared already")
    arguments = parser.parse_args()
    folder = arguments.prepared or arguments.work / "prepared"
    glove = DATA / "glove" / "glove.6B.50d.subset.txt.gz"
    changes = ["regions.detector=grid", "regions.size=224", f"tokens.glove={glove}"]
    options = [f"--set={change}" for change in changes]
    prepare("vqa2", folder, "--data", DATA / "vqa2_sample", "--splits=train,val", *options)

    val = vqa_prep.load(folder, "val", regions=False)
    types = np.array(val.column("answer_type").to_pylist())

    def report(name, scores, how=""):
        by_type = "".join(
            f"{scores[types == t].mean():8.1f}" for t in ("yes/no", "number", "other")
        )
        error = scores.std() / len(scores) ** 0.5
        print(f"{name:20}{by_type}{scores.mean():8.1f} +- {error:.1f}   {how}", flush=True)

    print(f"{'val accuracy':20}  yes/no  number   other     all")
    report("commonest per type", commonest_per_question_type(folder, val))
    for name, (model, changes) in RUNS.items():
        if is_chosen(name, arguments):
            run = arguments.work / "runs" / name
            report(name, *train_and_score(model, folder, run, "val", changes, preset="small"))


if __name__ == "__main__":
    main()
