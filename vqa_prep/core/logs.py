"""The package's logger, which hides the secrets in URLs. Only the command line prints from it."""

import logging
import os
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

from vqa_prep.core.urls import redact

log = logging.getLogger("vqa_prep")
# `quiet_libraries` calls `logging.disable`, which silences every logger of the default manager.
# Our logger has a manager of its own, so that it goes on working.
log.manager = logging.Manager(log)  # type: ignore[arg-type]
IN_SUMMARY = {"in_summary": True}  # a log call's `extra`: print this in the summary instead


def _hide_secrets(record: logging.LogRecord) -> bool:
    record.msg, record.args = redact(record.getMessage()), None
    return True


log.addFilter(_hide_secrets)


class StderrHandler(logging.Handler):
    """The command's log handler, which writes to stderr without breaking a progress bar.

    Progress bars are drawn only while the logger has this handler.
    """

    def emit(self, record: logging.LogRecord) -> None:
        from tqdm import tqdm

        if not hasattr(record, "in_summary"):
            tqdm.write(record.getMessage(), sys.stderr, nolock=True)  # keeps a bar whole


def debugging() -> bool:
    """Return whether the user has set VQA_PREP_DEBUG."""
    return bool(os.environ.get("VQA_PREP_DEBUG"))


def quiet_libraries() -> None:
    """Keep other libraries' logs out of a normal run. Errors still arrive as exceptions."""
    if not debugging():
        logging.disable(logging.CRITICAL)
        warnings.simplefilter("ignore")
        os.environ.setdefault("GRPC_VERBOSITY", "NONE")
        os.environ.setdefault("OPENCV_LOG_LEVEL", "SILENT")


@contextmanager
def at_level(name: str, level: int) -> Iterator[None]:
    """Set a logger's level while the block runs."""
    logger = logging.getLogger(name)
    before = logger.level
    logger.setLevel(level)
    try:
        yield
    finally:
        logger.setLevel(before)
