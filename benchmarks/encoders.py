"""`grid` on transformers' encoders, against a plain batched loop: the same values, and the time.

Both sides start from JPEG files and end with arrays in memory. They take turns in one process.
"""

import argparse
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
import transformers
from PIL import Image, ImageOps

from benchmarks.photographs import write_photographs
from vqa_prep import ImageInput, RegionSettings, load_detector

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


def our_loop(name):
    detector = load_detector(RegionSettings(detector="grid", weights=name, device="cpu"))

    def run(paths):
        images = [ImageInput(path.stem, path.name, path.read_bytes) for path in paths]
        return [regions.features for regions in detector.extract(images)]

    return run


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=16)
    parser.add_argument("--batch-size", type=int, default=8, help="of the plain loop")
    parser.add_argument("--turns", type=int, default=3)
    parser.add_argument("--cpu-time", action="store_true", help="for a machine that is busy")
    arguments = parser.parse_args()
    clock = time.process_time if arguments.cpu_time else time.perf_counter
    with tempfile.TemporaryDirectory() as scratch:
        paths = sorted(write_photographs(Path(scratch, "photos"), arguments.images).iterdir())
        for path in paths:
            ImageOps.fit(Image.open(path), (480, 480)).save(path, quality=95)
        for name in MODELS:
            sides = {"plain": plain_loop(name, arguments.batch_size), "ours": our_loop(name)}
            rates, results = {side: [] for side in sides}, {}
            for run in sides.values():
                run(paths[:2])
            for _ in range(arguments.turns):
                for side, run in sides.items():
                    started = clock()
                    results[side] = run(paths)
                    rates[side].append(len(paths) / (clock() - started))
            pairs = zip(results["ours"], results["plain"], strict=True)
            error = max(np.abs(ours - theirs[-len(ours) :]).max() for ours, theirs in pairs)
            plain, ours = (statistics.median(rates[side]) for side in sides)
            print(
                f"{name}: largest difference {error:.1e}; {ours:.2f} images a second against "
                f"{plain:.2f}, {ours / plain:.2f} times, on {torch.get_num_threads()} threads"
            )


if __name__ == "__main__":
    main()
