"""How well and how fast copies are found, beside imagehash's phash.

The thresholds were chosen on every second table and photograph, on 681 of vqa2_sample's, on
easy-VQA's test pictures and on drawings with seeds below 1000. Recall is measured on the rest.
"""

import argparse
import importlib.util
import io
import random
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import imagehash
import numpy as np
import pyarrow as pa
from PIL import Image

from benchmarks.support import look_alikes
from benchmarks.support.data import DATA
from benchmarks.support.look_alikes import resave, save
from benchmarks.support.measuring import measure
from vqa_prep.core.devices import given_cores
from vqa_prep.images.decode import decode_image
from vqa_prep.images.matching import group_copies
from vqa_prep.images.signature import HEADER, OUTLINE_BYTES, THUMBNAIL_START, sign

DISTANCES = (0, 4, 10)  # of 64 bits, up to which two phashes are taken for copies
FILTERS = Image.Resampling
CHANGES = {
    "at the same size": (1, FILTERS.BICUBIC),
    "at three quarters, Lanczos": (0.75, FILTERS.LANCZOS),
    "at half, bilinear": (0.5, FILTERS.BILINEAR),
    "at 1.5 times, bicubic": (1.5, FILTERS.BICUBIC),
    "at 224x224, bilinear": ((224, 224), FILTERS.BILINEAR),
    "at 96x96, bicubic": ((96, 96), FILTERS.BICUBIC),
    "at 224x224, nearest": ((224, 224), FILTERS.NEAREST),
    "at half, nearest": (0.5, FILTERS.NEAREST),
}


def read(pattern, root=DATA):
    return {path.name: path.read_bytes() for path in sorted(root.glob(pattern))}


def phash(content):
    return imagehash.phash(Image.open(io.BytesIO(content)))


def describe(contents):
    """Return each picture's signature and phash."""
    return [(sign(each).signature, int(str(phash(each)), 16)) for each in contents]


def judge(described):
    """Return matrices that say which pictures are copies: ours, and phash's at each distance."""
    signatures, hashes = zip(*described, strict=True)
    leaders = group_copies(lambda: [pa.array(signatures)])
    hashes = np.array(hashes, np.uint64)
    apart = np.bitwise_count(hashes[:, None] ^ hashes)
    return [leaders[:, None] == leaders, *(apart <= most for most in DISTANCES)]


def show(label, total, counts):
    print(f"{label:62}{total:>7,}" + "".join(f"{count:>10,}" for count in counts), flush=True)


def show_found(label, originals, copies, others=()):
    """Count the copies that are put with their own original."""
    own = np.arange(len(copies))
    verdicts = judge([*originals, *copies, *others])
    show(label, len(own), [same[own, own + len(own)].sum() for same in verdicts])


def show_mixed(label, described, kinds):
    """Count the pictures that are put with one of another kind."""
    kinds = np.unique(kinds, return_inverse=True)[1]
    differ = kinds[:, None] != kinds
    show(label, len(kinds), [(same & differ).any(axis=1).sum() for same in judge(described)])


def pixels_of(contents):
    return [hash(decode_image(each).tobytes()) for each in contents]


def accuracy(share):
    print(f"{'':62}{'of':>7}{'vqa-prep':>10}" + "".join(f"{f'phash {d}':>10}" for d in DISTANCES))
    sample, tables = read("vqa2_sample/*/*.jpg"), [*read("copies/tables/*").values()]
    by_number = dict(zip((name[-16:] for name in sample), describe(sample.values()), strict=True))
    real = read("copies/photos/*")
    others = [each for name, each in by_number.items() if name not in real]
    show_found("found: real copies", describe(real.values()), [*map(by_number.get, real)], others)
    photographs = [*list(read("coco_objects/photos/*").values())[1::2], *real.values()]
    for name, contents in {"photographs": photographs, "tables": tables[1::2]}.items():
        originals = describe(contents)
        for change, how in CHANGES.items():
            copies = describe(resave(each, *how) for each in contents)
            show_found(f"found: {name} {change}", originals, copies)

    show_mixed("mixed up: photographs", [*by_number.values()], [*by_number])
    show_mixed("mixed up: tables", describe(tables), pixels_of(tables))
    show_mixed(
        "mixed up: tables, the held-out half", describe(tables[1::2]), pixels_of(tables[1::2])
    )
    arrays = np.concatenate([np.load(path) for path in DATA.glob("shapes/*.input.npy")])
    drawn = {"SHAPES": [save(Image.fromarray(pixels[..., ::-1])) for pixels in arrays]}
    if package := importlib.util.find_spec("easy_vqa"):
        drawn["easy-VQA"] = [*read("data/train/images/*", Path(package.origin).parent).values()]
    else:
        print("easy-VQA is left out: pip install easy-vqa")
    for name, contents in drawn.items():
        show_mixed(f"mixed up: {name}", describe(contents), pixels_of(contents))
    for name, draw in look_alikes.PAIRS.items():
        counts = {"PNG": Counter(), "JPEG": Counter(), "one resized": Counter()}
        for seed in (seeds := range(1000, 1000 + max(1, round(100 * share)))):
            first, second = map(save, draw(random.Random(seed)))
            pairs = [(first, second), (resave(first, 1), resave(second, 1))]
            for count, pair in zip(
                counts.values(), [*pairs, (first, resave(second, 0.75))], strict=True
            ):
                count.update({n: int(same[0, 1]) for n, same in enumerate(judge(describe(pair)))})
        for saved, count in counts.items():
            show(f"mixed pairs: {name}; {saved}", len(seeds), count.values())


