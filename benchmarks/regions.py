"""Time butd from JPEG to written shard, beside a baseline and the machine's matrix-multiply peak.

    .conda/bin/python benchmarks/regions.py                 # CPU, against detectron2
    python benchmarks/regions.py --device cuda              # float32 and float16

It needs ../shared and no Beam. Each contender runs in a new process. It first does the oracle's
cases, which it must pass, and which warm it up. It then writes one shard of the images that the
baseline does too, which gives the ratio, and one of the rest. Loading the model is not timed.
"""

import argparse
import importlib.util
import resource
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager, nullcontext
from itertools import cycle, islice
from multiprocessing import get_context
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT))

import torch  # noqa: E402

from benchmarks import regions_baseline  # noqa: E402
from tests.regions import oracle  # noqa: E402
from vqa_prep.regions.detectors import load_detector  # noqa: E402
from vqa_prep.regions.devices import choose_device  # noqa: E402
from vqa_prep.regions.settings import RegionSettings  # noqa: E402
from vqa_prep.store.region_files import RegionWriter, StoredImage  # noqa: E402

BASELINES = {"detectron2": regions_baseline.detectron2_parts, "eager": regions_baseline.plain_parts}
STEPS = ("backbone", "proposals", "res5", "selection")


def wait_for(device):
    if device.type == "cuda":
        torch.cuda.synchronize()


def matmul_peak(device_name, precision):
    """Return the best GFLOP/s seen over several shapes."""
    device, best = choose_device(device_name), 0.0
    for side in (4096, 8192) if device.type == "cuda" else (512, 1024, 2048):
        a, b, out = torch.randn(3, side, side, device=device, dtype=getattr(torch, precision))
        for _ in range(6):
            wait_for(device)
            start = time.perf_counter()
            torch.mm(a, b, out=out)
            wait_for(device)
            best = max(best, 2 * side**3 / (time.perf_counter() - start) / 1e9)
    return best


def write_shard(detector, paths):
    """Return the seconds from the first JPEG to the closed file."""
    images = [oracle.image_input(path) for path in paths]
    with tempfile.TemporaryDirectory() as folder, RegionWriter(Path(folder), "float16") as writer:
        start = time.perf_counter()
        for image, regions in zip(images, detector.extract(images), strict=True):
            writer.add(StoredImage(image.image_id, image.name, regions))
        writer.write(Path(folder) / "shard.h5")
        return time.perf_counter() - start


def peak_gigabytes():
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e9


def judge(detector, precision, cases):
    """Apply the oracle's rule to float32, and the looser limits to half precision."""
    found = list(zip(detector.extract(image for image, _ in cases), cases, strict=True))
    if precision == "float32":
        misses = max(oracle.row_misses(regions, case, "fixed36") for regions, (_, case) in found)
        return f"{misses} rows missed", misses <= oracle.ALLOWED_MISSES
    kept = min(oracle.boxes_kept(regions, case) for regions, (_, case) in found)
    error = max(oracle.head_errors(detector, *case).max() for case in cases)
    return f"{kept} kept, {error:.1e}", kept >= oracle.HALF_KEPT and error <= oracle.HALF_ERROR


