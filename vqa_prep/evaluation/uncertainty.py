"""Say how sure a score or a difference is, when questions on one picture are not independent."""

import math
from functools import cache

import numpy as np

LEVEL = 0.95


def interval(scores: np.ndarray, groups: np.ndarray) -> tuple[float, float]:
    """Return the interval of the mean of scores from 0 to 1. `groups` numbers their pictures.

    It is Wilson's interval, for as many independent questions as would give the same variance.
    """
    mean, variance, freedom = _spread(scores, groups)
    if not freedom:
        return 0.0, 1.0
    size = mean * (1 - mean) / variance if variance > 1e-18 else freedom + 1
    share = _critical(freedom) ** 2 / size
    reach = math.sqrt(share * max(mean * (1 - mean), 0) + share**2 / 4)
    low, high = ((mean + share / 2 + each) / (1 + share) for each in (-reach, reach))
    return max(low, 0.0), min(high, 1.0)


def paired(differences: np.ndarray, groups: np.ndarray) -> tuple[float, float, float]:
    """Return the interval of the mean difference, and the p of a two-sided paired t-test."""
    mean, variance, freedom = _spread(differences, groups)
    if not freedom:
        return -1.0, 1.0, 1.0
    error = math.sqrt(variance)
    reach = _critical(freedom) * error
    p = _tails(abs(mean) / error, freedom) if error else float(mean == 0)
    return max(mean - reach, -1.0), min(mean + reach, 1.0), p


def _spread(values: np.ndarray, groups: np.ndarray) -> tuple[float, float, int]:
    """Return the mean, its cluster-robust variance, and that variance's degrees of freedom."""
    mean, (_, groups, sizes) = float(values.mean()), np.unique(groups, False, True, True)
    if len(sizes) < 2:
        return mean, 0.0, 0
    # A large group pulls the mean towards itself, which shrinks its own residual.
    squares = np.bincount(groups, values - mean) ** 2 / (1 - sizes / len(values))
    even_groups = len(values) ** 2 / (sizes**2).sum()  # fewer, if the groups differ in size
    return mean, float(squares.sum()) / len(values) ** 2, max(round(even_groups) - 1, 1)


def _tails(t: float, freedom: int) -> float:
    """Return the chance that Student's t is further from 0 than `t`.

    With t = sqrt(freedom) tan(angle), the density is a power of the angle's cosine.
    """
    nodes, weights = _quadrature()

    def area_from(angle: float) -> float:
        width = min(math.pi / 2 - angle, 10 / math.sqrt(freedom))  # nothing is left further out
        return width * float(weights @ np.cos(angle + width * (nodes + 1) / 2) ** (freedom - 1))

    return area_from(math.atan(t / math.sqrt(freedom))) / area_from(0)


@cache
def _quadrature() -> tuple[np.ndarray, np.ndarray]:
    return np.polynomial.legendre.leggauss(64)


@cache
def _critical(freedom: int) -> float:
    """Return the t that leaves 1 - LEVEL in the two tails, by bisection."""
    low, high = 0.0, 16.0
    while high - low > 1e-9:
        middle = (low + high) / 2
        low, high = (middle, high) if _tails(middle, freedom) > 1 - LEVEL else (low, middle)
    return high
