"""Ends a process whose interpreter lock is never released, when no Python thread could.

It has two stages that both run without the interpreter: a POSIX timer calls C's `alarm`, and SIGALRM prints
the stacks and kills. A suspended process also outlasts the timer, but on waking it has the alarm's seconds
in which to call it off. faulthandler's own timer has one stage, and would kill that process too.
"""

import ctypes
import faulthandler
import signal
import sys
import time

ALARM_SECONDS = 3
_SIGEV_THREAD = 2


class _SigEvent(ctypes.Structure):
    """Linux's `struct sigevent`, which is 64 bytes long."""

    _fields_ = (
        ("argument", ctypes.c_long),
        ("signal", ctypes.c_int),
        ("notify", ctypes.c_int),
        ("function", ctypes.c_void_p),
        ("rest", ctypes.c_char * 48),
    )


class Backstop:
    """Does nothing on systems other than Linux."""

    def __init__(self) -> None:
        self._timer, self._due = ctypes.c_void_p(), float("inf")
        self._library = ctypes.CDLL("librt.so.1") if sys.platform == "linux" else None
        if self._library:
            alarm = ctypes.cast(ctypes.CDLL(None).alarm, ctypes.c_void_p)
            event = _SigEvent(argument=ALARM_SECONDS, notify=_SIGEV_THREAD, function=alarm)
            if self._library.timer_create(
                time.CLOCK_MONOTONIC, ctypes.byref(event), ctypes.byref(self._timer)
            ):
                self._library = None  # The user's limit on pending signals is reached.
            faulthandler.register(signal.SIGALRM, file=2, chain=True)

    def postpone(self, seconds: int) -> None:
        """Start the first stage again, or with 0 stop it. Call this at least once a second."""
        if not self._library:
            return
        interval_and_delay = (ctypes.c_long * 4)(0, 0, seconds, 0)
        self._library.timer_settime(self._timer, 0, interval_and_delay, None)
        if time.monotonic() >= self._due:  # Only then is the alarm ours, and not an environment's.
            time.sleep(ALARM_SECONDS / 6)  # The timer's thread has only just woken too.
            signal.alarm(0)
        self._due = time.monotonic() + seconds - 1

    def close(self) -> None:
        if self._library:
            self.postpone(0)
            self._library.timer_delete(self._timer)
            faulthandler.unregister(signal.SIGALRM)
