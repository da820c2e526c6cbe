"""Self-play through the inference role, and then the same games with local inference. It prints JSON.

mpiexec -n 2+WORKERS python -m tests.gomoku.served_selfplay run.dir=DIR [key=value ...]
"""

import contextlib
import json
import time
from dataclasses import dataclass

import numpy as np

from hpcrl.alphazero.game import load_game
from hpcrl.alphazero.roles.inference import batch_shapes, games_and_lanes
from hpcrl.alphazero.roles.messages import Candidate
from hpcrl.alphazero.selfplay import SelfPlay
from hpcrl.gomoku.config import GomokuConfig
from hpcrl.rl.inference.client import InferenceClient
from hpcrl.rl.inference.server import InferenceServer
from hpcrl.runtime import entry
from hpcrl.runtime.application import Application, RoleKind
from hpcrl.runtime.settings import setting
from hpcrl.runtime.world import IDLE
from tests.gomoku.networks import lively


class Config(GomokuConfig):
    batches: int = setting(100, "Of each worker.")


@dataclass(frozen=True)
class Figures:
    figures: dict


def networks(config):
    """The second has other shapes, as after the network has grown."""
    deeper = config.network.model_copy(update={"blocks": config.network.blocks + 1})
    return [lively(deeper), lively(config.network)]


class Source:
    """Publishes each network once the workers are ready for it, and prints what the others found."""

    def __init__(self, job, config):
        self._job, self._config = job, config

    def run(self):
        job, figures = self._job, {}
        for version, snapshot in enumerate(networks(self._config)):
            job.publish(Candidate(snapshot.architecture, snapshot.weights, updates=version), to=["selfplay"])
            while not any(job.received(Candidate)):
                yield IDLE
        while not {"same", "mean_batch"} <= figures.keys():
            for message in job.received(Figures):
                figures |= message.figures
            yield IDLE
        print(json.dumps(figures), flush=True)
        job.advance(steps=self._config.run.steps)

    def state(self):
        return {}


class TimedServer(InferenceServer):
    """Times its rank from the last network's first batch to its last, less the network itself."""

    def __init__(self, job, config):
        self._game = load_game(config)
        super().__init__(job, batch_shapes(job, self._game, config), self._offer, self._use)

    def _offer(self):
        offer = self._snapshot = self._job.newest(Candidate)
        return offer and (offer.updates, offer.weights)

    def _use(self, weights):
        self._timed, self._calls = self._game.networks.inference(self._snapshot, "cpu", 1), []
        return self

    def submit(self, inputs):
        began = time.process_time()
        future = self._timed.submit(inputs)
        self._calls.append((len(inputs), began, time.process_time()))
        return future

    def run(self):
        yield from super().run()
        sizes, starts, ends = np.array(self._calls).T
        overhead = (starts[1:] - ends[:-1]).sum() / sizes[1:].sum()
        figures = {
            "mean_batch": sizes.mean(),
            "overhead": overhead,
            "network": (ends - starts).sum() / sizes.sum(),
        }
        self._job.send(Figures(figures), "source")


class Player:
    def __init__(self, job, config):
        self._job, self._config, self._game = job, config, load_game(config)
        self._client = InferenceClient(job, batch_shapes(job, self._game, config))

    def run(self):
        job, served, lengths = self._job, [], (5, self._config.batches)
        with contextlib.closing(self._client) as client:
            for version, batches in enumerate(lengths):
                while client.version != version:
                    yield IDLE
                yield from job.group.barrier()
                served.append((yield from self._play(client, batches)))
                yield from job.group.barrier()
                if job.index == 0:
                    job.send(Candidate({}, {}, updates=version), "source")
        same = job.newest(Candidate) is None  # The weights went to the server alone.
        for snapshot, batches, theirs in zip(networks(self._config), lengths, served, strict=True):
            ours = yield from self._play(self._game.networks.inference(snapshot, "cpu", 1), batches)
            same &= ours == theirs
        differs = yield from job.group.any(not same)
        if job.index == 0:
            figures = {"same": not differs, "bytes_compared": len(served[-1])}
            figures["in_flight"] = job.group.size * games_and_lanes(job, self._config)[0]
            job.send(Figures(figures), "source")

    def _play(self, network, batches):
        """Return the bytes of the moves, policies and values of all games."""
        games, _ = games_and_lanes(self._job, self._config)
        play = SelfPlay(self._game, self._config, games, np.random.default_rng(self._job.index))
        play.fill(games)
        for _ in range(batches):
            play.step(network)
            yield None
        play.expand_pending()
        parts = [play.state()["playing"], vars(finished) if (finished := play.take_finished()) else {}]
        return b"".join(np.asarray(array).tobytes() for part in parts for array in part.values())

    def state(self):
        return {}


APP = Application(
    "served_selfplay",
    __doc__,
    Config,
    (
        RoleKind("source", "tests.gomoku.served_selfplay:Source"),
        RoleKind("inference", "tests.gomoku.served_selfplay:TimedServer", serves="selfplay"),
        RoleKind("selfplay", "tests.gomoku.served_selfplay:Player", collective=True),
    ),
    lambda config, hardware: {"source": [0], "inference": [1], "selfplay": range(2, len(hardware))},
    compile="hpcrl.gomoku.warm_up:compile_kernels",
)

if __name__ == "__main__":
    entry.main("tests.gomoku.served_selfplay:APP")
