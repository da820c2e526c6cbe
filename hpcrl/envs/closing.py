"""Closing environments at the end of a block. One that is left open may hold a process or a licence."""

import contextlib
import os
import signal
import threading
from collections.abc import Iterator
from types import FrameType
from typing import TypeVar

from hpcrl.runtime.comm.signals import STOP_SIGNALS
from hpcrl.runtime.errors import close_or_warn

T = TypeVar("T")


@contextlib.contextmanager
def closing(env: T) -> Iterator[T]:
    """Close an environment after the block. A failure to close is only a warning."""
    try:
        yield env
    finally:
        close_or_warn(env)


@contextlib.contextmanager
def closing_on_error(env: T) -> Iterator[T]:
    """Close an environment if the block raises. Otherwise the block has given it to whoever closes it."""
    try:
        yield env
    except BaseException:
        close_or_warn(env)
        raise


class _Signalled(BaseException):
    pass


@contextlib.contextmanager
def closing_on_signals() -> Iterator[None]:
    """Have a signal that would end the process leave the block first, and so close what that has opened."""
    is_main_thread, process = threading.current_thread() is threading.main_thread(), os.getpid()
    fatal = [
        number for number in STOP_SIGNALS if is_main_thread and signal.getsignal(number) == signal.SIG_DFL
    ]
    received: list[int] = []

    def leave(number: int, _frame: FrameType | None) -> None:
        # SIGTERM may come twice, but a second Ctrl-C means at once. A simulator's fork has nothing to close.
        if os.getpid() != process or (received and number == signal.SIGINT):
            signal.signal(number, signal.SIG_DFL)
            signal.raise_signal(number)
        if not received:
            received.append(number)
            raise _Signalled

    for number in fatal:
        signal.signal(number, leave)
    try:
        yield
    finally:
        for number in fatal:
            if signal.getsignal(number) is leave or received:
                signal.signal(number, signal.SIG_DFL)
        if received:
            signal.raise_signal(received[0])
