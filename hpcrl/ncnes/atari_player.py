"""Playing Atari episodes."""

from collections.abc import Sequence

import numpy as np

from hpcrl.envs import atari
from hpcrl.ncnes.atari_network import AtariNetwork
from hpcrl.ncnes.config import NcnesConfig
from hpcrl.ncnes.episodes import Outcomes, Turn, describe_spaces, make_env
from hpcrl.ncnes.model import Architecture, Array, Policy
from hpcrl.runtime import seeds
from hpcrl.runtime.world import Steps

REFERENCE_CHANCE = 0.01  # That a frame of random play joins the reference batch.


class AtariPlayer:
    """Plays one episode at a time: the rounding of a batched product would depend on the batch."""

    batch, watched = 1, 0

    def __init__(self, config: NcnesConfig) -> None:
        self._config, self._env = config, make_env(config.env)
        self.architecture = Architecture(*describe_spaces(self._env), True, [], False)
        self._folded: tuple[Policy, AtariNetwork] | None = None

    def first_calibration(self) -> Array:
        """Return the reference batch: observations picked from random play."""
        rng, actions = seeds.stream(self._config.run.seed, "reference"), self.architecture.actions[1]
        self._env.reset(seed=int(rng.integers(atari.SEED_LIMIT)))
        batch: list[Array] = []
        while len(batch) < self._config.policy.reference_batch:
            observation, _, terminated, truncated, _ = self._env.step(rng.integers(actions))
            if rng.random() < REFERENCE_CHANCE * atari.FRAMES_PER_STEP:
                batch.append(observation)
            if terminated or truncated:
                self._env.reset()
        return np.stack(batch)

    def play(self, policies: Sequence[Policy], episode_seeds: Sequence[int]) -> Steps[Outcomes]:
        outcomes, turn = Outcomes.zeros(len(policies)), Turn()
        for row, (policy, seed) in enumerate(zip(policies, episode_seeds, strict=True)):
            if not self._folded or self._folded[0] is not policy:
                self._folded = policy, AtariNetwork(self.architecture, policy)
                yield None
            network, over = self._folded[1], False
            network.reset()
            observation, info = self._env.reset(seed=seed)
            while not over:
                observation, reward, terminated, truncated, info = self._env.step(
                    network(observation).argmax()
                )
                outcomes.scores[row] += reward
                outcomes.steps[row] += 1
                over = terminated or truncated
                if turn.is_over():
                    yield None
            outcomes.frames[row] = info["episode_frame_number"]
        return outcomes

    def close(self) -> None:
        self._env.close()
