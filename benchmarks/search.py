"""How right and how fast `search` is: `python -m benchmarks.search WORK [--only PART...]`.

WORK is the folder of scripts/fit_search.py. Every figure of accuracy is on the photographs that the
fit did not use: first with only the words that it did not use either, and then with all words.
"""

import argparse
import tempfile
import time
from dataclasses import replace
from functools import cache, partial
from itertools import combinations, cycle, islice, permutations
from pathlib import Path

import h5py
import numpy as np
import torch

import vqa_prep
from benchmarks.support.measuring import measure_command
from scripts import search_labels as labels
from vqa_prep.models.grounded import SHARPNESS
from vqa_prep.models.uncalibrated import FAINT
from vqa_prep.retrieval.words import word_vectors
from vqa_prep.store.folder import Folder
from vqa_prep.store.manifest import MANIFEST, FileEntry, read_manifest
from vqa_prep.store.region_files import RegionWriter, read_images

SETS = {"new words": lambda *words: not {*words} & {*labels.FIT_WORDS, *labels.FIT_COLOURS}}
SETS["all words"] = lambda *words: True
TIMED = [
    "IS(dog)",
    "IS(dog) AND NOT(IS(person))",
    "IS(AND(red, car))",
    "COUNT(dog) > 1",
    "IS(cat AND left-of(dog))",
]


@cache
def search(folder, query, *words):
    """Return each picture's probability, for a query with a {} for each word."""
    text = query.format(*(word.replace(" ", "-") for word in words))
    return {hit["image"]: hit["probability"] for hit in vqa_prep.search(folder, text, top=None)}


def average_precision(scores, truths):
    ranked = truths[np.argsort(-scores, kind="stable")]
    return (ranked.cumsum() / np.arange(1, len(ranked) + 1))[ranked].mean()


def percent(values):
    return f"{100 * np.mean(values):.1f} ({len(values)})" if len(values) else "none"


def presence(small, large):
    """Print average precisions, and those of two baselines."""
    present, manifest = labels.present(), read_manifest(Folder(small))
    kept = {n: r for n, r in labels.pictures(small) if n in present and not labels.is_for_fit(n)}
    has = {word: np.array([word in present[name] for name in kept]) for word in labels.WORDS}
    width = manifest.stages["regions"]["identity"]["siglip_width"]
    whole = torch.cat([regions.features[:, 0, :width] for regions in kept.values()]).float()
    boxes = [r.features[0, r.mask[0]][1:, width:].float() for r in kept.values()]

    def vector(text):
        return torch.from_numpy(word_vectors([text], Folder(small), manifest, None)[0])

    @cache
    def uncalibrated(word):
        part = vector(word)[width:]
        best = torch.stack([(features @ part).max() for features in boxes]).sigmoid()
        return (SHARPNESS * (best / FAINT).log()).sigmoid().double().numpy()

    def ours(query, *words):
        return np.array([*map(search(small, query, *words).get, kept)])

    def both(a, b):
        return (has[a] & has[b]).sum()

    words = [(word,) for word in labels.WORDS if has[word].sum() >= 5]
    pairs = [
        (a, b)
        for a, b in permutations(labels.WORDS, 2)
        if both(a, b) >= max(8, has[a].sum() / 4) and has[a].sum() - both(a, b) >= 8
    ]
    tasks = {  # the cases, the query, the sentence, and the formula for probabilities or truths
        "one word": (words, "IS({})", "{}", lambda a: a),
        "A and not B": (pairs, "IS({}) AND NOT(IS({}))", "{} and no {}", lambda a, b: a * (1 - b)),
        "A and B": (pairs, "IS({}) AND IS({})", "{} and a {}", lambda a, b: a * b),
    }
    print(f"Average precision on {len(kept)} photographs (and the number of cases)")
    for task, (cases, query, sentence, formula) in tasks.items():
        for name, is_in in SETS.items():
            found = {"search": [], "uncalibrated": [], "SigLIP with a sentence": []}
            for case in (case for case in cases if is_in(*case)):
                truths = formula(*(has[word] for word in case)).astype(bool)
                scores = [ours(query, *case), formula(*map(uncalibrated, case))]
                scores.append((whole @ vector(sentence.format(*case))[:width]).numpy())
                for each, values in zip(found.values(), scores, strict=True):
                    each.append(average_precision(values, truths))
            print(f"{task}, {name}:", ", ".join(f"{k} {percent(v)}" for k, v in found.items()))
    for name, is_in in SETS.items():
        chosen = [word for word in labels.WORDS if is_in(word)]
        truths = np.concatenate([has[word] for word in chosen])
        for method, chance in {
            "uncalibrated": uncalibrated,
            "search": partial(ours, "IS({})"),
        }.items():
            chances = np.concatenate([*map(chance, chosen)])
            precision, recall = percent(truths[chances > 0.5]), percent(chances[truths] > 0.5)
            print(f"yes by {method}, {name}: precision {precision}, recall {recall}")
        bands = np.digitize(chances, [0.1, 0.3, 0.5, 0.7, 0.9])
        shares = ", ".join(percent(truths[bands == band]) for band in range(6))
        print(f"true in the bands that 10, 30, 50, 70 and 90% divide, {name}: {shares}")


