"""On random repositories, `prepare` gives the splits, rows and pictures of `load_dataset`.

Set VQA_PREP_REPOSITORIES to try more of them.
"""

import csv
import json
import os
import re
from collections import Counter
from dataclasses import dataclass
from itertools import count
from pathlib import Path

import datasets
import pyarrow as pa
import pyarrow.parquet as pq
import yaml
from hypothesis import HealthCheck, assume, event, given, settings
from hypothesis import strategies as st

import vqa_prep
from tests.hub.building import picture
from tests.support import SETTINGS, draw, number_of, rows

CLASSES = ["no", "yes", "maybe"]
# `datasets` gives a file of `train_val` or `test_dev` to two splits, and joins `dev` with `val`.
WORDS = [
    *("train", "training", "train_extra", "val", "validation", "dev", "test", "testing", "eval"),
    *("train_val", "test_dev", "other"),
]
PLACES = [
    "data/{word}-0000{part}-of-0000{parts}.{kind}",
    "{word}-0000{part}-of-0000{parts}.{kind}",
    "{word}{part}.{kind}",
    "data/qa_{word}.{part}.{kind}",
    "{word}/shard_{part}.{kind}",
    "data/{word}/{part}/qa.{kind}",
]
PICTURE_PLACES = ["{word}/part{part}/metadata.{kind}", "data/{word}_{part}/metadata.{kind}"]


@dataclass
class Repository:
    kind: str
    imagefolder: bool
    place: str
    parts: dict[str, int]  # the number of files that are named with each word
    folder: str  # the subset's
    card: str
    labels: str  # where the classes are named, if anywhere
    listed: bool  # whether a row has a list of answers
    filtered: bool
    stray: bool


@st.composite
def repositories(draw):
    imagefolder, kind = draw(st.booleans()), draw(st.sampled_from(["parquet", "jsonl", "csv"]))
    card = draw(st.sampled_from(["none", "none", "data_dir", "globs", "files"]))
    in_file = ["file"] if kind == "parquet" and not imagefolder else []
    return Repository(
        kind=kind,
        imagefolder=imagefolder,
        place=draw(st.sampled_from(PICTURE_PLACES if imagefolder else PLACES)),
        parts=draw(
            st.dictionaries(st.sampled_from(WORDS), st.integers(1, 2), min_size=1, max_size=3)
        ),
        folder="" if card == "none" else draw(st.sampled_from(["en/", "sets/v 1/"])),
        card=card,
        labels=draw(st.sampled_from(["none", "card", *in_file])),
        listed=kind != "csv" and draw(st.booleans()),
        filtered=card != "none" and draw(st.booleans()),
        stray=draw(st.booleans()),
    )


def has_pictures(repo):
    return repo.imagefolder or repo.kind == "parquet"


def features_of(repo):
    answer = datasets.ClassLabel(names=CLASSES)
    columns = {"question": datasets.Value("string"), "lang": datasets.Value("string")}
    columns |= {"answers": datasets.List(answer)} if repo.listed else {"answer": answer}
    return datasets.Features(columns | ({"image": datasets.Image()} if has_pictures(repo) else {}))


def write_file(repo, path, word, numbers):
    path.parent.mkdir(parents=True, exist_ok=True)
    records = []
    for position, lang in enumerate(("en", "fr")):
        number = next(numbers)
        answer = CLASSES[number % 3] if repo.labels == "none" else number % 3
        record = {"question": f"{word} {number}?", "lang": lang}
        record |= {"answers": [answer, answer]} if repo.listed else {"answer": answer}
        if repo.imagefolder:
            draw(path.with_name(name := f"{position}.png"), number)
            record["file_name"] = name
        elif repo.kind == "parquet":
            record["image"] = picture(number, "a.png")
        records.append(record)
    if repo.kind == "parquet":
        schema = features_of(repo).arrow_schema if repo.labels == "file" else None
        pq.write_table(pa.Table.from_pylist(records, schema), path)
    elif repo.kind == "jsonl":
        path.write_text("".join(json.dumps(record) + "\n" for record in records))
    else:
        with path.open("w", newline="") as stream:
            csv.writer(stream).writerows([records[0], *map(dict.values, records)])


