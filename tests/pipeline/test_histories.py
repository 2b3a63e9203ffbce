"""Random histories of one folder. After every command it has lost nothing and mixed nothing up.

VQA_PREP_STEPS=1000 pytest tests/pipeline/test_histories.py -s
"""

import itertools
import json
import os
import random
import subprocess
import sys
from collections import Counter, defaultdict
from hashlib import sha256

import pytest

from tests.support import PIXELS, draw, environment, manifest, number_of, rows, write_csv

STEPS, STEPS_A_FOLDER = int(os.environ.get("VQA_PREP_STEPS", "50")), 25
HEADER = ("question_id", "image", "question", "answer")
NAMES = ("qa", "trainset", "batch", "validate", "dev", "testset", "more")
WORDS = ("red", "cat", "two", "yes", "bus", "kite", "left", "tall")
SETTINGS = {"tokens.length": (5, 9), "tokens.min_count": (1, 2), "answers.top": (2, 4, 50)}
# Runs the command, and sends itself SIGKILL just before its Nth file operation.
MORTAL = """
import itertools, os, signal, sys
from vqa_prep.cli.main import main
from vqa_prep.store.folder import Folder
fatal, steps = int(sys.argv.pop(1)), itertools.count()
def mortal(method):
    def step(*arguments, **options):
        if next(steps) == fatal:
            os.kill(os.getpid(), signal.SIGKILL)
        return method(*arguments, **options)
    return step
Folder.publish, Folder.remove = mortal(Folder.publish), mortal(Folder.remove)
main()
"""


