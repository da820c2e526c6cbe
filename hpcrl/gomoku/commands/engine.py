"""`engine`: a trained model behind the Gomocup protocol."""

import os
import sys
import threading
import time
from collections.abc import Mapping
from concurrent.futures import Future
from typing import TYPE_CHECKING, Any

from hpcrl.gomoku.config import GomokuConfig
from hpcrl.gomoku.engine.gomocup.protocol import Session
from hpcrl.gomoku.engine.team import Team, leading
from hpcrl.gomoku.trained import playing_config
from hpcrl.runtime import entry
from hpcrl.runtime.comm.world import connect
from hpcrl.runtime.store.models import SavedModel, read_model

if TYPE_CHECKING:
    from hpcrl.gomoku.engine.gomocup.brain import Brain

READY_WITHIN_SECONDS = 2.2  # Managers wait 3 s for OK. Loading that goes on after it costs the first move.


def serve(run: str, given: Mapping[str, Any]) -> None:
    saved = read_model(run, "gomoku")
    config = playing_config(GomokuConfig, saved, given)
    world = connect()
    if world.rank:
        from hpcrl.gomoku.engine.adviser import assist

        assist(world, saved.model["weights"], config)
        return
    with leading(world) as team:
        _converse(saved, config, team, timed="search.simulations" not in given)
    if world.size == 1:
        os._exit(0)  # The loader may still be compiling, and END allows only a second.


def _converse(saved: SavedModel, config: GomokuConfig, team: Team, *, timed: bool) -> None:
    brain: Future[Brain] = Future()

    def load() -> None:
        try:
            from hpcrl.gomoku.engine.gomocup.brain import Brain

            brain.set_result(Brain(saved.model["weights"], config, team, timed=timed))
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
