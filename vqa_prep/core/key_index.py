"""Find numbered things by their keys, where a dict of the keys would take too much memory."""

from array import array
from bisect import bisect_left
from collections.abc import Callable, Collection, Iterator
from functools import cached_property

import numpy as np

_NUMBERS = 1 << 32


class KeyIndex:
    """An index from text keys to the numbers 0 to `count` - 1. `keys_of` gives a number's keys.

    It holds 8 bytes for each key: half of the key's hash, and the number. It is built at the first
    search.
    """

    def __init__(self, count: int, keys_of: Callable[[int], Collection[str]]) -> None:
        self._count, self._keys_of = count, keys_of

    def find(self, key: str) -> Iterator[int]:
        """Yield, in order, the number of each item that has this key."""
        entries, first = self._entries, _first_entry(key)
        for place in range(bisect_left(entries, first), len(entries)):
            if (number := entries[place] - first) >= _NUMBERS:
                return
            if key in self._keys_of(number):  # another key may have the same hash
                yield number

    @cached_property
    def _entries(self) -> "array[int]":
        numbers = range(self._count)
        entries = array(
            "q", (e + n for n in numbers for e in {*map(_first_entry, self._keys_of(n))})
        )
        np.asarray(entries).sort()
        return entries


def _first_entry(key: str) -> int:
    """Return the smallest entry that `key` can have: its hash, with the number 0."""
    return hash(key) // _NUMBERS * _NUMBERS
