"""Measure what each faster setting of butd costs in agreement, on the oracle's cases.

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

from benchmarks.support.checkpoints import write_checkpoint  # noqa: E402
from tests.regions import oracle  # noqa: E402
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
    pairs = zip(results, cases, strict=True)
    errors = [oracle.kept_errors(regions, case) for regions, (_, case) in pairs]
    return (
        f"{variant:32} {seconds:5.1f} CPU s an image; of 36 boxes kept {[*map(len, errors)]}; "
        f"their largest feature error {max(each.max(initial=0) for each in errors):.1e}"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("variants", nargs="*", default=VARIANTS, metavar="KEY=VALUE[,KEY=VALUE]")
    parser.add_argument("--weights", type=Path, help="a seeded checkpoint; made if not given")
    options = parser.parse_args()
    cases = [oracle.load_case(name) for name in oracle.available_cases()]
    with tempfile.TemporaryDirectory() as folder:
        weights = options.weights or write_checkpoint("hub", Path(folder) / "hub.pth")
        for variant in options.variants:
            print(measure(variant, weights, cases), flush=True)


if __name__ == "__main__":
    main()
