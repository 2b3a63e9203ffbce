"""Set up the logging and signals of each Dask worker that vqa-prep starts itself."""

import signal
from typing import Any

from vqa_prep.core.logs import log, quiet_libraries


def dask_setup(worker: Any) -> None:
    quiet_libraries()
    log.setLevel("INFO")  # the driver receives these, and shows those that it wants
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches us too; the driver stops us
