"""Errors that a user can act on. The command line prints them without a traceback."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager


class VqaPrepError(Exception):
    """An error that stops the job. Its message says where, why and what to do."""


class UsageError(VqaPrepError):
    """An error in an option or a setting. The command exits with status 2."""


class BadRecord(VqaPrepError):
    """An error in one image or question. A pipeline sets that record aside and goes on."""


@contextmanager
def explained(where: str | None = None) -> Iterator[None]:
    """Turn an OSError in the block into a VqaPrepError. `where` names the place being used.

    Workers use this too, because Beam would drop the error's number on the way to the driver.
    """
    try:
        yield
    except OSError as error:
        raise VqaPrepError(explain_os_error(error, where)) from error


def explain_os_error(error: OSError, where: str | None = None) -> str:
    """Return a message for an OSError, with advice if the disk is full."""
    place = error.filename or where
    reason = error.strerror or str(error) or type(error).__name__
    if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        return (
            f"Cannot write {where or place or 'the output'}: {reason}. Free some space and run "
            "the same command again; what was finished is kept."
        )
    return f"{place}: {reason}." if place else f"{reason}."
