"""Calling the scheduler from any rank. A thread of the first answers, since that rank trains too."""

import sys
import threading
import time
from typing import Any

from hpcrl.runtime.comm.group import Backoff, Group, describe_failure
from hpcrl.runtime.comm.transport import Transport
from hpcrl.runtime.errors import say_to
from hpcrl.tools.study.scheduler import Scheduler

POLL_SECONDS = 0.01


class Service:
    """The first rank has the scheduler. It is served until `callers` other ranks have called `leave`.

    If the scheduler raises, `problem` says why, and every later call returns False.
    """

    def __init__(self, world: Group, scheduler: Scheduler | None, callers: int) -> None:
        self._transport, self._scheduler, self._callers = Transport(world), scheduler, callers
        self._lock, self._thread = threading.Lock(), threading.Thread(target=self._serve, daemon=True)
        self.problem: str | None = None
        if scheduler:
            self._thread.start()

    def call(self, method: str, *arguments: Any) -> Any:
        if self._scheduler:
            with say_to(sys.stderr):  # Not in the log of this rank's trial.
                return self._answer(method, arguments)
        self._transport.send(0, (method, arguments))
        backoff = Backoff()
        while not (answers := list(self._transport.arrivals())):
            backoff.nap(transfer=False)
        return answers[0][1]

    def leave(self) -> None:
        """All ranks call this, and it returns once all have."""
        if self._scheduler:
            self._thread.join()
        else:
            self._transport.send(0, None)
        self._transport.close()

    def _serve(self) -> None:
        while self._callers:
            for rank, request in list(self._transport.arrivals()):
                if request is None:
                    self._callers -= 1
                else:
                    self._transport.send(rank, self._answer(*request))
            time.sleep(POLL_SECONDS)

    def _answer(self, method: str, arguments: tuple[Any, ...]) -> Any:
        with self._lock:
            try:
                return not self.problem and getattr(self._scheduler, method)(*arguments)
            except Exception as error:
                self.problem = describe_failure(error, "the study")
                return False
