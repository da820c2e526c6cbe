"""Ending work that is stuck in an environment, where no rank's loop feeds a watchdog."""

import contextlib
import sys
import threading
from collections.abc import Collection, Iterator
from types import FrameType

from hpcrl.runtime import clock
from hpcrl.runtime.errors import Fault, say
from hpcrl.runtime.runner.watchdog import TICK_SECONDS, Aborted, Watchdog

OWN_PACKAGES = "hpcrl", "importlib", "numba"  # Imports and compiling are slow, and do end.


@contextlib.contextmanager
def watched(name: str, limit: float, *packages: str) -> Iterator[Watchdog]:
    """End the block after a stop signal, or with a Fault once a call into other code takes `limit` seconds.

    The block itself may take any time, as a long evaluation does.

    packages: those whose code is to count as our own.
    """
    hangs: list[str] = []

    def note_hang(message: str) -> None:
        hangs.append(message)
        say(f"error: {message}")

    ended = threading.Event()
    try:
        with Watchdog(limit) as watchdog:
            watchdog.name, watchdog.on_hang = name, note_hang
            threading.Thread(
                target=_feed, args=(watchdog, ended, (*OWN_PACKAGES, *packages)), daemon=True
            ).start()
            yield watchdog
    except Aborted:
        if hangs:
            raise Fault(hangs[0].partition(" It is here:")[0]) from None
        raise
    finally:
        ended.set()


def _feed(watchdog: Watchdog, ended: threading.Event, packages: Collection[str]) -> None:
    before = None
    while not ended.wait(TICK_SECONDS):
        place = _innermost_call(packages)
        if place != before:
            watchdog.feed(clock.now())
        before = place


def _innermost_call(packages: Collection[str]) -> tuple[FrameType, int] | None:
    """Return the main thread's last frame in these packages, and its instruction. Each call has its own."""
    frame: FrameType | None = sys._current_frames()[threading.main_thread().ident or 0]
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] not in packages:
        frame = frame.f_back
    return (frame, frame.f_lasti) if frame else None
