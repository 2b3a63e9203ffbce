"""Write butd's seeded weights as a checkpoint of 262 MB.

python -m benchmarks.checkpoints hub|milvlg OUT
"""

import sys
from pathlib import Path

import torch

from vqa_prep.regions.backends.butd.seeded import seeded_tensors


def write_checkpoint(layout: str, path: Path) -> Path:
    tensors = seeded_tensors(layout)
    torch.save(tensors if layout == "hub" else {"model": tensors}, path)
    return path


if __name__ == "__main__":
    write_checkpoint(sys.argv[1], Path(sys.argv[2]))
