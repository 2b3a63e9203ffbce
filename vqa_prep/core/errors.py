"""Errors that a user can act on. The command line prints them without a traceback."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager


class VqaPrepError(Exception):
    """The job cannot go on. The message says where, why and what to do."""


class UsageError(VqaPrepError):
    """An option or setting is wrong."""


class BadRecord(VqaPrepError):
    """One image or question is unusable; a pipeline sets it aside and goes on."""


@contextmanager
def explained(where: str | None = None) -> Iterator[None]:
    """Turn an OSError into a message. Workers do so too, since Beam would lose its number."""
    try:
        yield
    except OSError as error:
        raise VqaPrepError(explain_os_error(error, where)) from error


def explain_os_error(error: OSError, where: str | None = None) -> str:
    place = error.filename or where
    reason = error.strerror or str(error) or type(error).__name__
    if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        return (
            f"Cannot write {where or place or 'the output'}: {reason}. Free some space and run "
            "the same command again; what was finished is kept."
        )
    return f"{place}: {reason}." if place else f"{reason}."
