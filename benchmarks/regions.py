"""Time butd from JPEGs to a finished folder, beside a baseline and the machine's peak.

    .conda/bin/python benchmarks/regions.py                 # CPU, against detectron2
    python benchmarks/regions.py --device cuda              # float32 and auto, against eager torch

It needs neither real data nor Beam. Each contender runs in a new process. It first does the
oracle's cases, which it must pass, and which warm it up. It then goes through the same planning,
shards, receipts and manifest as `vqa-prep regions`. Loading the model is not timed.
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
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from unittest.mock import patch

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

import torch

from benchmarks.support import regions_baseline
from benchmarks.support.checkpoints import write_checkpoint
from benchmarks.support.photographs import SHAPES, count_shapes, write_photographs
from tests.regions import oracle
from vqa_prep.core.devices import choose_device, describe_device
from vqa_prep.engine.shards import run_shards
from vqa_prep.jobs.finish import finish, plan_outputs
from vqa_prep.jobs.plan import check_and_download, make_plan
from vqa_prep.jobs.request import Request
from vqa_prep.regions import worker
from vqa_prep.regions.detectors import load_detector
from vqa_prep.regions.runtime.compute_paths import best_seconds
from vqa_prep.regions.runtime.devices import has_onednn, use_exact_arithmetic
from vqa_prep.regions.settings import RegionSettings
from vqa_prep.store.folder import Folder
from vqa_prep.store.verify import verify

BASELINES = {"detectron2": regions_baseline.detectron2_parts, "eager": regions_baseline.plain_parts}
STEPS = ("backbone", "proposals", "res5", "selection")


def wait_for(device):
    if device.type == "cuda":
        torch.cuda.synchronize()


def matmul_peak(device_name, precision):
    """Return the best GFLOP/s of any library: on AMD's CPUs, torch.mm's is under half the best."""
    device, best = choose_device(device_name), 0.0
    use_exact_arithmetic()

    def repeat(product):
        for _ in range(10):
            product()
        wait_for(device)

    for side in (4096, 8192) if device.type == "cuda" else (512, 1024, 2048):
        a, b, out = torch.randn(3, side, side, device=device, dtype=getattr(torch, precision))
        products = [partial(torch.mm, a, b, out=out)]
        if device.type == "cpu" and has_onednn():
            packed = torch.ops.mkldnn._reorder_linear_weight(b, side)
            linear = torch.ops.mkldnn._linear_pointwise
            products.append(partial(linear, a, packed, None, "none", [], ""))
        for product in products * 2:
            best = max(best, 20 * side**3 / best_seconds(partial(repeat, product)) / 1e9)
    return best


def write_folder(detector, photos, settings, shard_size=None):
    """Return the images a second, from listing the JPEGs to the written manifest."""
    request = Request({}, {"regions": settings}, str(photos), shard_size=shard_size)
    with (
        tempfile.TemporaryDirectory() as out,
        patch.object(worker, "cached_detector", lambda _: detector),
    ):
        folder = Folder(out)
        stage = check_and_download(folder, request)
        start = time.perf_counter()
        plan = make_plan(folder, request, stage, run_shards)
        run_shards(plan.region_shards)
        plan.work.refresh(shard.path for shard in plan.region_shards)
        manifest = finish(plan, plan_outputs(plan))
        seconds = time.perf_counter() - start
        if faults := verify(folder)[1] or manifest.set_aside:
            sys.exit(f"The folder is not whole: {faults}")
        return manifest.stages["regions"]["images"] / seconds


def time_steps(detector, device, photos):
    """Return each step's milliseconds an image. The waits would slow the main pass."""
    seconds = Counter()

    @contextmanager
    def timed(step):
        start = time.perf_counter()
        yield
        wait_for(device)
        seconds[step] += time.perf_counter() - start

    images = [oracle.image_input(path) for path in sorted(photos.iterdir())]
    detector.step = timed
    for start in range(0, len(images), detector.group_size):  # one lane at a time
        list(detector.extract(images[start : start + detector.group_size]))
    detector.step = nullcontext
    return {step: 1000 * seconds[step] / len(images) for step in STEPS}


def peak_gigabytes():
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e9