def boxes(small, large):
    """Print how often counts and relations are right."""
    known = {key: found for key, found in labels.boxes().items() if not labels.is_for_fit(key[0])}
    singles = [(*key, found[0]) for key, found in known.items() if len(found) == 1]
    for name, is_in in SETS.items():
        cases = [(*key, len(found) > 1) for key, found in known.items() if is_in(key[1])]
        right = [(search(large, "COUNT({}) > 1", w)[p] > 0.5) == many for p, w, many in cases]
        never = percent([not many for *_, many in cases])
        print(f"COUNT(x) > 1, {name}: {percent(right)}; always no {never}")
        right = []
        for (photo, a, first), (other, b, second) in combinations(singles, 2):
            for axis, relations in enumerate([("left-of", "right-of"), ("above", "below")]):
                is_before = first[axis + 2] <= second[axis]
                if (
                    photo == other
                    and is_in(a, b)
                    and (is_before or second[axis + 2] <= first[axis])
                ):
                    p, q = (search(large, "IS({} AND {}({}))", a, r, b)[photo] for r in relations)
                    right.append(p > q if is_before else q > p)
        print(f"the true relation is likelier, {name}: {percent(right)}")


def colours(small, large):
    """Print how often a thing's true colour is likelier than another."""
    cases = [case for case in labels.colours() if not labels.is_for_fit(case[0])]
    with tempfile.TemporaryDirectory() as scratch:
        asked = {photo for photo, *_ in cases}
        folder = copy_of(small, Path(scratch), [i for i in stored(small) if i.name in asked])
        chance = partial(search, folder, "IS(AND({}, {}))")
        for name, is_in in SETS.items():
            right = [
                chance(answer, thing)[photo] > chance(other, thing)[photo]
                for photo, thing, answer in cases
                for other in labels.COLOURS
                if other != answer and is_in(answer, other)
            ]
            print(f"the true colour is likelier, {name}: {percent(right)}")


def stored(location):
    for entry in read_manifest(Folder(location)).region_files():
        yield from read_images(location / entry.path)


def copy_of(location, target, images):
    """Write a folder like that at `location`, with these pictures' regions."""
    (target / "regions").mkdir(parents=True)
    entries, images = [], iter(images)
    while shard := list(islice(images, 256)):
        path = target / f"regions/{len(entries):05d}.h5"
        with RegionWriter(None) as writer:
            for image in shard:
                writer.add(image)
            writer.write(path)
        size = path.stat().st_size
        entries.append(FileEntry(f"regions/{path.name}", "regions", len(shard), size, "", ""))
    manifest = replace(read_manifest(Folder(location)), files=entries)
    Folder(target).write_json(MANIFEST, manifest.to_json())
    return target


def clocks():
    return np.array([time.perf_counter(), time.process_time()])


def speed(small, large, pictures=20_000):
    """Print a search's time as a multiple of the time to read the features, and its memory."""
    with tempfile.TemporaryDirectory() as scratch:
        few, many = (
            copy_of(large, Path(scratch, str(count)), islice(cycle(stored(large)), count))
            for count in (pictures // 10, pictures)
        )
        paths = sorted(many.glob("regions/*"))
        buffer = bytearray(max(path.stat().st_size for path in paths))

        def with_h5py():
            for path in paths:
                with h5py.File(path) as file:
                    file["features"][:]

        def into_one_buffer():
            for path in paths:
                with path.open("rb", buffering=0) as stream:
                    stream.readinto(buffer)

        jobs = {"h5py": with_h5py, "one buffer": into_one_buffer}
        jobs |= {query: partial(vqa_prep.search, many, query) for query in TIMED}
        least = dict.fromkeys(jobs, np.inf)
        for name, job in [*jobs.items()] * 5:
            started = clocks()
            job()
            least[name] = np.minimum(least[name], clocks() - started)
        print(f"{pictures:,} pictures, {torch.get_num_threads()} threads; times are against h5py")
        for name, (wall, cpu) in least.items():
            times = (least[name] / least["h5py"]).round(1)
            print(f"{name}: {wall:.2f} s, {times[0]} times; {cpu:.2f} CPU s, {times[1]} times")
        for folder in (few, many):
            used = measure_command("search", folder, TIMED[1])
            print(f"the command on {folder.name}: {used.seconds:.1f} s, {used.megabytes:.0f} MB")


def main():
    parts = {part.__name__: part for part in (presence, boxes, colours, speed)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path)
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    parser.add_argument("--pictures", type=int, default=20_000, help="for `speed`")
    parser.add_argument("--set", action="append", default=[], help="for `prepare`")
    arguments = parser.parse_args()
    parts["speed"] = partial(speed, pictures=arguments.pictures)
    folders = labels.prepared(arguments.work.resolve(), arguments.set)
    for name in arguments.only:
        parts[name](*folders)


if __name__ == "__main__":
    main()
