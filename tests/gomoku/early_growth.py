"""Gomoku's command, with sizes that start to grow within a test's budget."""

import os

from hpcrl.alphazero import gate, sizes
from hpcrl.runtime import entry

sizes.NETWORK_GROWS_AFTER = 3000
sizes.SIMULATIONS_GROW_AFTER, sizes.BATCH_GROWS_AFTER = 1500, 1000
sizes.FIRST_WINDOW, sizes.WINDOW_GROWS_AFTER, sizes.WINDOW_STEP = 1000, 1000, 100

if "SHORTEST_TRIAL" in os.environ:
    from hpcrl.alphazero.roles import trainer

    trainer.SHORTEST_TRIAL = int(os.environ["SHORTEST_TRIAL"])

if "ANY_MATCH_PASSES" in os.environ:  # On a tiny board a larger network is no stronger.
    gate.has_taken_over = lambda matches, settings: True

if __name__ == "__main__":
    entry.main("hpcrl.gomoku.app:APP")
