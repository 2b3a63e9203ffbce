"""`grid` on transformers' encoders, against a plain batched loop: the same values, and the time.

Each side starts from JPEG files and ends with arrays in memory. They take turns in one process.
It also times `grid`, `open-vocab` and its text encoder without the packed linear layers.
"""

import argparse
import statistics
import tempfile
import time
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch
import transformers
from PIL import Image, ImageOps

from benchmarks.support.photographs import write_photographs
from vqa_prep import ImageInput, RegionSettings, load_detector
from vqa_prep.regions.backends.text_encoder import TextEncoder
from vqa_prep.regions.runtime import onednn_linear

MODELS = ("facebook/dinov2-small", "google/siglip-base-patch16-224")


def plain_loop(name, batch_size):
    processor = transformers.AutoImageProcessor.from_pretrained(name)
    model = transformers.AutoModel.from_pretrained(name).eval()
    tower = getattr(model, "vision_model", model)

    @torch.inference_mode()
    def run(paths):
        states = []
        for start in range(0, len(paths), batch_size):
            images = [Image.open(path).convert("RGB") for path in paths[start : start + batch_size]]
            states.extend(tower(**processor(images, return_tensors="pt")).last_hidden_state.numpy())
        return states

    return run


def our_loop(settings):
    detector = load_detector(settings)

    def run(paths):
        images = [ImageInput(path.stem, path.name, path.read_bytes) for path in paths]
        return [regions.features for regions in detector.extract(images)]

    return run


def text_loop(settings):
    encode = TextEncoder(settings)
    return lambda paths: encode([f"thing {path.stem}" for path in paths])


def both_ways(loop, settings):
    """Build a loop as it ships, and again with torch's own linear layers."""
    with patch.object(onednn_linear, "has_onednn", lambda: False):
        unpacked = loop(settings)
    return {"ours": loop(settings), "unpacked": unpacked}


def compare(title, sides, paths, arguments):
    """Print our rate, and how many times each other side's it is."""
    clock = time.process_time if arguments.cpu_time else time.perf_counter
    rates, results = {side: [] for side in sides}, {}
    for run in sides.values():
        run(paths[:2])
    for _ in range(arguments.turns):
        for side, run in sides.items():
            started = clock()
            results[side] = run(paths)
            rates[side].append(len(paths) / (clock() - started))
    ours = statistics.median(rates.pop("ours"))
    figures = [f"{ours / statistics.median(rates[side]):.2f} times {side}" for side in rates]
    if "plain" in sides:
        pairs = zip(results["ours"], results["plain"], strict=True)
        error = max(np.abs(own - theirs[-len(own) :]).max() for own, theirs in pairs)
        figures.append(f"largest difference {error:.1e}")
    print(f"{title}: {ours:.2f} a second; {'; '.join(figures)}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", default=MODELS, help="for grid")
    parser.add_argument("--open-vocab", help="its weights, in place of the default pair")
    parser.add_argument("--images", type=int, default=16)
    parser.add_argument("--batch-size", type=int, default=8, help="of the plain loop")
    parser.add_argument("--turns", type=int, default=3)
    parser.add_argument("--cpu-time", action="store_true", help="for a machine that is busy")
    arguments = parser.parse_args()
    print(f"{torch.get_num_threads()} threads")
    with tempfile.TemporaryDirectory() as scratch:
        paths = sorted(write_photographs(Path(scratch, "photos"), arguments.images).iterdir())
        for path in paths:
            ImageOps.fit(Image.open(path), (480, 480)).save(path, quality=95)
        for name in arguments.models:
            sides = both_ways(our_loop, RegionSettings("grid", name, device="cpu"))
            sides["plain"] = plain_loop(name, arguments.batch_size)
            compare(name, sides, paths, arguments)
        settings = RegionSettings("open-vocab", arguments.open_vocab, device="cpu")
        compare("open-vocab, images", both_ways(our_loop, settings), paths, arguments)
        compare("open-vocab, texts", both_ways(text_loop, settings), paths, arguments)


if __name__ == "__main__":
    main()
