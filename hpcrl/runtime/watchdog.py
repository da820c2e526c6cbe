"""Ends the job when this rank is stuck, and shows where."""

import faulthandler
import os
import sys
import threading
import time
import traceback
from collections.abc import Callable
from typing import NoReturn

from hpcrl.runtime.errors import EXIT_FAULT, say
from hpcrl.runtime.world import Group

BACKSTOP_SECONDS = 4.0  # After the limit, for code that is stuck while holding the interpreter's lock.


def abort(world: Group, status: int = EXIT_FAULT) -> NoReturn:
    """End every rank at once."""
    if world.communicator:
        time.sleep(0.3)  # Without the pause, the launcher loses the last lines of output.
        world.communicator.abort(status)
    os._exit(status)


class Watchdog:
    def __init__(self, world: Group, name: str, limit: float) -> None:
        self._world, self._name, self._limit = world, name, limit
        self.on_hang: Callable[[str], None] = lambda message: say(f"error: {message}")
        self._closed = threading.Event()
        self.set_limit(limit)
        threading.Thread(target=self._watch, daemon=True).start()

    def set_limit(self, limit: float) -> None:
        self._fed = self._armed = time.monotonic()
        self._limit = limit
        faulthandler.dump_traceback_later(limit + BACKSTOP_SECONDS, exit=True, file=2)

    def feed(self, now: float) -> None:
        self._fed = now
        if now - self._armed > 1:  # Arming starts a thread, which is too dear for every round.
            self.set_limit(self._limit)

    def close(self) -> None:
        self._closed.set()
        faulthandler.cancel_dump_traceback_later()

    def _watch(self) -> None:
        while not self._closed.wait(0.5):
            if time.monotonic() - self._fed > self._limit:
                frame = sys._current_frames()[threading.main_thread().ident or 0]
                stack = "".join(traceback.format_stack(frame)).rstrip()
                self.on_hang(f"{self._name} is hung: {hang_advice(self._limit)} It is here:\n{stack}")
                abort(self._world)


def hang_advice(limit: float) -> str:
    return f"no sign of life for {limit:.0f} s. If its work can take that long, raise run.hang_minutes."
