"""Check butd's Triton kernels against full-size reference outputs, without a GPU.

The results must be within the tolerance of `--precision mixed`.

    python scripts/check_fused.py [CASE ...]       # chelsea, coffee, camera; coffee by default

Triton's interpreter runs the kernels, which takes a few minutes a case.
"""

import os
import sys
from pathlib import Path

os.environ["TRITON_INTERPRET"] = "1"
sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

import torch

from tests.regions import oracle
from tests.regions.interpreted import interpreted_kernels, only_path
from vqa_prep.regions.backends.butd.detector import ButdDetector
from vqa_prep.regions.backends.butd.seeded import seeded_tensors
from vqa_prep.regions.backends.butd.weights import convert
from vqa_prep.regions.runtime.compute_paths import FUSED
from vqa_prep.regions.settings import RegionSettings


def main():
    images, cases = zip(*map(oracle.load_case, sys.argv[1:] or ["coffee"]), strict=True)
    weights, worst = convert(seeded_tensors("hub"), "seeded"), 0
    with interpreted_kernels(), only_path(FUSED):
        detector = ButdDetector(weights, RegionSettings(precision="mixed"), torch.device("cpu"))
        detector.group_size = len(images)  # all the shapes share one batch
        for image, case, regions in zip(images, cases, detector.extract(images), strict=True):
            errors = oracle.kept_errors(regions, case)
            misses = oracle.row_misses(regions, case, "fixed36", "mixed")
            print(
                f"{image.name}: {misses} of 36 rows missed; {len(errors)} boxes kept, "
                f"whose largest feature error is {errors.max(initial=0):.1e}"
            )
            worst = max(worst, misses)
    if worst > oracle.ALLOWED_MISSES or "overflows_redone_in" in detector.ran():
        sys.exit("The fused path failed the rule for `mixed`.")


if __name__ == "__main__":
    main()
