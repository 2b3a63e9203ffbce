"""Where the real data lies. README.md in this folder lists each file and its public source."""

import os
from pathlib import Path

REPOSITORY = Path(__file__).resolve().parents[2]
DATA = Path(os.environ.get("VQA_PREP_DATA") or REPOSITORY.parent / "shared/data").resolve()