def measure(name, precision, photos, sample, options):
    """Return a column of the table, the rate on the baseline's images, and the oracle's misses."""
    device = choose_device(options.device)
    if name in BASELINES:
        detector = regions_baseline.Baseline(BASELINES[name](), options.weights, device)
    else:
        settings = {"weights": str(options.weights), "device": options.device}
        detector = load_detector(RegionSettings(**settings, precision=precision))
    images, cases = zip(*map(oracle.load_case, options.cases), strict=True)
    rule = detector.ran()["precision"]
    found = zip(detector.extract(images), cases, strict=True)
    misses = max(oracle.row_misses(regions, case, "fixed36", rule) for regions, case in found)
    early_memory = peak_gigabytes()

    steps = time_steps(detector, device, sample)
    detector.proposals_scored, count = 0, len(list(photos.iterdir()))
    job = {"weights": str(options.weights)}, 16 if options.device == "cpu" else None
    rate = write_folder(detector, photos, *job)
    proposals, ran = detector.proposals_scored / count, detector.ran()
    same_images = count_shapes(photos) == count_shapes(sample)  # perhaps repeated
    sample_rate = rate if same_images else write_folder(detector, sample, *job)
    column = {
        "path": f"{ran['kernels']} {ran['precision']}",
        "images": count,
        "shapes": count_shapes(photos),
        "images a second": f"{rate:.3f}",
        "  on the baseline's images": f"{sample_rate:.3f}",
        "proposals an image": f"{proposals:.0f}",
        **{f"{step}, ms an image": f"{steps[step]:.1f}" for step in STEPS},
        "peak GB after the oracle": f"{early_memory:.2f}",
        "peak GB at the end": f"{peak_gigabytes():.2f}",
        "oracle rows missed, at most": misses,
    }
    if device.type == "cuda":
        column["peak GB on the GPU"] = f"{torch.cuda.max_memory_reserved() / 1e9:.2f}"
    return column, sample_rate, misses


def in_new_process(function, *arguments):
    with ProcessPoolExecutor(1, mp_context=get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def parse_options():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    add = parser.add_argument
    add("--device", default="cpu")
    add("--images", type=int, help=f"for butd; 200 on a CPU, {32 * SHAPES} on a GPU")
    add("--baseline-images", type=int, help=f"5 on a CPU, {SHAPES} on a GPU")
    add("--baseline", choices=BASELINES, help="detectron2 if it is installed")
    add("--photos", type=Path, help="a folder of JPEGs to crop, in place of scikit-image's")
    add("--cases", nargs="+", choices=oracle.FREE_CASES, default=oracle.FREE_CASES, help="to pass")
    options = parser.parse_args()
    on_cpu = options.device == "cpu"
    options.images = options.images or (200 if on_cpu else 32 * SHAPES)
    options.baseline_images = options.baseline_images or (5 if on_cpu else SHAPES)
    installed = importlib.util.find_spec("detectron2")
    options.baseline = options.baseline or ("detectron2" if installed else "eager")
    return options


def main():
    options = parse_options()
    on_cpu, device = options.device == "cpu", describe_device(choose_device(options.device))
    print(f"{device}, {torch.get_num_threads()} threads, torch {torch.__version__}")
    for precision in ("float32",) if on_cpu else ("float32", "float16"):
        peak = in_new_process(matmul_peak, options.device, precision)
        print(f"matrix-multiply peak in {precision}: {peak:,.0f} GFLOP/s", flush=True)

    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        options.weights = write_checkpoint("milvlg", folder / "milvlg.pth")
        photos = write_photographs(folder / "photos", options.images, options.photos)
        sample = write_photographs(folder / "sample", options.baseline_images, options.photos)
        contenders = [(options.baseline, "float32", sample), ("butd", "auto", photos)]
        if not on_cpu:
            contenders.insert(1, ("butd", "float32", sample))
        results = [in_new_process(measure, *each, sample, options) for each in contenders]

    columns, rates, misses = zip(*results, strict=True)
    table = {"": [f"{name} {precision}" for name, precision, _ in contenders]}
    table |= {label: [column[label] for column in columns] for label in columns[0]}
    table["times the baseline"] = [f"{rate / rates[0]:.2f}" for rate in rates]
    for label, cells in table.items():
        print(f"{label:30}" + "".join(f"{cell:>20}" for cell in cells))
    if max(misses) > oracle.ALLOWED_MISSES:
        sys.exit("A contender failed the oracle, so its speed means nothing.")


if __name__ == "__main__":
    main()
