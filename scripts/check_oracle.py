"""Run `vqa-prep regions` on every oracle case, checkpoint layout and box mode, and judge it.

    python scripts/check_oracle.py [OPTIONS FOR vqa-prep regions]

It needs ../shared, and takes about three minutes on two cores.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
SHARED = ROOT.parent / "shared"
sys.path.insert(0, str(ROOT))

from tests.regions import oracle  # noqa: E402
from vqa_prep.store.region_files import read_images  # noqa: E402


def extract(weights, boxes, out):
    command = [sys.executable, "-m", "vqa_prep", "regions", SHARED / "oracle" / "cases", "-o", out]
    command += ["--weights", weights, "--boxes", boxes, "--dtype", "float32", *sys.argv[1:]]
    subprocess.run(command, check=True, cwd=ROOT, stdout=subprocess.DEVNULL)
    images = (image for path in out.glob("regions/*.h5") for image in read_images(path))
    return {Path(image.name).stem: image.regions for image in images}


def main():
    worst = 0
    with tempfile.TemporaryDirectory() as folder:
        for layout in ("hub", "milvlg"):
            weights = oracle.seeded_checkpoint(SHARED, layout, folder)
            for boxes, mode in oracle.MODES.items():
                found = extract(weights, boxes, Path(folder) / f"{layout}-{mode}")
                misses = [
                    oracle.row_misses(found[name], oracle.load_case(SHARED, name)[1], mode)
                    for name in oracle.CASES
                ]
                print(
                    f"{layout:7} --boxes {boxes:7} rows missed in each case: {misses}", flush=True
                )
                worst = max(worst, *misses)
    if worst > oracle.ALLOWED_MISSES:
        sys.exit(f"Failed: at most {oracle.ALLOWED_MISSES} rows of a case may be missed.")


if __name__ == "__main__":
    main()
