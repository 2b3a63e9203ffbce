"""Make, compare and match boxes. Boxes are arrays [K, 4] of x1, y1, x2, y2 in pixels."""

import numpy as np


def grid_boxes(width: int, height: int, rows: int, columns: int) -> np.ndarray:
    """Return the cells of an even grid over an image, row by row."""
    x, y = np.meshgrid(np.linspace(0, width, columns + 1), np.linspace(0, height, rows + 1))
    corners = [x[:-1, :-1], y[:-1, :-1], x[1:, 1:], y[1:, 1:]]
    return np.stack(corners, axis=-1).reshape(-1, 4).astype(np.float32)


def iou(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the intersection over union of every pair of boxes, as [A, B].

    Two equal boxes score 1, even if they have no area.
    """
    a, b = first.astype(np.float64)[:, None], second.astype(np.float64)[None]
    sides = np.minimum(a[..., 2:], b[..., 2:]) - np.maximum(a[..., :2], b[..., :2])
    shared = sides.clip(0).prod(-1)
    union = (a[..., 2:] - a[..., :2]).prod(-1) + (b[..., 2:] - b[..., :2]).prod(-1) - shared
    return np.divide(shared, union, out=(a == b).all(-1).astype(np.float64), where=union > 0)


def match_boxes(
    first: np.ndarray, second: np.ndarray, min_iou: float
) -> tuple[np.ndarray, np.ndarray]:
    """Pair boxes one to one, best overlap first, and return the paired rows of each side."""
    overlap = iou(first, second)
    rows, columns = np.nonzero(overlap >= min_iou)
    pairs: dict[int, int] = {}
    taken = set()
    for best in np.argsort(-overlap[rows, columns], kind="stable"):
        if rows[best] not in pairs and columns[best] not in taken:
            pairs[rows[best]] = columns[best]
            taken.add(columns[best])
    return np.array(list(pairs), np.intp), np.array(list(pairs.values()), np.intp)
