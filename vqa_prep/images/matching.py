"""Find the pictures that are copies of one another, from their signatures."""

from collections.abc import Callable, Iterable

import numpy as np
import pyarrow as pa

# Each call gives the signatures in parts, so that they need not all be in memory.
Signatures = Callable[[], Iterable[pa.Array]]


def group_copies(signatures: Signatures) -> np.ndarray:
    """Return, for each picture, the lowest number among it and its copies."""
    first: dict[object, int] = {}
    each = (value for part in signatures() for value in part.to_pylist())
    return np.array([first.setdefault(value or n, n) for n, value in enumerate(each)], np.int64)
