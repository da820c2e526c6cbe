"""A model as `play` and `engine` use it: one position at a time, with the help of any other ranks."""

import numpy as np

from hpcrl.alphazero.config import PLAYING_SIMULATIONS
from hpcrl.alphazero.game import SearchResult
from hpcrl.alphazero.snapshot import Snapshot
from hpcrl.gomoku.board.game import Game
from hpcrl.gomoku.config import GomokuConfig
from hpcrl.gomoku.engine.players import NetworkPlayer
from hpcrl.gomoku.engine.remote_inference import RemoteInference, serve
from hpcrl.gomoku.networks.inference import Inference, inference_for
from hpcrl.gomoku.search.graph.kept import BYTES_PER_NODE
from hpcrl.gomoku.search.timed_search import DEFAULT_GRAPH_BYTES, TimedSearch
from hpcrl.runtime.comm.group import Group, finish


def _network(snapshot: Snapshot, config: GomokuConfig) -> Inference:
    """Return the network, on a GPU only on request: torch takes longer to load than a manager waits."""
    return inference_for(
        snapshot, "cuda:0" if config.run.device == "cuda" else "cpu", config.run.threads or 1
    )


def serve_inference(world: Group, snapshot: Snapshot, config: GomokuConfig) -> None:
    """Evaluate the first rank's leaves. Every other rank calls this."""
    serve(world, _network(snapshot, config))


class ModelEngine:
    def __init__(
        self,
        snapshot: Snapshot,
        config: GomokuConfig,
        remote: RemoteInference | None,
        *,
        search_forced: bool = False,
    ) -> None:
        network, self._settings = _network(snapshot, config), config.search
        self._player = NetworkPlayer(network, config.search, search_forced=search_forced)
        self._timed_search = TimedSearch(network, config.search, remote, search_forced=search_forced)
        self._has_help = bool(remote and remote.has_room)

    def search_until(
        self, deadline: float, game: Game, rng: np.random.Generator, graph_bytes: int = DEFAULT_GRAPH_BYTES
    ) -> SearchResult:
        return self._timed_search.search(game, rng, deadline=deadline, graph_bytes=graph_bytes)

    def search_simulations(self, game: Game, rng: np.random.Generator) -> SearchResult:
        """Search `search.simulations` times: by `search.method` alone, and by PUCT with other ranks."""
        if self._has_help:
            simulations = self._settings.simulations or PLAYING_SIMULATIONS
            graph_bytes = max(DEFAULT_GRAPH_BYTES, 3 * simulations * BYTES_PER_NODE)
            return self._timed_search.search(game, rng, simulations=simulations, graph_bytes=graph_bytes)
        return finish(self._player.search([game], rng))[0]
