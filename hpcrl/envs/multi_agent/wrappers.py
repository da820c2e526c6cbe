"""Letting a trained agent follow a PettingZoo environment: the masks in its infos, and who has left."""

from collections.abc import Callable
from typing import Any

from pettingzoo import ParallelEnv
from pettingzoo.utils import BaseParallelWrapper, BaseWrapper

from hpcrl.envs.masks import LatestMasks
from hpcrl.envs.multi_agent.game import mask_in


def followed(env: Any, masks: LatestMasks, on_leaving: Callable[[Any], None]) -> Any:
    return (_Parallel if isinstance(env, ParallelEnv) else _InTurns)(env, masks, on_leaving)


class _InTurns(BaseWrapper[Any, Any, Any]):
    def __init__(self, env: Any, masks: LatestMasks, on_leaving: Callable[[Any], None]) -> None:
        super().__init__(env)
        self._masks, self._on_leaving, self._key = masks, on_leaving, object()

    def observe(self, agent: Any) -> Any:
        observation = self.env.observe(agent)
        self._masks.note(self._key, str(agent), observation, mask_in(observation, self.env.infos.get(agent)))
        return observation

    def step(self, action: Any) -> None:
        if action is None:
            self._on_leaving(self.env.agent_selection)
        self.env.step(action)


class _Parallel(BaseParallelWrapper[Any, Any, Any]):
    def __init__(self, env: Any, masks: LatestMasks, on_leaving: Callable[[Any], None]) -> None:
        super().__init__(env)
        self._masks, self._on_leaving, self._key = masks, on_leaving, object()

    def reset(self, seed: int | None = None, options: Any = None) -> Any:
        return self._noted(self.env.reset(seed=seed) if options is None else self.env.reset(seed, options))

    def step(self, actions: Any) -> Any:
        answer = _, _, terminations, truncations, _ = self.env.step(actions)
        for agent in actions:
            if terminations.get(agent) or truncations.get(agent):
                self._on_leaving(agent)
        return self._noted(answer)

    def _noted(self, answer: Any) -> Any:
        observations, *_, infos = answer
        for agent, observation in observations.items():
            self._masks.note(
                self._key, str(agent), observation, mask_in(observation, (infos or {}).get(agent))
            )
        return answer
