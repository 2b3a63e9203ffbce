"""The `grid` detector: the cells of a timm backbone's last feature map, as regions.

encoders.py does the same for transformers' models.
"""

import json
import math
from pathlib import Path
from typing import Any

import numpy as np
import timm
import torch
from PIL import Image
from safetensors import SafetensorError
from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_eval

from vqa_prep.core.boxes import grid_boxes
from vqa_prep.core.devices import choose_device
from vqa_prep.core.errors import VqaPrepError
from vqa_prep.core.records import ImageInput, Regions
from vqa_prep.regions.detectors import Detector
from vqa_prep.regions.runtime import devices
from vqa_prep.regions.runtime.agreement import Detection, Verdict, judge_features
from vqa_prep.regions.runtime.autocast import autocast, keep_first_layers_exact
from vqa_prep.regions.runtime.compute_paths import ComputePath
from vqa_prep.regions.runtime.neural import NeuralDetector
from vqa_prep.regions.settings import RegionSettings
from vqa_prep.regions.weights.encoder_files import is_timm
from vqa_prep.regions.weights.weights import weight_files, weights_source

Prepared = tuple[int, int, Tensor]  # width, height, uint8 [size, size, 3]


class GridDetector(NeuralDetector[Prepared, ComputePath]):
    """Gives a region for each cell of a timm model's last feature map.

    The whole image is resized to a square, so that no part of it is cropped away.
    """

    packages = ("timm",)

    def __init__(self, model: Any, settings: RegionSettings, device: torch.device) -> None:
        # A CPU is fastest while a batch's activations fit its cache; a GPU wants far more.
        batch_pixels = 448**2 * (1 if device.type == "cpu" else 32)
        super().__init__(settings, device, min(max(batch_pixels // settings.side**2, 1), 256))
        self.model = model.to(device, memory_format=torch.channels_last)
        keep_first_layers_exact(self.model, settings.precision)
        trained = model.pretrained_cfg
        self.resampling = Image.Resampling[trained["interpolation"].upper()]
        self.mean = 255 * torch.tensor(trained["mean"], device=device)
        self.std = 255 * torch.tensor(trained["std"], device=device)
        self.start(lambda path: path)

    def prepare(self, image: ImageInput, pixels: np.ndarray, settings: RegionSettings) -> Prepared:
        square = Image.fromarray(pixels).resize((settings.side,) * 2, self.resampling)
        tensor = devices.staged(torch.from_numpy(np.array(square)), self.device)
        return pixels.shape[1], pixels.shape[0], tensor

    def detect(
        self, path: ComputePath, group: list[Prepared], settings: RegionSettings
    ) -> list[Detection]:
        batch = torch.stack([pixels.to(self.device, non_blocking=True) for *_, pixels in group])
        with autocast(path, self.device):
            maps = self._cells(((batch - self.mean) / self.std).permute(0, 3, 1, 2))
        _, rows, columns, _ = maps.shape
        features = devices.features_to_host(maps.flatten(1, 2).contiguous(), settings.dtype)
        return [
            Detection(Regions(width, height, grid_boxes(width, height, rows, columns), cells))
            for (width, height, _), cells in zip(group, features, strict=True)
        ]

    def judge_photograph(self, image: Prepared, found: Detection, expected: Detection) -> Verdict:
        return judge_features(found.regions.features, expected.regions.features)

    def _cells(self, batch: Tensor) -> Tensor:
        """Return [B, rows, columns, D], whichever way the model lays out its last map."""
        maps = self.model.forward_features(batch)
        if maps.ndim == 3:  # a transformer's tokens, after its class and register tokens
            tokens = maps[:, getattr(self.model, "num_prefix_tokens", 0) :]
            return tokens.unflatten(1, (math.isqrt(tokens.shape[1]), -1))
        channels_last = getattr(self.model, "output_fmt", "NCHW") == "NHWC"
        return maps if channels_last else maps.permute(0, 2, 3, 1)


def load(settings: RegionSettings) -> Detector:
    device = choose_device(settings.device)
    if not is_timm(weights_source(settings)):
        from vqa_prep.regions.backends.encoders import load_grid

        return load_grid(settings, device)
    config = weight_files(settings)[0]
    try:
        model = _load_timm(config, settings.side).eval()
    except (KeyError, ValueError, TypeError, RuntimeError, SafetensorError) as error:
        raise VqaPrepError(
            f"{weights_source(settings)} does not load as a timm model ({error!r:.200}). "
            "Name one as --weights, such as timm/resnet50.a1_in1k."
        ) from None
    if isinstance(model, timm.models.ResNet):
        _fold_norms(model)
    return GridDetector(model, settings, device)


def _load_timm(config: Path, size: int) -> Any:
    """Load a timm model from its folder, resized to `size` if its input size is fixed."""
    trained = json.loads(config.read_bytes())["pretrained_cfg"]
    sized = {"img_size": size} if trained.get("fixed_input_size") else {}
    return timm.create_model(f"local-dir:{config.parent}", pretrained=True, **sized)


def _fold_norms(resnet: nn.Module) -> None:
    """Fold each batch norm into its convolution. In timm's ResNets, bnN directly follows convN."""
    for block in list(resnet.modules()):
        for n in "123":
            conv, norm = getattr(block, f"conv{n}", None), getattr(block, f"bn{n}", None)
            if type(conv) is nn.Conv2d and type(norm) is nn.BatchNorm2d:
                setattr(block, f"conv{n}", fuse_conv_bn_eval(conv, norm))
                setattr(block, f"bn{n}", nn.Identity())
