"""Make Ctrl-C and SIGTERM always end the command, with one message."""

import os
import signal
import sys
import threading
from typing import Any

_CLEAN_UP_SECONDS = 10
_MESSAGE = "Stopped. What was finished is kept; the same command goes on from there."


class Interruption:
    """Turns both signals into KeyboardInterrupt, so that workers and temporary files go.

    Python drops an exception raised inside a finaliser, and a library may swallow one. In those
    cases the process exits without cleaning up, which is as safe as `kill -9`.
    """

    def __init__(self) -> None:
        self._number: int | None = None
        self._handlers = {n: signal.signal(n, self._stop) for n in (signal.SIGINT, signal.SIGTERM)}
        self._hook, sys.unraisablehook = sys.unraisablehook, self._dropped

    def restore(self) -> None:
        """Put back the handlers that were set before."""
        sys.unraisablehook = self._hook
        for number, handler in self._handlers.items():
            signal.signal(number, handler)

    def exit_if_asked(self) -> None:
        """Exit at once if one of the signals has arrived."""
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
        """Handle an exception that Python cannot raise, which may be our KeyboardInterrupt."""
        self.exit_if_asked()
        self._hook(unraisable)
