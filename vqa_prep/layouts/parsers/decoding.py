"""Find the best dependency tree with one root, given a score for every arc."""

import numpy as np


def best_heads(scores: np.ndarray) -> np.ndarray:
    """Return heads [B, T] for `scores[b, child, head]`, in which position 0 is the root."""
    count, length = scores.shape[:2]
    scores[:, np.arange(length), np.arange(length)] = -np.inf
    heads = scores.argmax(axis=2)
    heads[:, 0] = 0
    # Each word's favourite head nearly always makes a tree already.
    ancestors = heads
    for _ in range(length.bit_length()):
        ancestors = ancestors[np.arange(count)[:, None], ancestors]
    for row in np.flatnonzero(ancestors.any(axis=1) | ((heads[:, 1:] == 0).sum(axis=1) != 1)):
        # A high price on root arcs makes the best tree use just one.
        scores[row, :, 0] -= 1e6
        heads[row] = _spanning_tree(scores[row])
    return heads


def _spanning_tree(scores: np.ndarray) -> np.ndarray:
    """Return the heads of the highest-scoring tree, given `scores[child, head]`.

    Chu-Liu/Edmonds: shrink a cycle to one node, solve that, and break the cycle.
    """
    heads = scores.argmax(axis=1)
    heads[0] = 0
    cycle = _find_cycle(heads.tolist())
    if not cycle:
        return heads
    rest = [node for node in range(len(heads)) if node not in cycle]
    entering = scores[np.ix_(cycle, rest)] - scores[cycle, heads[cycle]][:, None]
    leaving = scores[np.ix_(rest, cycle)]
    smaller = np.full((len(rest) + 1, len(rest) + 1), -np.inf)
    smaller[:-1, :-1] = scores[np.ix_(rest, rest)]
    smaller[-1, :-1], smaller[:-1, -1] = entering.max(axis=0), leaving.max(axis=1)
    *outer, entry = _spanning_tree(smaller)
    for row, head in enumerate(outer):
        heads[rest[row]] = rest[head] if head < len(rest) else cycle[leaving[row].argmax()]
    heads[cycle[entering[:, entry].argmax()]] = rest[entry]
    return heads


def _find_cycle(heads: list[int]) -> list[int]:
    for start in range(1, len(heads)):
        path, node = [], start
        while node and node not in path:
            path.append(node)
            node = heads[node]
        if node:
            return path[path.index(node) :]
    return []
