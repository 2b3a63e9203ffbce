"""The locks that this process holds, and the check before a write that it still holds them.

The module is separate from locks.py so that files.py, which locks.py imports, can make the check
too.
"""

import os
from typing import Protocol


class HeldLock(Protocol):
    """A lock that another job may take over."""

    guarded: str  # the absolute path or URL of the file or folder that it protects

    def confirm(self) -> None:
        """Raise VqaPrepError if another job has taken the lock over."""


_held: list[HeldLock] = []  # locks.py adds and removes them


def confirm_held(location: str | os.PathLike[str]) -> None:
    """Raise if this process has lost a lock that protects `location`, or anything inside it.

    Call it just before a change: a job that was paused may have been taken for dead meanwhile.
    """
    place = os.fspath(location)
    place = os.path.join(place if "://" in place else os.path.abspath(place), "")
    for lock in list(_held):
        guarded = os.path.join(lock.guarded, "")  # ends in a slash, so `out` is not in `out2`
        if place.startswith(guarded) or guarded.startswith(place):
            lock.confirm()
