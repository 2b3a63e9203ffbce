"""The Triton kernels: one convolution for every layer, max pooling, and the proposals' NMS.

Maps are float16 rows. A *split* map has a second array, `low`, which holds what float16 rounded
away. Three products on tensor cores then come close to float32's accuracy:
(high + low) x (high + low), without the negligible low x low. Each `low` argument may be None.
"""

import triton
import triton.language as tl

from vqa_prep.regions.backends.butd import architecture

# `low` is stored this many times too large, since float16 loses digits in very small numbers.
LOW_SCALE = tl.constexpr(2048.0)
GRID_BLOCK = tl.constexpr(architecture.GRID_BLOCK)


@triton.jit
def _maximum(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    # By default a GPU's maximum drops NaN, which would hide an overflow.
    return tl.maximum(a, b, propagate_nan=tl.PropagateNan.ALL)


@triton.jit
def _offsets(rows: tl.tensor, width: tl.tensor, columns: tl.tensor) -> tl.tensor:
    return rows.to(tl.int64)[:, None] * width + columns[None, :]  # large batches pass 2**31


@triton.jit
def _load(high: tl.tensor, low: tl.tensor, offsets: tl.tensor) -> tl.tensor:
    """Load values in float32, adding their low halves if they are split."""
    values = tl.load(high + offsets).to(tl.float32)
    if low is not None:
        values += tl.load(low + offsets).to(tl.float32) * (1 / LOW_SCALE)
    return values


@triton.jit
def _store(
    high: tl.tensor, low: tl.tensor, offsets: tl.tensor, values: tl.tensor, mask: tl.tensor
) -> None:
    """Store float32 values in the type of `high` and, if `low` is given, what rounding lost."""
    rounded = values.to(high.dtype.element_ty)
    tl.store(high + offsets, rounded, mask)
    if low is not None:
        rest = (values - rounded.to(tl.float32)) * LOW_SCALE
        tl.store(low + offsets, rest.to(tl.float16), mask)


@triton.jit
def _live_taps(
    table: tl.tensor, table_rows: tl.tensor, taps: tl.tensor, rows: tl.tensor
) -> tuple[tl.tensor, tl.tensor]:
    """Return the kernel positions that any of `rows` reads, as hexadecimal digits, and how many."""
    tap = tl.arange(0, 16)
    entries = table + tap[:, None] * table_rows + rows[None, :]
    live = (tl.max(tl.load(entries, (tap < taps)[:, None], -1), 1) >= 0).to(tl.int64)
    place = tl.cumsum(live, 0) - live
    return tl.sum((live * tap) << (4 * place)), tl.sum(live).to(tl.int32)


@triton.jit(do_not_specialize=["x_step", "table_rows", "out_rows", "taps"])
def convolve(
    x_high: tl.tensor,  # [any number of rows, inputs]
    x_low: tl.tensor,
    x_step: tl.tensor,  # from one row to the next, in eights; the stem's rows overlap
    table: tl.tensor,  # [taps, table_rows], or None if each row reads just itself
    weight_high: tl.tensor,  # [outputs, taps, inputs]
    weight_low: tl.tensor,
    bias: tl.tensor,
    add_high: tl.tensor,  # the residual, or None
    add_low: tl.tensor,
    add_table: tl.tensor,  # [table_rows]: the row of the residual that each row adds, or None
    out_high: tl.tensor,  # [out_rows, outputs]
    out_low: tl.tensor,
    floor: tl.tensor,  # 0 for ReLU, and -inf for none
    table_rows: tl.tensor,
    out_rows: tl.tensor,
    taps: tl.tensor,
    inputs: tl.tensor,
    outputs: tl.tensor,
    SKIP_TAPS: tl.constexpr,  # leave out the taps that are padding for a whole tile
    MEAN_OF: tl.constexpr,  # 49 to write each grid's mean (see `tables.blocked`), or 1
    THIRD_SUM: tl.constexpr,  # give each of a split map's three products its own sum
    TILE_ROWS: tl.constexpr,
    TILE_OUTPUTS: tl.constexpr,
    TILE_INPUTS: tl.constexpr,
) -> None:
    """Compute one convolution, with its bias, residual and ReLU, as a matrix product.

    `table` gives the input row that each output row reads at each *tap*, or position of the
    convolution's kernel. The module `tables` builds it.
    """
    # Neighbouring programs share their input rows, which therefore come from the cache.
    across = outputs // TILE_OUTPUTS
    tile_rows = tl.program_id(0) // across * TILE_ROWS + tl.arange(0, TILE_ROWS)
    columns = tl.program_id(0) % across * TILE_OUTPUTS + tl.arange(0, TILE_OUTPUTS)
    own = tl.minimum(tile_rows, out_rows - 1)  # rows past the end repeat the last, unstored
    steps_a_tap = inputs // TILE_INPUTS

    mean = tl.zeros((TILE_ROWS, TILE_OUTPUTS), tl.float32)
    for position in range(MEAN_OF):
        rows = own
        if MEAN_OF > 1:
            rows = (own // GRID_BLOCK * MEAN_OF + position) * GRID_BLOCK + own % GRID_BLOCK
        tap_count = taps
        if SKIP_TAPS:
            tap_digits, tap_count = _live_taps(table, table_rows, taps, rows)

        # Tensor cores round their sums towards zero, so the small terms get a sum of their own.
        total = tl.zeros((TILE_ROWS, TILE_OUTPUTS), tl.float32)
        small = tl.zeros((TILE_ROWS, TILE_OUTPUTS), tl.float32)
        third = tl.zeros((TILE_ROWS, TILE_OUTPUTS), tl.float32)
        # One loop over taps and inputs together, so that the loads run ahead from tap to tap.
        for step in range(tap_count * steps_a_tap):
            if table is None:
                tap, first, sources = 0, step * TILE_INPUTS, rows
            else:
                tap, first = step // steps_a_tap, step % steps_a_tap * TILE_INPUTS
                if SKIP_TAPS:
                    tap = ((tap_digits >> (4 * tap)) & 15).to(tl.int32)
                sources = tl.load(table + tap * table_rows + rows)
            channels = tl.multiple_of(first, TILE_INPUTS) + tl.arange(0, TILE_INPUTS)
            at_x, inside = _offsets(sources, 8 * x_step, channels), (sources >= 0)[:, None]
            at_weight = (tap * inputs + channels)[:, None] + columns[None, :] * (taps * inputs)
            x, weight = tl.load(x_high + at_x, inside, 0.0), tl.load(weight_high + at_weight)
            total = tl.dot(x, weight, total)
            if x_low is not None:
                small = tl.dot(x, tl.load(weight_low + at_weight), small)
                low = tl.load(x_low + at_x, inside, 0.0)
                if THIRD_SUM:
                    third = tl.dot(low, weight, third)
                else:
                    small = tl.dot(low, weight, small)
        if x_low is not None:
            total += (small + third if THIRD_SUM else small) * (1 / LOW_SCALE)

        total += tl.load(bias + columns)[None, :]
        if add_high is not None:
            if add_table is not None:
                rows = tl.load(add_table + rows)
            total += _load(add_high, add_low, _offsets(rows, outputs, columns))
        total = _maximum(total, floor)
        mean = total if MEAN_OF == 1 else mean + total * (1 / MEAN_OF)
    stored = (tile_rows < out_rows)[:, None]
    _store(out_high, out_low, _offsets(tile_rows, outputs, columns), mean, stored)


@triton.jit(do_not_specialize=["count"])
def pool(
    x_high: tl.tensor,  # [any number of rows, channels]
    x_low: tl.tensor,
    windows: tl.tensor,  # [count], as `pooling.name_windows` names them
    out_high: tl.tensor,  # [count, channels]
    out_low: tl.tensor,
    count: tl.tensor,
    channels: tl.tensor,
    TILE_ROWS: tl.constexpr,
    TILE_CHANNELS: tl.constexpr,
) -> None:
    """Write each window's maximum. An empty window gives 0."""
    rows = tl.program_id(0) * TILE_ROWS + tl.arange(0, TILE_ROWS)
    columns = tl.program_id(1) * TILE_CHANNELS + tl.arange(0, TILE_CHANNELS)
    window = tl.load(windows + rows, rows < count, 0)
    height, width = ((window >> 8) & 255).to(tl.int32), (window & 255).to(tl.int32)
    filled = height * width > 0
    first = tl.where(filled, window >> 32, 0).to(tl.int32)
    stride = ((window >> 16) & 65535).to(tl.int32)
    last_y, last_x = tl.where(filled, height - 1, 0), tl.where(filled, width - 1, 0)
    best = tl.full((TILE_ROWS, TILE_CHANNELS), float("-inf"), tl.float32)
    tallest, widest = tl.max(height), tl.max(width)
    for step in range(tallest * widest):
        # A window smaller than the tile's largest reads its edge again, which changes no maximum.
        cell = first + tl.minimum(step // widest, last_y) * stride
        cell += tl.minimum(step % widest, last_x)
        best = _maximum(best, _load(x_high, x_low, _offsets(cell, channels, columns)))
    best = tl.where(filled[:, None], best, 0.0)
    _store(out_high, out_low, _offsets(rows, channels, columns), best, (rows < count)[:, None])


@triton.jit(do_not_specialize=["count", "limit"])
def suppress(
    boxes: tl.tensor,  # [images, 4, count], best first; x2 and y2 lie just outside the box
    logits: tl.tensor,  # [images, count]; -inf marks a box that is left out
    kept: tl.tensor,  # [images, limit]
    kept_counts: tl.tensor,  # [images]
    count: tl.tensor,
    limit: tl.tensor,
    threshold: tl.tensor,
    BOXES: tl.constexpr,  # a power of two, at least `count`
) -> None:
    """Run greedy NMS, as `proposals.host_nms` does. One program takes one image."""
    image, index = tl.program_id(0), tl.arange(0, BOXES)
    boxes += image * 4 * count
    real = index < count
    x1, y1 = tl.load(boxes + index, real, 0.0), tl.load(boxes + count + index, real, 0.0)
    x2 = tl.load(boxes + 2 * count + index, real, 1.0)
    y2 = tl.load(boxes + 3 * count + index, real, 1.0)
    alive = tl.load(logits + image * count + index, real, float("-inf")) > float("-inf")
    done, best = 0, tl.min(tl.where(alive, index, BOXES))
    while (done < limit) & (best < BOXES):
        tl.store(kept + image * limit + done, best)
        left, top = tl.load(boxes + best), tl.load(boxes + count + best)
        right, bottom = tl.load(boxes + 2 * count + best), tl.load(boxes + 3 * count + best)
        width = tl.maximum(tl.minimum(x2, right) - tl.maximum(x1, left), 0.0)
        shared = width * tl.maximum(tl.minimum(y2, bottom) - tl.maximum(y1, top), 0.0)
        either = (x2 - x1) * (y2 - y1) + (right - left) * (bottom - top) - shared
        alive &= (tl.div_rn(shared, either) < threshold) & (index != best)  # `/` is approximate
        done, best = done + 1, tl.min(tl.where(alive, index, BOXES))
    tl.store(kept_counts + image, done)
