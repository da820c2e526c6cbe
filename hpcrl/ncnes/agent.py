"""A trained policy for `hpcrl.load`."""

from typing import Any

import gymnasium
import numpy as np

from hpcrl.envs import spaces
from hpcrl.envs.atari import OBSERVATION_SHAPE
from hpcrl.ncnes import episodes
from hpcrl.ncnes.atari_network import AtariNetwork
from hpcrl.ncnes.config import NcnesConfig
from hpcrl.ncnes.dense_network import DenseNetworks
from hpcrl.ncnes.model import unpack_model
from hpcrl.runtime.errors import UsageError
from hpcrl.runtime.runner.resolve import over_saved
from hpcrl.runtime.store.models import SavedModel


class NcnesAgent:
    def __init__(self, saved: SavedModel, config: NcnesConfig) -> None:
        self._settings = config.env
        architecture, policy = unpack_model(saved.model)
        self._inputs = architecture.inputs
        self._encode = spaces.encoder(spaces.rebuild(architecture.observations))
        self._decode = spaces.decoder(spaces.rebuild(architecture.actions))
        self._network = (
            AtariNetwork(architecture, policy)
            if architecture.atari
            else DenseNetworks(architecture, [policy])
        )

    def make_env(self, **options: Any) -> gymnasium.Env[Any, Any]:
        return episodes.make_env(self._settings, **options)

    def reset(self) -> None:
        if isinstance(self._network, AtariNetwork):
            self._network.reset()

    def act(self, observation: Any) -> Any:
        inputs = self._encode(observation)
        if len(inputs) != self._inputs:
            raise UsageError(
                f"the observation has {len(inputs):,} numbers, and the policy takes {self._inputs:,}. "
                "Give it one observation from agent.make_env()."
            )
        if isinstance(self._network, AtariNetwork):
            return int(self._network(inputs.reshape(OBSERVATION_SHAPE)).argmax())
        return self._decode(self._network(inputs.astype(np.float32)[None]))[0]


def load(saved: SavedModel, task: str | None) -> NcnesAgent:
    saved.require_task(task)
    return NcnesAgent(saved, over_saved(NcnesConfig, saved.settings, {}))
