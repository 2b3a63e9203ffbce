"""Compare `vqa-prep regions` with every reference case, in each checkpoint layout and box mode.

    python scripts/check_oracle.py [OPTIONS FOR vqa-prep regions]

It takes about two minutes on two cores. COCO's four cases run only where their files are.
"""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT))

from benchmarks.support.checkpoints import write_checkpoint  # noqa: E402
from tests.regions import oracle  # noqa: E402
from vqa_prep.store.region_files import read_images  # noqa: E402


def extract(photos, weights, boxes, out):
    """Run `vqa-prep regions`, and return each image's regions by its name."""
    command = [sys.executable, "-m", "vqa_prep", "regions", photos, "-o", out]
    command += ["--weights", weights, "--boxes", boxes, "--dtype", "float32", *sys.argv[1:]]
    subprocess.run(command, check=True, cwd=ROOT, stdout=subprocess.DEVNULL)
    images = (image for path in out.glob("regions/*.h5") for image in read_images(path))
    return {Path(image.name).stem: image.regions for image in images}


def main():
    worst, cases = 0, oracle.available_cases()
    print(f"Cases: {', '.join(cases)}")
    with tempfile.TemporaryDirectory() as name:
        folder, photos = Path(name), Path(name) / "photos"
        photos.mkdir()
        for case in cases:
            shutil.copy(oracle.case_files(case)[0], photos)
        for layout in ("hub", "milvlg"):
            weights = write_checkpoint(layout, folder / f"{layout}.pth")
            for boxes, mode in oracle.MODES.items():
                found = extract(photos, weights, boxes, folder / f"{layout}-{mode}")
                misses = [oracle.row_misses(found[c], oracle.load_case(c)[1], mode) for c in cases]
                print(
                    f"{layout:7} --boxes {boxes:7} rows missed in each case: {misses}", flush=True
                )
                worst = max(worst, *misses)
    if worst > oracle.ALLOWED_MISSES:
        sys.exit(f"Failed: at most {oracle.ALLOWED_MISSES} rows of a case may be missed.")


if __name__ == "__main__":
    main()