def signing(share):
    coco = [*read("coco_objects/photos/*").values()]
    large = [Image.open(io.BytesIO(each)).resize((4000, 3000)) for each in coco[:4]]
    large = [save(each, "JPEG", quality=92) for each in large]
    for name, contents in {"COCO": coco, "12 megapixels": large}.items():
        with ThreadPoolExecutor(given_cores()) as pool:
            ways = {
                "phash": lambda files: [*map(phash, files)],
                "sign": lambda files: [*map(sign, files)],
                "phash in threads": lambda files: [*pool.map(phash, files)],
                "sign in threads": lambda files: [*pool.map(sign, files)],
            }
            best = dict.fromkeys(ways, np.inf)
            for _ in range(max(1, round(9 * share))):
                for way, run in ways.items():
                    started = time.perf_counter()
                    run(contents)
                    best[way] = min(best[way], (time.perf_counter() - started) / len(contents))
        for way, seconds in best.items():
            ratio = best["phash"] / seconds
            print(f"{name}, {way}: {seconds * 1e3:.2f} ms, {ratio:.2f} times as fast as the loop")
    for name, contents in {"COCO": coco, "tables": read("copies/tables/*").values()}.items():
        signatures = [sign(each).signature for each in contents]
        sizes = [*map(len, signatures)]
        packed = len(pa.compress(b"".join(signatures), "zstd")) / len(sizes)
        print(
            f"{name}: a signature has {np.median(sizes):,.0f} bytes in the median, "
            f"and {packed:,.0f} on average after zstd"
        )


def blends(count):
    """Yield signatures of blends of four photographs. One in 100 is a copy.

    Signing a million pictures would take too long, so only the copies and their originals are
    drawn and signed. The others get a blended outline, which varies as much as real ones do.
    """
    contents = read("vqa2_sample/*/*.jpg").values()
    real = [sign(each).signature for each in contents]
    pixels = np.stack([Image.fromarray(decode_image(each)).resize((64, 64)) for each in contents])
    outlines = np.stack([np.frombuffer(s, "u1", OUTLINE_BYTES, HEADER.itemsize) for s in real])
    random, mean = np.random.default_rng(0), outlines.mean(axis=0)
    for _ in range(count // 100):
        sources = random.integers(len(real), size=(99, 4))
        drawn = (pixels[sources[0]].sum(axis=0) / 2 - 115).clip(0, 255).astype("u1")
        yield sign(original := save(Image.fromarray(drawn), "BMP")).signature
        blended = (outlines[sources[1:]].sum(axis=1) / 2 - mean).clip(0, 255).astype("u1")
        for outline, n in zip(blended, sources[1:, 0], strict=True):
            yield real[n][: HEADER.itemsize] + outline.tobytes() + real[n][THUMBNAIL_START:]
        yield sign(resave(original, 1.5)).signature


def same_layout(count):
    """Yield signatures of tables that differ only in their numbers. One in 100 is a copy."""
    chance = random.Random(0)
    for _ in range(count // 100):
        tables = [look_alikes.table(chance.sample(range(100, 1000), 4)) for _ in range(99)]
        contents = [save(each, "BMP") for each in tables]
        yield from (sign(each).signature for each in [*contents, resave(contents[0], (224, 224))])


def one_picture(count):
    """Yield signatures of one photograph at `count` sizes."""
    picture = Image.open(io.BytesIO(next(iter(read("copies/photos/*").values())))).resize(
        (240, 240)
    )
    for n in range(count):
        yield sign(
            save(picture.resize((100 + n % 100, 100 + n // 100)), "JPEG", quality=70)
        ).signature


def match_file(path, count):
    """Group the first `count` signatures of an Arrow stream, and print what came of it."""

    def parts():
        with pa.OSFile(path) as file:
            for _, batch in zip(range(count // 100), pa.ipc.open_stream(file), strict=False):
                yield batch[0]

    importlib.import_module("cv2")  # so that its start is not timed
    started = time.process_time()
    leaders = group_copies(parts)
    found, seconds = np.sum(leaders[::100] == leaders[99::100]), time.process_time() - started
    print(seconds, len(np.unique(leaders)), found)


def matching(share, cases):
    for make, full in cases.items():
        count = max(1, round(full * share / 1000)) * 1000
        with tempfile.NamedTemporaryFile() as file:
            signatures, schema = make(count), pa.schema({"signature": pa.binary()})
            with pa.ipc.new_stream(file.name, schema) as stream:
                for _ in range(count // 100):
                    stream.write(pa.record_batch([[next(signatures) for _ in range(100)]], schema))
            times = []
            for size in (count // 10, count):
                run = measure(
                    "-c", f"from benchmarks.copies import *; match_file({file.name!r}, {size})"
                )
                seconds, groups, found = map(float, run.log.split())
                times.append(seconds)
                print(
                    f"{make.__name__}, {size:,}: {seconds:.1f} s of CPU, {run.megabytes:,.0f} MB, "
                    f"{groups:,.0f} groups, {found:,.0f} of {size // 100:,} planted copies found"
                )
        print(f"{make.__name__}: ten times as many take {times[1] / times[0]:.1f} times as long")


PARTS = {
    "accuracy": accuracy,
    "signing": signing,
    "million": lambda share: matching(share, {blends: 1_000_000}),
    "look-alikes": lambda share: matching(share, {same_layout: 10_000, one_picture: 10_000}),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="+", choices=PARTS)
    parser.add_argument("--share", type=float, default=1, help="of the made-up pictures and turns")
    arguments = parser.parse_args()
    for part in arguments.parts:
        PARTS[part](arguments.share)


if __name__ == "__main__":
    main()