def measure(name, precision, paths, options):
    device = choose_device(options.device)
    if name in BASELINES:
        detector = regions_baseline.Baseline(BASELINES[name](), options.weights, device)
    else:
        settings = {"weights": str(options.weights), "device": options.device}
        detector = load_detector(RegionSettings(**settings, precision=precision))
    cases = [oracle.load_case(options.shared, case) for case in oracle.CASES[: options.cases]]
    verdict, passed = judge(detector, precision, cases)
    early_memory = peak_gigabytes()

    seconds = Counter()

    @contextmanager
    def timed(step):
        start = time.perf_counter()
        yield
        wait_for(device)
        seconds[step] += time.perf_counter() - start

    stepped = len(paths)
    if device.type == "cuda":  # waiting after each step slows a GPU, so that gets its own pass
        distinct = sorted(set(paths))
        write_shard(detector, distinct * 3)  # lets cuDNN meet each shape
        detector.step, stepped = timed, len(distinct)
        write_shard(detector, distinct)
    detector.step = nullcontext if device.type == "cuda" else timed
    detector.proposals_scored = 0
    common, rest = paths[: options.baseline_images], paths[options.baseline_images :]
    common_seconds = write_shard(detector, common)
    total_seconds = common_seconds + (write_shard(detector, rest) if rest else 0)
    row = {
        "images": len(paths),
        "images a second": f"{len(paths) / total_seconds:.3f}",
        f"  on the first {len(common)}": f"{len(common) / common_seconds:.3f}",
        "proposals an image": f"{detector.proposals_scored / len(paths):.0f}",
        **{f"{step}, ms an image": f"{1000 * seconds[step] / stepped:.1f}" for step in STEPS},
        f"peak GB after {len(cases)} images": f"{early_memory:.2f}",
        "peak GB at the end": f"{peak_gigabytes():.2f}",
        "oracle, worst case": verdict,
    }
    if device.type == "cuda":
        row["peak GB on the GPU"] = f"{torch.cuda.max_memory_reserved() / 1e9:.2f}"
    return row, common_seconds, passed


def in_new_process(function, *arguments):
    with ProcessPoolExecutor(1, mp_context=get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def parse_options():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    add = parser.add_argument
    add("--device", default="cpu")
    add("--images", type=int, help="for butd; 40 on a CPU, 2000 on a GPU, repeating the 40")
    add("--baseline-images", type=int, help="4 on a CPU, 200 on a GPU")
    add("--baseline", choices=BASELINES, help="detectron2 if it is installed")
    add("--cases", type=int, default=4, choices=range(1, 5), help="oracle cases to check")
    add("--shared", type=Path, default=ROOT.parent / "shared")
    add("--weights", type=Path, help="the seeded checkpoint in MILVLG's layout; made if not given")
    options = parser.parse_args()
    on_cpu = options.device == "cpu"
    options.images = options.images or (40 if on_cpu else 2000)
    options.baseline_images = min(options.baseline_images or (4 if on_cpu else 200), options.images)
    installed = importlib.util.find_spec("detectron2")
    options.baseline = options.baseline or ("detectron2" if installed else "eager")
    return options


def main():
    options = parse_options()
    photos = sorted((options.shared / "data" / "coco_fullsize").glob("*.jpg"))
    if not photos:
        sys.exit(f"{options.shared} has no data/coco_fullsize. Give its place with --shared.")
    paths = list(islice(cycle(photos), options.images))
    precisions = ("float32",) if options.device == "cpu" else ("float32", "float16")
    print(f"{options.device}, {torch.get_num_threads()} threads, torch {torch.__version__}")
    for precision in precisions:
        peak = in_new_process(matmul_peak, options.device, precision)
        print(f"matrix-multiply peak in {precision}: {peak:,.0f} GFLOP/s", flush=True)

    contenders = [(options.baseline, "float32", paths[: options.baseline_images])]
    contenders += [("butd", precision, paths) for precision in precisions]
    with tempfile.TemporaryDirectory() as folder:
        options.weights = options.weights or oracle.seeded_checkpoint(
            options.shared, "milvlg", folder
        )
        results = [in_new_process(measure, *contender, options) for contender in contenders]

    rows, seconds, passed = zip(*results, strict=True)
    table = {"": [f"{name} {precision}" for name, precision, _ in contenders]}
    table |= {label: [row[label] for row in rows] for label in rows[0]}
    table["times the baseline"] = [f"{seconds[0] / each:.2f}" for each in seconds]
    for label, cells in table.items():
        print(f"{label:30}" + "".join(f"{cell:>20}" for cell in cells))
    if not all(passed):
        sys.exit("A contender failed the oracle, so its speed means nothing.")


if __name__ == "__main__":
    main()