class History:
    """The user's files, and what the folder held when it was last finished."""

    def __init__(self, home, cli, seed):
        self.home, self.out, self.cli, self.chance = home, home / "out", cli, random.Random(seed)
        self.numbers = itertools.count()
        self.tables = {}  # path -> rows
        self.dropped = set()  # the ids of questions that their own file has dropped
        self.image_of = {}  # question id -> the name of its image
        self.images, self.ever = {}, defaultdict(set)  # name -> its picture; all that it has been
        self.held = None
        self.given = set()  # the settings given since then
        self.counts = Counter()
        self.numbers_by_hash = {}
        self.first_stage = "images" if seed % 2 else "regions"
        for _ in range(6):
            self.add_image()
        self.add_file()

    def put_image(self, name, number):
        draw(self.home / "photos" / name, number)
        self.images[name] = number
        self.numbers_by_hash[sha256((self.home / "photos" / name).read_bytes()).hexdigest()] = (
            number
        )
        self.ever[name].add(number)

    def add_image(self):
        number = next(self.numbers)
        is_twin = self.images and self.chance.random() < 0.2
        self.put_image(
            f"{number}.png", self.chance.choice([*self.images.values()]) if is_twin else number
        )

    def edit_image(self):
        self.put_image(self.chance.choice([*self.images]), next(self.numbers))

    def remove_image(self):
        if len(self.images) > 4:
            name = self.chance.choice([*self.images])
            (self.home / "photos" / name).unlink()
            del self.images[name]
            if self.held and any(self.image_of[each] == name for each in self.held["pictured"]):
                draw(self.home / "photos/masks" / name, 60_000)

    def rename_image(self):
        self.put_image(f"{next(self.numbers)}.png", self.chance.choice([*self.images.values()]))
        self.remove_image()

    def new_row(self):
        number, words = next(self.numbers), self.chance.choices(WORDS, k=3)
        image = self.image_of[number] = self.chance.choice([*self.images])
        return number, image, f"Is the {words[0]} {words[1]} w{number}?", words[2]

    def new_path(self):
        return self.home / f"{self.chance.choice(NAMES)}-{next(self.numbers)}.csv"

    def save(self, path, table):
        self.tables[path] = table
        write_csv(path, table, HEADER)

    def add_file(self):
        self.save(self.new_path(), [self.new_row() for _ in range(5)])

    def edit_file(self):
        path = self.chance.choice([*self.tables])
        first, *table = self.tables[path]
        if len(table) > 3 and self.chance.random() < 0.5:
            self.dropped.add(first[0])
        else:
            table.append((*first[:3], self.chance.choice(WORDS)))
        self.save(path, table + [self.new_row() for _ in range(self.chance.randrange(3))])

    def rename_file(self):
        old, new = self.chance.choice([*self.tables]), self.new_path()
        self.tables[old.rename(new)] = self.tables.pop(old)

    def remove_file(self):
        if len(self.tables) > 1:
            path = self.chance.choice([*self.tables])
            path.unlink()
            del self.tables[path]

    def command(self):
        chance, path = self.chance, self.chance.choice([*self.tables])
        name = chance.choice(["prepare"] * 4 + ["tokens", "answers"])
        words = [
            name,
            path,
            "-o",
            self.out,
            *chance.choice([[], [], [], ["--split", chance.choice(NAMES)]]),
        ]
        if name == "prepare":
            words.append(f"--stages={self.first_stage},tokens,layouts,answers")
        if name == "prepare" and (not self.has("images") or chance.random() < 0.5):
            words += ["--images", self.home / "photos", *PIXELS, "--allow-missing"]
        if name != "answers" and not self.has("tokens"):
            words.append("--set=tokens.glove=none")
        if chance.random() < 0.15:
            words.append("--val-fraction=0.4")
        for key, values in SETTINGS.items():
            if name in ("prepare", key.partition(".")[0]) and chance.random() < 0.1:
                words.append(f"--set={key}={chance.choice(values)}")
                self.given.add(key)
        return [*map(str, words)]

    def has(self, stage):
        return self.held and stage in self.held["settings"]

    def step(self):
        changes = [self.add_image, self.edit_image, self.remove_image, self.rename_image]
        changes += [self.add_file, *[self.edit_file] * 3, self.rename_file, self.remove_file]
        self.chance.choice(changes)()
        command = self.command()
        if self.chance.random() < 0.12:
            mortal = [sys.executable, "-c", MORTAL, str(self.chance.randrange(70)), *command]
            done = subprocess.run(mortal, env=environment(), capture_output=True)
            self.counts["kills"] += done.returncode == -9
            self.check(command, ran=False)
            if self.chance.random() < 0.5:  # the user does something else next
                return
        said = self.cli(*command, status=None)
        ran = "Error:" not in said
        self.counts["finished" if ran else "refused"] += 1
        assert not ran or (self.out / "manifest.json").exists(), said
        self.check(command, ran)

    def picture_of(self, row):
        number = self.numbers_by_hash[row["picture"][1]]
        assert "features" not in row or number_of(row["features"]) == number
        return number

    def read_folder(self):
        content = manifest(self.out)
        found = {split: rows(self.out, split) for split in content["splits"]}
        lists = {"tokens": ("words.txt", str.splitlines), "answers": ("answers.json", json.loads)}
        return {
            "splits": {(row["question_id"], split) for split in found for row in found[split]},
            "set_aside": {
                each["id"] for each in content["set_aside"] if each["kind"] == "question"
            },
            "pictured": {
                row["question_id"]: self.picture_of(row)
                for row in itertools.chain(*found.values())
                if "features" in row or "picture" in row
            },
            "settings": {name: stage["settings"] for name, stage in content["stages"].items()},
            "lists": {
                stage: parse((self.out / "vocab" / name).read_text())
                for stage, (name, parse) in lists.items()
                if stage in content["stages"]
            },
        }

    def check(self, command, ran):
        if not (self.out / "manifest.json").exists():
            return
        self.cli("verify", self.out)
        now, before = self.read_folder(), self.held
        is_current = ran and "--images" in command
        for question, picture in now["pictured"].items():
            name = self.image_of[question]
            assert picture in ({self.images.get(name)} if is_current else self.ever[name]), command
        present = {question for question, _ in now["splits"]} | now["set_aside"]
        if ran:
            named = next(table for path, table in self.tables.items() if str(path) == command[1])
            assert {row[0] for row in named} <= present, command
        if before:
            held = {question for question, _ in before["splits"]} | before["set_aside"]
            assert held - present <= self.dropped, command
            for stage, entries in before["lists"].items():
                was, settings = before["settings"][stage], now["settings"][stage]
                changed = {f"{stage}.{key}" for key in was if was[key] != settings[key]}
                assert changed - {"answers.min_count"} <= self.given, command
                if not changed and not any(key.startswith(stage) for key in self.given):
                    assert now["lists"][stage][: len(entries)] == entries, command
        self.held = now
        if ran:
            self.given = set()


@pytest.mark.parametrize("seed", range(STEPS // STEPS_A_FOLDER))
def test_a_folder_only_gains(cli, capsys, tmp_path, seed):
    history = History(tmp_path, cli, seed)
    for _ in range(STEPS_A_FOLDER):
        history.step()
    assert history.counts["finished"], "every command was refused, so nothing was tested"
    with capsys.disabled():
        print(dict(history.counts), end=" ")
