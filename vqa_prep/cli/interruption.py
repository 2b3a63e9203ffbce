"""Ctrl-C and SIGTERM always end the command, with one message."""

import os
import signal
import sys
import threading
from typing import Any

_CLEAN_UP_SECONDS = 10
_MESSAGE = "Stopped. What was finished is kept; the same command goes on from there."


class Interruption:
    """Raises KeyboardInterrupt, so that workers are stopped and temporary files removed.

    Python drops an exception raised inside a finaliser, and a library may swallow one. Then we
    exit without the clean-up, which is as safe as `kill -9`.
    """

    def __init__(self) -> None:
        self._number: int | None = None
        self._handlers = {n: signal.signal(n, self._stop) for n in (signal.SIGINT, signal.SIGTERM)}
        self._hook, sys.unraisablehook = sys.unraisablehook, self._dropped

    def restore(self) -> None:
        sys.unraisablehook = self._hook
        for number, handler in self._handlers.items():
            signal.signal(number, handler)

    def exit_if_asked(self) -> None:
        if self._number is not None:
            try:
                print(_MESSAGE, file=sys.stderr, flush=True)  # logging would wait for a lock
                sys.stdout.flush()
            finally:
                os._exit(128 + self._number)  # without waiting for a runner's threads

    def _stop(self, number: int, _: object) -> None:
        self.exit_if_asked()  # a second Ctrl-C does not wait
        self._number = number
        threading.Timer(_CLEAN_UP_SECONDS, self.exit_if_asked).start()
        raise KeyboardInterrupt

    def _dropped(self, unraisable: Any) -> None:
        self.exit_if_asked()
        self._hook(unraisable)
