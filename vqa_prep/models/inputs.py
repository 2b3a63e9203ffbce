"""The inputs of a model: the shape of its data, and a batch."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import torch
from torch import Tensor

# A trace is a dict in which a model leaves its attention weights, by name, for drawing.
Trace = dict[str, Tensor]


@dataclass(frozen=True)
class DataShape:
    """The facts about a folder that decide the shapes of a model's weights."""

    words: int
    answers: tuple[str, ...]
    feature_width: int = 0
    grid: int = 0  # cells along one side, or 0 for detected regions
    pixels: bool = False  # the features are each cell's pixels
    instances: tuple[str, ...] = ()  # the modules with weights of their own: "attend[truck]"
    image_part: int = 0  # on an open-vocab folder, the width of SigLIP's part of a feature
    box_part: int = 0  # the width of OWL-ViT's part
    calibration: str = ""  # the name of the fit for those encoders, if there is one
    # The revision of the models' code. In 1, HieCoAtt has no affinity bias or last dropout. Before
    # 3, grounded NMN does not have the calibrated modules.
    revision: int = 3


@dataclass(frozen=True)
class Batch:
    """B questions of up to T tokens, on images of up to N regions."""

    tokens: Tensor  # [B, T] int64, padded on the right
    features: Tensor  # [B, N, D]
    boxes: Tensor  # [B, N, 4] x1, y1, x2, y2 as fractions of the image
    region_mask: Tensor  # [B, N] bool, true for a real region
    layouts: tuple[str, ...] = ()
    text_vectors: Mapping[str, Tensor] = field(default_factory=dict)  # [D] for each layout word

    def to(self, device: torch.device) -> "Batch":
        names = ("tokens", "features", "boxes", "region_mask")
        moved = {name: getattr(self, name).to(device, non_blocking=True) for name in names}
        return replace(self, **moved)

    def pin_memory(self) -> "Batch":
        """Pin the features, the only tensor large enough to gain from it. DataLoader calls this."""
        return replace(self, features=self.features.pin_memory())
