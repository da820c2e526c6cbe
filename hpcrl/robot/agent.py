"""A trained policy, for `hpcrl.load`, `eval` and the evaluator."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

from gymnasium.spaces import Dict, flatdim
from numpy.typing import NDArray

from hpcrl.envs.batch import EnvList
from hpcrl.envs.spaces import Spaces
from hpcrl.rl.episodes import episode_seeds
from hpcrl.rl.model import Model
from hpcrl.rl.on_policy.policy import Policy
from hpcrl.rl.policy import Agent
from hpcrl.robot.config import RobotConfig
from hpcrl.robot.model import image_encoder
from hpcrl.robot.networks.architecture import is_sac
from hpcrl.robot.networks.policy import SquashedPolicy
from hpcrl.robot.tasks import panda
from hpcrl.robot.tasks.construction import make_env
from hpcrl.robot.tasks.wrappers import SEED_LIMIT
from hpcrl.runtime.runner.resolve import over_saved
from hpcrl.runtime.store.models import SavedModel
from hpcrl.runtime.world import Steps


class PandaSpaces(Spaces):
    """Also encodes the observations of an unwrapped panda-gym task, which hold the full state."""

    def encode(self, observations: Sequence[Any]) -> NDArray[Any]:
        assert isinstance(self.observation, Dict)
        if isinstance(observations[0], Mapping) and "observation" in observations[0]:
            measurable = flatdim(self.observation["measurable"])
            observations = [panda.split_state(one, measurable) for one in observations]
        return super().encode(observations)


class RepeatableEnvs(EnvList):
    """Makes a new simulation for each episode where a used one would change the result."""

    _is_used = False

    def reset(self, seeds: Sequence[int], rows: Sequence[int] | None = None) -> Steps[NDArray[Any]]:
        if self._is_used and panda.keeps_contacts(self.envs[0]):
            self.close()
        self._is_used = True
        return super().reset(seeds, rows)


def make_policy(model: Model, device: str = "cpu", threads: int | None = None) -> SquashedPolicy | Policy:
    return SquashedPolicy(model, device, threads) if is_sac(model) else Policy.of(model, device, threads)


def seeds_for(config: RobotConfig, purpose: str, count: int) -> range:
    return episode_seeds(config.run.seed, purpose, count, below=SEED_LIMIT // 2)


def make_agent(config: RobotConfig, model: Model, threads: int | None = None) -> Agent:
    """Return an agent on the CPU. It plays one episode at a time, which is too little for a GPU."""
    spaces = model.spaces
    is_panda = isinstance(spaces.observation, Dict) and "measurable" in spaces.observation.spaces
    if is_panda and config.observation.frames == 1:
        spaces = PandaSpaces(spaces.observation, spaces.action, spaces.flatten, spaces.masked)
    make_one = functools.partial(make_env, config, image_encoder(model), threads=threads or 1)
    return Agent(
        make_policy(model, threads=threads),
        spaces,
        make_one,
        masked=config.env.masks,
        stacked=config.observation.frames > 1,
        # A batch's size would change the last bits of torch's actions with the number of ranks.
        make_envs=lambda _: RepeatableEnvs(config.env.id, make_one, 1, model.spaces, masked=config.env.masks),
        seeds=functools.partial(seeds_for, config, "eval"),
    )


def load(saved: SavedModel, task: str | None) -> Agent:
    saved.require_task(task)
    return make_agent(
        over_saved(RobotConfig, saved.settings, {}), Model.from_tree(saved.model), saved.threads
    )
