"""Write butd's seeded weights as a checkpoint of 262 MB."""

from pathlib import Path

import torch

from vqa_prep.regions.backends.butd.seeded import seeded_tensors


def write_checkpoint(layout: str, path: Path) -> Path:
    """Write the weights to `path` in the layout `hub` or `milvlg`, and return it."""
    tensors = seeded_tensors(layout)
    torch.save(tensors if layout == "hub" else {"model": tensors}, path)
    return path
