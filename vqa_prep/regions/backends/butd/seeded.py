"""A full-size bottom-up attention checkpoint with seeded random weights.

The weights detect nothing. Tests compare their outputs with the original network's, and `doctor`
uses them where the trained ones are not downloaded. The checkpoint comes in two layouts of tensors,
which encode the same function: that of the Hugging Face hub's file, and that of the PyTorch port
MILVLG/bottom-up-attention.pytorch.

The values are the same bit for bit on every machine. They come from RandomState.random_sample,
whose stream numpy has frozen, and go through element-wise arithmetic only. Whatever had to be
measured on images (batch-norm statistics, head gains and biases) is read from calibration.npz.
"""

import hashlib
import zlib
from pathlib import Path

import numpy as np
import torch

from vqa_prep.core.errors import VqaPrepError
from vqa_prep.regions.backends.butd.weights import ANCHORS, HEAD, RPN, convolutions

State = dict[str, np.ndarray]
CALIBRATION = Path(__file__).parents[2] / "assets" / "calibration.npz"
HEAD_SHAPES = {
    RPN + "conv": (512, 1024, 3, 3),
    RPN + "objectness_logits": (24, 512, 1, 1),
    RPN + "anchor_deltas": (48, 512, 1, 1),
    HEAD + "cls_score": (1601, 2048),
    HEAD + "bbox_pred": (6404, 2048),
    HEAD + "attr_linear1": (512, 2304),
    HEAD + "attr_linear2": (401, 512),
}
DIGESTS = {
    "hub": "b5ad8679a12e590b",
    "milvlg": "846ed643fa66f933",
}


def uniform(name: str, shape: int | tuple[int, ...], low: float, high: float) -> np.ndarray:
    """Draw float32 values from a stream that depends on the name alone."""
    unit = np.random.RandomState(zlib.crc32(name.encode())).random_sample(shape)
    return (low + (high - low) * unit).astype(np.float32)


def kernel(name: str, shape: tuple[int, ...]) -> np.ndarray:
    """Draw weights that keep the variance of their input."""
    bound = float(np.sqrt(3.0 / np.prod(shape[1:])))
    return uniform(name, shape, -bound, bound)


def per_row(weight: np.ndarray, factors: np.ndarray) -> np.ndarray:
    """Multiply the weights of each output by its factor."""
    return weight * factors.astype(np.float32).reshape(-1, *[1] * (weight.ndim - 1))


def norm_ranges(name: str) -> tuple[tuple[float, float], tuple[float, float]]:
    """Return the ranges of gamma and beta for a convolution's norm."""
    if not name.endswith("conv3"):
        return (0.6, 1.4), (-0.2, 0.6)
    # Weak residual branches keep rounding errors from growing with depth.
    # Strong, negatively biased ones in res5 make the boxes' features differ.
    return ((0.6, 1.2), (-0.9, -0.2)) if "res5" in name else ((0.1, 0.3), (-0.1, 0.05))


def cell_anchors() -> np.ndarray:
    """Return the 12 anchors in Caffe's order: four scales within each ratio."""
    rows = []
    for width, height in ((23, 12), (16, 16), (11, 22)):
        for scale in (4, 8, 16, 32):
            x, y = (width * scale - 1) / 2, (height * scale - 1) / 2
            rows.append((7.5 - x, 7.5 - y, 7.5 + x, 7.5 + y))
    return np.array(rows, np.float32)


def uncalibrated() -> State:
    """Return the random tensors, without the statistics and gains that were measured on images.

    The tensors are named as in a checkpoint of MILVLG/bottom-up-attention.pytorch.
    """
    state = {}
    for name, shape in convolutions():
        gamma, beta = norm_ranges(name)
        rows = shape[0]
        spread = uniform(name + ".spread", rows, 0.5, 2.0)
        spread[5::16] /= 64  # a variance small enough for the norm's epsilon to matter
        state[name + ".weight"] = per_row(kernel(name, shape), spread)
        state[name + ".norm.weight"] = uniform(name + ".gamma", rows, *gamma)
        state[name + ".norm.weight"][3::11] *= -1
        state[name + ".norm.bias"] = uniform(name + ".beta", rows, *beta)
    for name, shape in HEAD_SHAPES.items():
        state[name + ".weight"] = kernel(name, shape)
    state[HEAD + "cls_embed.weight"] = uniform("cls_embed", (1601, 256), -1.5, 1.5)
    state[ANCHORS] = cell_anchors()
    return state


def milvlg_state() -> State:
    """Return the seeded checkpoint as MILVLG/bottom-up-attention.pytorch would store it."""
    state = uncalibrated()
    with np.load(CALIBRATION) as stored:
        calibration = dict(stored)
    for name, _ in convolutions():
        state[name + ".norm.running_mean"], state[name + ".norm.running_var"] = calibration[name]
        if not name.startswith(("backbone.stem", "backbone.res2", "backbone.res3")):
            state[name + ".norm.num_batches_tracked"] = np.zeros((), np.int64)
    for name in HEAD_SHAPES:
        gain, state[name + ".bias"] = calibration[name]
        state[name + ".weight"] = per_row(state[name + ".weight"], gain)
    # Round to multiples of 2**-18, so that the hub layout's foreground minus background is exact.
    for part in ("weight", "bias"):
        key = f"{RPN}objectness_logits.{part}"
        state[key] = np.round(state[key] * np.float32(2**18)) / np.float32(2**18)
    return state


def hub_state() -> State:
    """Return the seeded checkpoint as the Hugging Face hub's file would store it."""
    state = milvlg_state()
    for name, _ in convolutions():
        state[name + ".norm.num_batches_tracked"] = np.zeros((), np.int64)
    order = np.arange(12).reshape(3, 4).T.ravel()  # three ratios within each scale
    state[ANCHORS] = state[ANCHORS][order]
    state[HEAD + "cls_embedding.weight"] = np.roll(state.pop(HEAD + "cls_embed.weight"), -1, 0)
    for part in ("weight", "bias"):
        key = f"{RPN}objectness_logits.{part}"
        state[key] = (state[key][12:] - state[key][:12])[order]
        key = f"{RPN}anchor_deltas.{part}"
        state[key] = state[key][(4 * order[:, None] + np.arange(4)).ravel()]
        state[f"{HEAD}cls_score.{part}"] = np.roll(state[f"{HEAD}cls_score.{part}"], -1, 0)
        state[f"{HEAD}bbox_pred.{part}"] = state[f"{HEAD}bbox_pred.{part}"][4:]
        state[f"{HEAD}fc_attr.{part}"] = state.pop(f"{HEAD}attr_linear1.{part}")
        state[f"{HEAD}attr_score.{part}"] = np.roll(state.pop(f"{HEAD}attr_linear2.{part}"), -1, 0)
    return state


def digest(state: State) -> str:
    """Hash a checkpoint's names and values. A hash of its file would depend on torch."""
    total = hashlib.sha256()
    for key in sorted(state):
        total.update(key.encode() + state[key].tobytes())
    return total.hexdigest()[:16]


def seeded_tensors(layout: str) -> dict[str, torch.Tensor]:
    """Return the seeded checkpoint in the layout "hub" or "milvlg", after checking its digest."""
    state = hub_state() if layout == "hub" else milvlg_state()
    if digest(state) != DIGESTS[layout]:
        raise VqaPrepError(
            f"The seeded weights have digest {digest(state)}, not {DIGESTS[layout]}. "
            f"Install vqa-prep again: {CALIBRATION} may be damaged."
        )
    return {key: torch.tensor(value) for key, value in state.items()}
