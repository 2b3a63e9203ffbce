"""Count the questions that are taken for another language than English.

    python -m benchmarks.english [QUESTIONS ...]

Without arguments it reads the English questions of eight datasets in $VQA_PREP_DATA.
"""

import sys

from benchmarks.support.data import DATA
from vqa_prep.datasets.read import read_questions
from vqa_prep.datasets.settings import InputSettings
from vqa_prep.layouts.english import is_english

ENGLISH = (
    "vqa1_val/OpenEnded_mscoco_val2014_questions.json.gz",
    "vqa2_text/v2_OpenEnded_mscoco_train2014_questions.json.gz",
    "cocoqa/train",
    "gqa/testdev_balanced_questions.json",
    "vizwiz/val.json",
    "textvqa/val_questions_vqa_format.json",
    "okvqa/OpenEnded_mscoco_val2014_questions.json",
    "aokvqa/aokvqa_v1p0_val.json",
)


def main() -> None:
    for path in sys.argv[1:] or [str(DATA / name) for name in ENGLISH]:
        questions = read_questions(path, None, InputSettings()).table["question"].to_pylist()
        foreign = [question for question in questions if not is_english(question)]
        share = len(foreign) / len(questions)
        print(f"{len(foreign):,} of {len(questions):,} ({share:.3%}) in {path}: {foreign[:3]}")


if __name__ == "__main__":
    main()
