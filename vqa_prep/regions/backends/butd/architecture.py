"""The structure of the bottom-up network, described once for every device and precision.

Plain torch, the CPU code and the Triton kernels each supply a `Layers` that runs the operations.
"""

from collections.abc import Iterator
from typing import Protocol, TypeVar

from torch import Tensor

Maps = TypeVar("Maps")  # feature maps, in whatever form a `Layers` chooses
Shape = tuple[int, int]  # rows, columns
BACKBONE = ("stem", "res2", "res3", "res4", "rpn")  # prefixes of its layers' names
RES5 = ("res5",)
# A GPU takes grids in blocks of this many. cuDNN plans anew for each count that it meets, and the
# Triton kernels lay their rows out by block (see `tables`).
GRID_BLOCK = 128


class Layers(Protocol[Maps]):
    """An interface for running some of the network's layers on one device, in one precision."""

    names: list[str]  # in the order in which they run
    grid_multiple: int  # `spread` takes a multiple of this many grids

    def load(self, images: list[Tensor]) -> Iterator[Maps]:
        """Put resized images [H, W, 3] on the device, in one batch or several."""

    def conv(
        self, name: str, x: Maps, *, stride: int = 1, relu: bool = True, add: Maps | None = None
    ) -> Maps:
        """Return relu(conv(x) + bias + add), padded to keep the size. May overwrite `add`."""

    def conv_mean(self, name: str, x: Maps, add: Maps) -> Tensor:
        """Apply `conv` to grids, and return each grid's mean [G, C] in float32."""

    def max_pool(self, x: Maps) -> Maps:
        """Pool 3x3 at stride 2 as Caffe does: no padding, and the last window may overhang."""

    def pool(self, cells: Tensor, windows: Tensor) -> Maps:
        """Return the maximum of `cells` [N, C] over each window [U]; see `pooling`."""

    def spread(self, x: Maps, places: Tensor) -> Maps:
        """Make 7x7 grids out of the rows `places` [G, 49] of pooled windows."""

    def rows(self, x: Maps) -> Tensor:
        """Return the cells [N, C] of a batch's maps in float32, image after image."""

    def shapes(self, x: Maps) -> list[Shape]:
        """Return the shape of each image's map."""

    def suppress(self, boxes: Tensor, logits: Tensor, limit: int) -> list[Tensor]:
        """Do `proposals.suppress` for each image of boxes [B, K, 4] and logits [B, K]."""


def stem(layers: Layers[Maps], images: Maps) -> Maps:
    return layers.max_pool(layers.conv("stem", images, stride=2))


def res4(layers: Layers[Maps], images: Maps) -> Maps:
    """Run ResNet-101 up to its fourth stage, which has 1,024 values for each 16x16 pixels."""
    x = stem(layers, images)
    for block in _blocks(layers, BACKBONE):
        x = bottleneck(layers, block, x)
    return x


def bottleneck(layers: Layers[Maps], block: str, x: Maps) -> Maps:
    hidden, total = _enter(layers, block, x)
    return layers.conv(f"{block}.conv3", layers.conv(f"{block}.conv2", hidden), add=total)


def rpn(layers: Layers[Maps], x: Maps) -> Maps:
    """Run the proposal network, which gives a logit, dx, dy, dw and dh for 12 anchors a cell."""
    return layers.conv("rpn_output", layers.conv("rpn", x), relu=False)


def res5(layers: Layers[Maps], cells: Tensor, windows: Tensor, places: Tensor) -> Tensor:
    """Run ResNet's last stage, and return the mean output [G, 2048] of each 7x7 grid.

    A grid is given as rows `places` [G, 49] of `windows`; `pooling` explains both words.
    This stage is nine tenths of the arithmetic. Only about a third of the grids' windows are
    distinct, so the first block's 1x1 convolutions run before the windows are spread into grids.
    """
    *blocks, last = _blocks(layers, RES5)
    hidden, total = _enter(layers, blocks[0], layers.pool(cells, windows))
    total = layers.spread(total, places)
    hidden = layers.spread(hidden, places)
    for block, following in zip(blocks, [*blocks[1:], last], strict=True):
        hidden = layers.conv(f"{block}.conv2", hidden)
        total = layers.conv(f"{block}.conv3", hidden, add=total)
        hidden, total = _enter(layers, following, total)
    return layers.conv_mean(f"{last}.conv3", layers.conv(f"{last}.conv2", hidden), total)


def _enter(layers: Layers[Maps], block: str, x: Maps) -> tuple[Maps, Maps]:
    """Return a block's first convolution of `x`, and its shortcut."""
    # Caffe strides in the first 1x1; torchvision's ResNet does so in the 3x3.
    stride = 2 if block in ("res3.0", "res4.0") else 1
    hidden = layers.conv(f"{block}.conv1", x, stride=stride)
    if f"{block}.shortcut" in layers.names:
        x = layers.conv(f"{block}.shortcut", x, stride=stride, relu=False)
    return hidden, x


def _blocks(layers: Layers[Maps], stages: tuple[str, ...]) -> list[str]:
    firsts = (name for name in layers.names if name.startswith(stages) and name.endswith(".conv1"))
    return [name.removesuffix(".conv1") for name in firsts]