def write(repo, root):
    numbers, listed = count(1), []
    for word, parts in repo.parts.items():
        names = [
            repo.place.format(word=word, part=n, parts=parts, kind=repo.kind) for n in range(parts)
        ]
        for name in names:
            write_file(repo, root / repo.folder / name, word, numbers)
        if repo.card == "globs":
            names = [repo.place.format(word=word, part="[0-9]", parts="?", kind="*")]
        if repo.imagefolder:
            names = [re.sub("metadata.*", "*", name) for name in names]
        listed.append({"split": word, "path": [repo.folder + name for name in names]})
    if repo.stray:
        write_file(repo, root / ".hidden" / f"train.{repo.kind}", "hidden", numbers)
        (root / "dataset_info.json").write_text("{}")
    config = {"config_name": "default", "data_dir": repo.folder.rstrip("/")}
    if repo.card in ("globs", "files"):
        del config["data_dir"]
        config["data_files"] = listed
    if repo.filtered:
        config["filters"] = [["lang", "==", "en"]]
    header = {} if repo.card == "none" else {"configs": [config]}
    if repo.labels == "card":
        header["dataset_info"] = {"features": features_of(repo)._to_yaml_list()}
    if header:
        (root / "README.md").write_text(f"---\n{yaml.safe_dump(header)}---\n")


def theirs(repo, root):
    """Return each split's rows as `load_dataset` has them: question, answers and picture."""
    found = {}
    for split, table in datasets.load_dataset(str(root), cache_dir=root.with_name("cache")).items():
        if has_pictures(repo):
            table = table.cast_column("image", datasets.Image())
        for row in table:
            answers = row["answers"] if repo.listed else [row["answer"]]
            feature = table.features["answers"].feature if repo.listed else table.features["answer"]
            if isinstance(feature, datasets.ClassLabel):
                answers = feature.int2str(answers)
            elif repo.labels == "card" and repo.imagefolder:  # there, it ignores the card's classes
                answers = [CLASSES[number] for number in answers]
            red, green, _ = row["image"].getpixel((0, 0)) if has_pictures(repo) else (0, 0, 0)
            found.setdefault(split, []).append((row["question"], *answers, red + 256 * green))
    return found


def ours(repo, root):
    out, pictures = root.with_name("out"), has_pictures(repo)
    options = (
        {"settings": SETTINGS, "stages": "regions,answers"} if pictures else {"stages": "answers"}
    )
    result = vqa_prep.prepare(root, out, **options)
    assert not result.set_aside
    return result.notes, {
        split: [
            (row["question"], *row["answers"], number_of(row["features"]) if pictures else 0)
            for row in rows(out, split)
        ]
        for split in result.splits
    }


def word_of(row):
    return row[0].split()[0]


def without_leaks(splits):
    """Take a file of two splits out of both, and `dev` out of a `validation` that it shares."""
    times = Counter(row for each in splits.values() for row in set(each))
    apart = {}
    for split, each in splits.items():
        for row in each:
            leaks = times[row] > 1 or (split, word_of(row)) == ("validation", "dev")
            apart.setdefault(word_of(row) if leaks else split, set()).add(row)
    return apart


@settings(
    max_examples=int(os.environ.get("VQA_PREP_REPOSITORIES", 30)),
    suppress_health_check=list(HealthCheck),
)
@given(repositories())
def test_prepare_reads_what_load_dataset_reads(tmp_path_factory, repo):
    root = Path(tmp_path_factory.mktemp("case"), "repo")
    write(repo, root)
    notes, found = ours(repo, root)
    try:
        right = without_leaks(theirs(repo, root))
    except (ValueError, LookupError, FileNotFoundError, datasets.exceptions.DatasetsError) as error:
        event(f"datasets cannot load it: {type(error).__name__} {str(error)[:30]}")
        assume(False)
    # A folder spells its splits its own way: `validation` is `val`, unless that name is taken.
    usual = {"training": "train", "validation": "val", "dev": "val", "testing": "test"}
    assert sorted((usual.get(name, name), sorted(each)) for name, each in found.items()) == sorted(
        (usual.get(name, name), sorted(each)) for name, each in right.items()
    )
    unread = repo.parts.keys() - {word_of(row) for each in found.values() for row in each}
    assert all(word in " ".join(notes) for word in unread) and bool(unread) == bool(notes)
