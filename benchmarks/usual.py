"""What a user would write in place of vqa-prep, plainly and with no checks.

python -m benchmarks.usual NAME ARGUMENT...
"""

import base64
import csv
import json
import pickle
import sys
from collections import Counter

from vqa_prep.answers.normalize import normalize  # the official rule, with a cache


def text(questions_file: str, annotations_file: str, output: str) -> None:
    """Write tokens, their ids, the answer vocabulary and soft targets, in a pickle."""
    with open(questions_file) as stream:
        questions = json.load(stream)["questions"]
    with open(annotations_file) as stream:
        annotations = {each["question_id"]: each for each in json.load(stream)["annotations"]}
    counts = Counter(normalize(a["multiple_choice_answer"], "vqa") for a in annotations.values())
    labels = {a: n for n, (a, count) in enumerate(counts.most_common()) if count >= 9}
    words, entries = {"<pad>": 0}, []
    for question in questions:
        answers = annotations[question["question_id"]]["answers"]
        votes = Counter(normalize(each["answer"], "vqa") for each in answers)
        known = [answer for answer in votes if answer in labels]
        entries.append(
            {
                **question,
                "token_ids": token_ids(question["question"], words),
                "labels": [labels[answer] for answer in known],
                "scores": [min(0.3 * votes[answer], 1.0) for answer in known],
            }
        )
    with open(output, "wb") as sink:
        pickle.dump((words, labels, entries), sink)


def table(path: str, output: str) -> None:
    """Do as `text` does, for a CSV with one answer a question."""
    with open(path, newline="") as stream:
        rows = list(csv.DictReader(stream))
    counts = Counter(normalize(row["answer"], "plain") for row in rows)
    labels = {answer: number for number, (answer, _) in enumerate(counts.most_common())}
    words, entries = {"<pad>": 0}, []
    for row in rows:
        label = labels[normalize(row["answer"], "plain")]
        ids = token_ids(row["question"], words)
        entries.append({**row, "token_ids": ids, "labels": [label], "scores": [1.0]})
    with open(output, "wb") as sink:
        pickle.dump((words, labels, entries), sink)


def token_ids(question: str, words: dict[str, int]) -> list[int]:
    sentence = question.lower().replace(",", "").replace("?", "").replace("'s", " 's")
    ids = [words.setdefault(word, len(words)) for word in sentence.split()][:14]
    return ids + [0] * (14 - len(ids))


def score(predictions_file: str, annotations_file: str) -> None:
    """Compute VQA accuracy, leaving each annotator out in turn."""
    with open(predictions_file) as stream:
        predicted = {each["question_id"]: each["answer"] for each in json.load(stream)}
    with open(annotations_file) as stream:
        annotations = json.load(stream)["annotations"]
    total = 0.0
    for annotation in annotations:
        guess = normalize(predicted[annotation["question_id"]], "vqa")
        agree = [normalize(each["answer"], "vqa") == guess for each in annotation["answers"]]
        votes = sum(agree)
        total += sum(min((votes - own) / 3, 1) for own in agree) / len(agree)
    print(100 * total / len(annotations))


def tsv(path: str) -> None:
    """Decode bottom-up features. It writes nothing."""
    import numpy as np

    csv.field_size_limit(sys.maxsize)
    names = ["image_id", "image_w", "image_h", "num_boxes", "boxes", "features"]
    with open(path) as stream:
        for row in csv.DictReader(stream, names, delimiter="\t"):
            for name in names[4:]:
                values = np.frombuffer(base64.b64decode(row[name]), np.float32)
                row[name] = values.reshape(int(row["num_boxes"]), -1)


if __name__ == "__main__":
    {"text": text, "table": table, "score": score, "tsv": tsv}[sys.argv[1]](*sys.argv[2:])
