"""Stop signals set a flag, which the rank's loop reads between pieces of work."""

import contextlib
import functools
import os
import signal
import threading
from collections.abc import Callable, Iterator
from types import FrameType

# SIGUSR2 is left alone: MPICH dies of it.
STOP_SIGNALS = (signal.SIGUSR1, signal.SIGTERM, signal.SIGINT)

received: str | None = None
is_borrowed = False  # The process is a caller's, which goes on after the job.
_request: Callable[[], object] | None = None


def _note(number: int, _frame: FrameType | None) -> None:
    global received
    if _request:
        _request()
    received = received or signal.Signals(number).name


@functools.cache
def _wakeup_pipe() -> tuple[int, int]:
    reader, writer = os.pipe()
    for end in reader, writer:
        os.set_blocking(end, False)
    os.register_at_fork(after_in_child=lambda: signal.set_wakeup_fd(-1))  # A child's signals are not ours.
    return reader, writer


def catch() -> None:
    """Make the stop signals set `received`."""
    signal.set_wakeup_fd(_wakeup_pipe()[1], warn_on_full_buffer=False)
    for number in STOP_SIGNALS:
        signal.signal(number, _note)


@contextlib.contextmanager
def borrowed() -> Iterator[None]:
    """Catch the stop signals for the length of a block, and then give the caller its handlers back."""
    global received, is_borrowed, _request
    handlers = {number: signal.getsignal(number) for number in STOP_SIGNALS}
    wakeup = signal.set_wakeup_fd(-1)
    is_borrowed = True
    catch()
    try:
        yield
    finally:
        _request = None
        for number, handler in handlers.items():
            signal.signal(number, handler or signal.SIG_DFL)
        signal.set_wakeup_fd(wakeup)
        poll()  # Or the next job would find this one's signal in the pipe.
        received, is_borrowed = None, False


def poll() -> str | None:
    """Return the stop signal, even while the main thread is in a C call that keeps its handler waiting."""
    global received
    with contextlib.suppress(BlockingIOError):
        for number in os.read(_wakeup_pipe()[0], 256):
            if number in STOP_SIGNALS and not _request:
                received = received or signal.Signals(number).name
    return received


def call_on_main_thread(action: Callable[[], object]) -> None:
    """Interrupt the main thread with `action`. It never runs if that thread stays in a C call."""
    global _request
    _request = action
    signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGUSR1)


def forget_request() -> None:
    """Undo a `call_on_main_thread`, whose signal would otherwise be taken for a stop."""
    global _request
    if _request:
        _request = None
        with contextlib.suppress(BlockingIOError):
            os.read(_wakeup_pipe()[0], 256)


def ignore() -> None:
    """Call before a deliberate exit: srun answers the first non-zero status with SIGTERM to the rest."""
    for number in () if is_borrowed else STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)


def release() -> None:
    """Let signals end the process again, for commands that have nothing to save."""
    for number in STOP_SIGNALS:
        signal.signal(number, signal.SIG_DFL)
    if received:
        signal.raise_signal(signal.Signals[received])
