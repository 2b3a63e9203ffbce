"""Measure what each faster setting of butd costs in agreement, on the oracle's four cases.

    python benchmarks/regions_agreement.py proposals=100 cascade=100
    python benchmarks/regions_agreement.py device=cuda,precision=float16

The weights are the seeded ones. With trained weights, use `vqa-prep compare` on two folders.
"""

import argparse
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT))

from tests.regions import oracle  # noqa: E402
from vqa_prep.core.boxes import match_boxes  # noqa: E402
from vqa_prep.core.settings import build, parse_assignments  # noqa: E402
from vqa_prep.regions.detectors import load_detector  # noqa: E402
from vqa_prep.regions.settings import RegionSettings  # noqa: E402

VARIANTS = ("proposals=300", "proposals=150", "proposals=100", "cascade=100")


def measure(variant, weights, cases):
    values = parse_assignments(variant.split(",")) | {"weights": str(weights)}
    detector = load_detector(build(RegionSettings, values))
    start = time.process_time()
    results = list(detector.extract(image for image, _ in cases))
    seconds = (time.process_time() - start) / len(cases)
    kept, errors = [], []
    for regions, (_, case) in zip(results, cases, strict=True):
        here, there = match_boxes(regions.boxes, case["fixed36_boxes"], oracle.KEPT_IOU)
        kept.append(len(here))
        errors.extend(
            oracle.relative_error(regions.features[here], case["fixed36_features"][there], axis=1)
        )
    return (
        f"{variant:32} {seconds:5.1f} CPU s an image; of 36 boxes kept {kept}; "
        f"their largest feature error {max(errors, default=0):.1e}"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("variants", nargs="*", default=VARIANTS, metavar="KEY=VALUE[,KEY=VALUE]")
    parser.add_argument("--shared", type=Path, default=ROOT.parent / "shared")
    parser.add_argument("--weights", type=Path, help="a seeded checkpoint; made if not given")
    options = parser.parse_args()
    cases = [oracle.load_case(options.shared, name) for name in oracle.CASES]
    with tempfile.TemporaryDirectory() as folder:
        weights = options.weights or oracle.seeded_checkpoint(options.shared, "hub", folder)
        for variant in options.variants:
            print(measure(variant, weights, cases), flush=True)


if __name__ == "__main__":
    main()
