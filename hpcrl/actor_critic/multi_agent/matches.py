"""Whole episodes of several agents. Where they compete, one team at a time meets a fixed opponent."""

import statistics
import zlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from hpcrl.actor_critic.multi_agent.agent import MultiAgent
from hpcrl.actor_critic.multi_agent.collector import Infos
from hpcrl.envs.multi_agent.game import Game
from hpcrl.envs.multi_agent.joint import mean_info
from hpcrl.envs.multi_agent.survey import random_action
from hpcrl.envs.spaces import Spaces
from hpcrl.rl.episodes import Episode
from hpcrl.rl.info import InfoLog
from hpcrl.runtime.world import Steps

RANDOM = "random"


def named_opponents(game: Game) -> list[str]:
    """Return the opponents that need no model. The first is the usual one."""
    return [*getattr(game.env, "metadata", {}).get("opponents", ()), RANDOM]


class Match:
    """opponent: plays the other teams. It is a model's agent, or one of the `named_opponents`."""

    def __init__(
        self,
        game: Game,
        player: MultiAgent,
        teams: Sequence[Sequence[int]],
        opponent: MultiAgent | str,
        *,
        masked: bool,
    ) -> None:
        self._game, self._player, self._opponent, self._masked = game, player, opponent, masked
        self._teams = teams or [range(len(game.names))]
        pairs = zip(game.observation_spaces, game.action_spaces, strict=True)
        self._spaces = [Spaces(*pair) for pair in pairs]

    def play(
        self,
        seed: int,
        max_steps: int,
        log: InfoLog | None = None,
        count_steps: Callable[[int], None] | None = None,
    ) -> Steps[Episode]:
        """Play an episode, and yield before each step. The seed decides the player's team and all draws.

        Its return is the mean of that team's agents. They win if it is above the mean of the others.
        """
        game, team = self._game, self._teams[seed % len(self._teams)]
        models = [one for one in (self._player, self._opponent) if isinstance(one, MultiAgent)]
        for place, model in enumerate(models):
            model.reset(2 * seed + place)
        rng, returns, steps, checksum = np.random.default_rng([seed, 2]), dict[int, float](), 0, 0
        if log:
            log.begin(1)
        game.reset(seed)
        while True:
            for agent, *_ in game.movers:
                returns.setdefault(agent, 0.0)
            for agent, reward in game.rewards:
                returns[agent] = returns.get(agent, 0.0) + reward
            for model in models:
                for agent, _ in game.leavers:
                    model.forget(agent)
            yield None
            if not game.movers or steps == max_steps:
                break
            if len(self._teams) == 1:
                checksum = _with_movers(checksum, game, self._spaces)
            game.step([self._action(*mover, is_own=mover[0] in team, rng=rng) for mover in game.movers])
            steps += 1
            if log:
                log.add(Infos([game]), np.zeros(1, np.int64))
        if count_steps:
            count_steps(steps)
        own = statistics.fmean([total for agent, total in returns.items() if agent in team] or [0.0])
        others = statistics.fmean([total for agent, total in returns.items() if agent not in team] or [0.0])
        return Episode(
            own,
            steps,
            cut_short=bool(game.movers),
            outcome=int(np.sign(own - others)) if len(self._teams) > 1 else None,
            checksum=checksum if len(self._teams) == 1 else None,
            info=log.end(0, mean_info(game.infos)) if log and log.keys else None,
        )

    def _action(
        self, agent: int, observation: Any, mask: Any, *, is_own: bool, rng: np.random.Generator
    ) -> Any:
        chooser = self._player if is_own else self._opponent
        if isinstance(chooser, MultiAgent):
            return chooser.choose(agent, observation, mask if self._masked else None)
        if chooser == RANDOM:
            return random_action(self._spaces[agent], mask, rng, self._game.id)
        return self._game.env.unwrapped.opponent_action(chooser, self._game.names[agent])


def _with_movers(checksum: int, game: Game, spaces: Sequence[Spaces]) -> int:
    """Add the observations to a checksum, by which a repeated episode is told."""
    for agent, observation, _ in game.movers:
        checksum = zlib.crc32(spaces[agent].encode([observation]).tobytes(), checksum)
    return checksum
