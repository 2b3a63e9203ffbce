"""Keep other libraries' logs out of a normal run. Errors still arrive as exceptions."""

import logging
import os
import warnings


def debugging() -> bool:
    return bool(os.environ.get("VQA_PREP_DEBUG"))


def quiet_libraries() -> None:
    if not debugging():
        logging.disable(logging.CRITICAL)
        warnings.simplefilter("ignore")
        os.environ.setdefault("GRPC_VERBOSITY", "NONE")
        os.environ.setdefault("OPENCV_LOG_LEVEL", "SILENT")
