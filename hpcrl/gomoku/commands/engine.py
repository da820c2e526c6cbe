"""`engine`: a trained model behind the Gomocup protocol."""

import os
import sys
import threading
import time
from collections.abc import Mapping
from concurrent.futures import Future
from typing import TYPE_CHECKING, Any, NoReturn

from hpcrl.gomoku.config import GomokuConfig
from hpcrl.gomoku.gomocup.protocol import Session
from hpcrl.gomoku.trained import playing_config
from hpcrl.runtime import entry
from hpcrl.runtime.models import read_model

if TYPE_CHECKING:
    from hpcrl.gomoku.gomocup.brain import Brain

READY_WITHIN_SECONDS = 2.2  # Managers wait 3 s for OK. Loading that goes on after it costs the first move.


def serve(run: str, given: Mapping[str, Any]) -> NoReturn:
    saved = read_model(run, "gomoku")
    config = playing_config(GomokuConfig, saved, given)
    brain: Future[Brain] = Future()

    def load() -> None:
        try:
            from hpcrl.gomoku.gomocup.brain import Brain

            brain.set_result(Brain(saved.model["weights"], config, timed="search.simulations" not in given))
        except Exception as error:
            brain.set_exception(error)
        else:
            brain.result().compile()

    loader = threading.Thread(target=load, daemon=True)
    loader.start()
    loader.join(max(0.0, entry.STARTED + READY_WITHIN_SECONDS - time.monotonic()))
    session = Session(lambda question: brain.result().choose(question), config.board.rule, entry.STARTED)
    for reply in session.replies(line.decode(errors="replace") for line in sys.stdin.buffer):
        print(reply, flush=True)
    os._exit(0)  # The loader may still be compiling, and END allows only a second.
