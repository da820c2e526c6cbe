"""Noting the masks that a PettingZoo environment gives in its infos, so that an agent finds them."""

from typing import Any

from pettingzoo import ParallelEnv
from pettingzoo.utils import BaseParallelWrapper, BaseWrapper

from hpcrl.envs.masks import MASK_KEY, LatestMasks


def with_masks_noted(env: Any, latest: LatestMasks) -> Any:
    return (_Parallel if isinstance(env, ParallelEnv) else _InTurns)(env, latest)


class _InTurns(BaseWrapper[Any, Any, Any]):
    def __init__(self, env: Any, latest: LatestMasks) -> None:
        super().__init__(env)
        self._latest, self._key = latest, object()

    def observe(self, agent: Any) -> Any:
        observation = self.env.observe(agent)
        self._latest.note(self._key, str(agent), observation, self.env.infos.get(agent, {}).get(MASK_KEY))
        return observation


class _Parallel(BaseParallelWrapper[Any, Any, Any]):
    def __init__(self, env: Any, latest: LatestMasks) -> None:
        super().__init__(env)
        self._latest, self._key = latest, object()

    def reset(self, seed: int | None = None, options: Any = None) -> Any:
        return self._noted(self.env.reset(seed=seed, options=options))

    def step(self, actions: Any) -> Any:
        return self._noted(self.env.step(actions))

    def _noted(self, answer: Any) -> Any:
        observations, *_, infos = answer
        for agent, observation in observations.items():
            self._latest.note(self._key, str(agent), observation, infos.get(agent, {}).get(MASK_KEY))
        return answer
