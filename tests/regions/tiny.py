"""A narrow bottom-up network with random weights, and small images for it."""

import io

import numpy as np
import torch
from PIL import Image
from torch.nn import functional
from torchvision.ops import roi_pool

from vqa_prep.core.records import ImageInput
from vqa_prep.regions.backends.butd.detector import ButdDetector
from vqa_prep.regions.backends.butd.weights import Layer, Weights, caffe_anchors
from vqa_prep.regions.settings import RegionSettings

CPU = torch.device("cpu")
CHANNELS, FEATURES, CLASSES = 16, 32, 21


def tiny_layers():
    generator = torch.Generator().manual_seed(0)

    def layer(*shape, gain=1.4):
        weight = torch.randn(shape, generator=generator) * gain / np.prod(shape[1:]) ** 0.5
        return Layer(weight, torch.randn(shape[0], generator=generator) / 10)

    weights = {"stem": layer(CHANNELS, 3, 7, 7, gain=0.02)}
    for name in ("res2.0", "res3.0", "res4.0", "res4.1", "res5.0", "res5.1", "res5.2"):
        inputs = FEATURES if name > "res5.0" else CHANNELS
        outputs = FEATURES if name >= "res5.0" else CHANNELS
        if name.endswith(".0"):
            weights[f"{name}.shortcut"] = layer(outputs, inputs, 1, 1)
        weights[f"{name}.conv1"] = layer(8, inputs, 1, 1)
        weights[f"{name}.conv2"] = layer(8, 8, 3, 3)
        weights[f"{name}.conv3"] = layer(outputs, 8, 1, 1, gain=0.7)
    return weights | {
        "rpn": layer(8, CHANNELS, 3, 3),
        "rpn_output": layer(60, 8, 1, 1, gain=0.1),
        "classes": layer(CLASSES, FEATURES, gain=0.5),
        "embedding": layer(CLASSES, 4),
        "attribute_hidden": layer(8, FEATURES + 4),
        "attributes": layer(6, 8, gain=0.5),
    }


def tiny_weights(layers=None):
    return Weights(layers or tiny_layers(), caffe_anchors())


def tiny_detector(layers=None, device=CPU, **settings):
    settings = RegionSettings(**{"size": 192} | settings)
    return ButdDetector(tiny_weights(layers), settings, device)


def plain_res5(weights, res4, rois):
    """Steps 9 and 10 as the original has them: RoIPool to 14x14, dilated convolutions, mean."""

    def conv(x, name, **options):
        return functional.conv2d(x, *(part.double() for part in weights[name]), **options)

    x = roi_pool(res4.contiguous(), [rois], 14, 1 / 16).double()
    for block in ("res5.0", "res5.1", "res5.2"):
        hidden = conv(x, f"{block}.conv1").relu()
        hidden = conv(hidden, f"{block}.conv2", padding=2, dilation=2).relu()
        shortcut = conv(x, "res5.0.shortcut") if block == "res5.0" else x
        x = (shortcut + conv(hidden, f"{block}.conv3")).relu()
    return x.mean(dim=(2, 3)).float()


def picture(width, height, seed=0):
    """Return smooth random RGB pixels."""
    coarse = np.random.default_rng(seed).integers(0, 256, (8, 8, 3), np.uint8)
    return np.array(Image.fromarray(coarse).resize((width, height), Image.Resampling.BICUBIC))


def encode(image, kind="PNG", **options):
    stream = io.BytesIO()
    image = Image.fromarray(image) if isinstance(image, np.ndarray) else image
    image.save(stream, kind, **options)
    return stream.getvalue()


def as_input(content, name="a.png", image_id=1):
    data = content if isinstance(content, bytes) else encode(content)
    return ImageInput(image_id, name, lambda: data)


def assert_same_regions(found, expected, tolerance=1e-4):
    assert (found.width, found.height) == (expected.width, expected.height)
    np.testing.assert_allclose(found.boxes, expected.boxes, atol=1e-2)
    np.testing.assert_allclose(found.features, expected.features, rtol=tolerance, atol=tolerance)
    np.testing.assert_array_equal(found.object_ids, expected.object_ids)
    np.testing.assert_array_equal(found.attribute_ids, expected.attribute_ids)
