"""Run butd's layers with the Triton kernels: one launch a layer for a whole group of images."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import torch
import triton
from torch import Tensor
from torch.nn import functional

from vqa_prep.regions.backends.butd import kernels, proposals, tables, tiles
from vqa_prep.regions.backends.butd.architecture import GRID_BLOCK, Shape
from vqa_prep.regions.backends.butd.pooling import GRID
from vqa_prep.regions.backends.butd.tiles import Tile, Work
from vqa_prep.regions.backends.butd.weights import Layer

CHANNEL_MULTIPLE = 64  # channels are padded with zeros, so that the kernels need no masks for them
POOL_TILE = 2048  # values that a program of the pooling kernel holds
# The stem has only 3 channels, too few for tensor cores. So it reads a run of 8 pixels of 4
# channels as one row of 32, and its 7x7 kernel becomes 7 taps, one above the other.
STEM_PIXELS, STEM_CHANNELS = 8, 4


class Halves(NamedTuple):
    """Float16 values in `high` and, optionally, what rounding lost in `low`; see `kernels`."""

    high: Tensor
    low: Tensor | None


@dataclass
class Rows:
    """Feature maps with a row for each cell: images end to end, or `tables.blocked` grids."""

    values: Halves
    channels: int  # without the padding
    shapes: list[Shape] | None  # of the images; None for windows and grids
    places: Tensor | None = None  # if given, the map's row m is row places[m] of `values`
    # The 3x3 table, once it is built. Maps of the same shapes share this dictionary.
    shared: dict[str, Tensor] = field(default_factory=dict)


class _Conv(NamedTuple):
    weight: Halves  # [outputs, taps, inputs], padded
    bias: Tensor
    kernel: Shape
    channels: int  # of the output, without the padding


class TritonLayers:
    """Implements `architecture.Layers` with the Triton kernels.

    It comes close to float32's accuracy if `split`, and otherwise has float16's.
    """

    grid_multiple = GRID_BLOCK

    def __init__(self, layers: dict[str, Layer], device: torch.device, split: bool) -> None:
        self.names, self.device, self.split = list(layers), device, split
        self._convs = {name: self._pack(name, layer) for name, layer in layers.items()}
        self.tuned: dict[Work, Tile] = {}

    def _halves(self, values: Tensor) -> Halves:
        """Round values to float16 and, if `split`, keep what the rounding lost."""
        high = values.half()
        if not self.split:
            return Halves(high, None)
        return Halves(high, ((values - high) * kernels.LOW_SCALE.value).half())

    def _empty(self, rows: int, channels: int) -> Halves:
        high = torch.empty(rows, channels, device=self.device, dtype=torch.float16)
        return Halves(high, torch.empty_like(high) if self.split else None)

    def _pack(self, name: str, layer: Layer) -> _Conv:
        """Convert a layer's weights to the layout and padding that `kernels.convolve` reads."""
        weight = layer.weight.to(self.device).permute(0, 2, 3, 1)
        outputs, height, width, inputs = weight.shape
        if name == "stem":
            weight = functional.pad(weight, (0, STEM_CHANNELS - inputs, 0, STEM_PIXELS - width))
            weight, width = weight.flatten(2), 1
        else:
            weight = _pad_channels(weight).flatten(1, 2)
        weight = functional.pad(weight, (0, 0, 0, 0, 0, -outputs % CHANNEL_MULTIPLE)).contiguous()
        bias = _pad_channels(layer.bias.to(self.device))
        return _Conv(self._halves(weight), bias, (height, width), outputs)

    def load(self, images: list[Tensor]) -> Iterator[Rows]:
        """Put the images on the device, and yield them as one input for the first convolution.

        The input's rows overlap: each has 8 pixels, and begins 2 pixels after the one before it.
        """
        sizes = [(image.shape[0], image.shape[1]) for image in images]
        shapes = _stem_inputs(sizes)
        rows = sum(height * width for height, width in shapes)
        pixels = torch.zeros(2 * rows + STEM_PIXELS, STEM_CHANNELS, device=self.device)
        for image, first, (height, width) in zip(
            images, tables.first_rows(shapes), shapes, strict=True
        ):
            lines = pixels[2 * first : 2 * (first + height * width)].view(height, 2 * width, -1)
            lines[:, 3 : 3 + image.shape[1], :3] = image.to(self.device, non_blocking=True)
        overlapping = (rows, STEM_PIXELS * STEM_CHANNELS), (2 * STEM_CHANNELS, 1)
        high, low = self._halves(pixels)
        low = None if low is None else low.as_strided(*overlapping)
        yield Rows(Halves(high.as_strided(*overlapping), low), 3, sizes)

    def conv(
        self, name: str, x: Rows, *, stride: int = 1, relu: bool = True, add: Rows | None = None
    ) -> Rows:
        conv = self._convs[name]
        if stride == 1:
            table = None if conv.kernel == (1, 1) else self._table_3x3(x)
            like = replace(x, places=None)
        else:
            assert x.shapes is not None
            shapes = [(-(-height // stride), -(-width // stride)) for height, width in x.shapes]
            inputs, across = (_stem_inputs(x.shapes), 1) if name == "stem" else (x.shapes, stride)
            table = tables.conv_table(inputs, shapes, conv.kernel, (stride, across), self.device)
            like = replace(x, shapes=shapes, shared={})
        out = self._empty(len(x.values.high) if table is None else table.shape[1], len(conv.bias))
        self._launch(conv, x, table, add, out, relu)
        return replace(like, values=out, channels=conv.channels)

    def conv_mean(self, name: str, x: Rows, add: Rows) -> Tensor:
        conv = self._convs[name]
        means = torch.empty(len(x.values.high) // GRID**2, len(conv.bias), device=self.device)
        self._launch(conv, x, None, add, Halves(means, None), relu=True, mean_of=GRID**2)
        return means[:, : conv.channels]

    def _table_3x3(self, x: Rows) -> Tensor:
        """Return the table of a 3x3 convolution over `x`, built once for maps of these shapes."""
        if "table" not in x.shared:
            if x.shapes:
                table = tables.conv_table(x.shapes, x.shapes, (3, 3), (1, 1), self.device)
            else:
                assert x.places is not None
                table = tables.grid_table(len(x.places), self.device)
            x.shared["table"] = table
        table = x.shared["table"]
        return table if x.places is None else torch.where(table >= 0, x.places[table], -1)

    def _launch(
        self,
        conv: _Conv,
        x: Rows,
        table: Tensor | None,
        add: Rows | None,
        out: Halves,
        relu: bool,
        mean_of: int = 1,
    ) -> None:
        """Run `kernels.convolve` into `out`, tuning its tile the first time for such a layer."""
        outputs, taps, inputs = conv.weight.high.shape
        rows = len(out.high)
        residual = (*add.values, add.places) if add else (None, None, None)

        def launch(tile: Tile) -> None:
            programs = triton.cdiv(rows, tile.rows) * (outputs // tile.outputs)
            kernels.convolve[(programs,)](
                *(*x.values, x.values.high.stride(0) // 8, table),
                *(*conv.weight, conv.bias, *residual, *out),
                0.0 if relu else -torch.inf,
                *(rows * mean_of, rows, taps, inputs, outputs),
                SKIP_TAPS=table is not None and x.shapes is None,
                MEAN_OF=mean_of,
                THIRD_SUM=tile.third_sum,
                TILE_ROWS=tile.rows,
                TILE_OUTPUTS=tile.outputs,
                TILE_INPUTS=tile.inputs,
                num_warps=tile.warps,
                num_stages=tile.stages,
            )

        kind = "split" if self.split else "mean" if mean_of > 1 else "residual" if add else "plain"
        work = Work(kind, inputs, outputs, taps, table is not None, add is not None)
        if work not in self.tuned:
            self.tuned[work] = tiles.fastest(tiles.candidates(self.device, work), launch)
        launch(self.tuned[work])

    def max_pool(self, x: Rows) -> Rows:
        assert x.shapes is not None
        shapes = [(height // 2, width // 2) for height, width in x.shapes]
        windows = tables.stem_windows(x.shapes, shapes, self.device)
        return Rows(self._pool(x.values, windows), x.channels, shapes)

    def pool(self, cells: Tensor, windows: Tensor) -> Rows:
        return Rows(self._pool(self._halves(_pad_channels(cells)), windows), cells.shape[1], None)

    def _pool(self, x: Halves, windows: Tensor) -> Halves:
        channels = x.high.shape[1]
        out = self._empty(len(windows), channels)
        across = min(channels & -channels, 512)  # a power of two that divides the channels
        down = POOL_TILE // across
        programs = triton.cdiv(len(windows), down), channels // across
        kernels.pool[programs](*x, windows, *out, len(windows), channels, down, across)
        return out

    def spread(self, x: Rows, places: Tensor) -> Rows:
        """Arrange pooled windows as grids, without a copy: the next convolution gathers them."""
        return Rows(x.values, x.channels, None, tables.blocked(places))

    def rows(self, x: Rows) -> Tensor:
        high, low = x.values
        values = high.float()
        if low is not None:
            values.add_(low, alpha=1 / kernels.LOW_SCALE.value)
        return values[:, : x.channels]

    def shapes(self, x: Rows) -> list[Shape]:
        return x.shapes or []

    def suppress(self, boxes: Tensor, logits: Tensor, limit: int) -> list[Tensor]:
        images, count = logits.shape
        kept = torch.empty(images, limit, device=self.device, dtype=torch.int32)
        kept_counts = kept.new_empty(images)
        kernels.suppress[(images,)](
            proposals.exclusive(boxes).transpose(1, 2).contiguous(),
            *(logits.contiguous(), kept, kept_counts, count, limit, float(proposals.NMS_IOU)),
            BOXES=triton.next_power_of_2(proposals.BEFORE_NMS),
            num_warps=8,
            enable_fp_fusion=False,  # so that an overlap at the threshold rounds as on the host
        )
        return [keep[:n] for keep, n in zip(kept, kept_counts.tolist(), strict=True)]


def _stem_inputs(sizes: list[Shape]) -> list[Shape]:
    """Return the shapes of the stem's input maps, for images of these sizes.

    A line of pixels has a row for each of the stem's outputs, and 3 more for padding and overlap.
    """
    return [(height, -(-width // 2) + 3) for height, width in sizes]


def _pad_channels(values: Tensor) -> Tensor:
    missing = -values.shape[-1] % CHANNEL_MULTIPLE
    return functional.pad(values, (0, missing)) if missing else values
