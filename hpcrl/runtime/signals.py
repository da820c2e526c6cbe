"""Stop signals set a flag, which the rank's loop reads between pieces of work."""

import signal
from types import FrameType

# SIGUSR2 is left alone: MPICH dies of it.
STOP_SIGNALS = (signal.SIGUSR1, signal.SIGTERM, signal.SIGINT)

received: str | None = None


def _note(number: int, _frame: FrameType | None) -> None:
    global received
    received = received or signal.Signals(number).name


def catch() -> None:
    for number in STOP_SIGNALS:
        signal.signal(number, _note)


def ignore() -> None:
    """Call before a deliberate exit: srun answers the first non-zero status with SIGTERM to the rest."""
    for number in STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)


def release() -> None:
    """Let signals end the process again, for commands that have nothing to save."""
    for number in STOP_SIGNALS:
        signal.signal(number, signal.SIG_DFL)
    if received:
        signal.raise_signal(signal.Signals[received])
