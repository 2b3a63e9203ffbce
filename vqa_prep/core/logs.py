"""The package's logger. Only the command prints it, and keeps other libraries quiet."""

import logging
import os
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

from vqa_prep.core.urls import redact

log = logging.getLogger("vqa_prep")
# `logging.disable` works through a logger's manager. With one of its own, ours still speaks
# after `quiet_libraries`.
log.manager = logging.Manager(log)  # type: ignore[arg-type]
IN_SUMMARY = {"in_summary": True}  # `extra` for a message that the command's summary has too


def _hide_secrets(record: logging.LogRecord) -> bool:
    record.msg, record.args = redact(record.getMessage()), None
    return True


log.addFilter(_hide_secrets)


class StderrHandler(logging.Handler):
    """While this is on the logger, a terminal also gets progress bars."""

    def emit(self, record: logging.LogRecord) -> None:
        from tqdm import tqdm

        if not hasattr(record, "in_summary"):
            tqdm.write(record.getMessage(), sys.stderr, nolock=True)  # keeps a bar whole


def debugging() -> bool:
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
    """Change a logger's level for a while."""
    logger = logging.getLogger(name)
    before = logger.level
    logger.setLevel(level)
    try:
        yield
    finally:
        logger.setLevel(before)
