"""One interface over PettingZoo's two: some agents move, any may be rewarded, and some may leave."""

import copy
import math
from collections.abc import Mapping, Sequence
from typing import Any

from gymnasium import spaces

from hpcrl.envs.adapter import has_fixed_size, with_true_bounds
from hpcrl.envs.closing import closing_on_error
from hpcrl.envs.masks import MASK_KEY
from hpcrl.envs.parts import Space
from hpcrl.runtime.errors import Fault, UsageError, say_once


class Game:
    """An episode of a PettingZoo environment. Agents are numbered as in its `possible_agents`.

    drop: parts of dictionary observations that nobody sees. None is those that have no fixed size.

    After a `reset` or a `step`:

    movers: each agent that acts next, with its observation and its mask or None. None are left at the end.
    rewards: the agents that have been rewarded since their last entry here, and by how much.
    leavers: each agent whose episode has ended, with its last observation if that was truncated, or None.
    """

    def __init__(self, env_id: str, env: Any, drop: Sequence[str] | None = ()) -> None:
        self.id, self.env = env_id, env
        self.names: list[Any] = list(getattr(env, "possible_agents", ()))
        if not self.names or len({str(name) for name in self.names}) < len(self.names):
            raise UsageError(f"{env_id} needs possible_agents: each agent that may ever take part, once.")
        self._numbers = {name: number for number, name in enumerate(self.names)}
        declared = [self._space("observation_space", name) for name in self.names]
        parts = {key for space in declared if isinstance(space, spaces.Dict) for key in space}
        for key in set(drop or ()) - parts:
            raise UsageError(f"env.drop names {key}, which is no part of an observation in {env_id}.")
        self.observation_spaces = [self._seen_space(space, drop) for space in declared]
        self.action_spaces = [with_true_bounds(self._space("action_space", name)) for name in self.names]
        self.movers: list[tuple[int, Any, Any]] = []
        self.rewards: list[tuple[int, float]] = []
        self.leavers: list[tuple[int, Any]] = []
        self.infos: Mapping[Any, Mapping[str, Any]] = {}

    @staticmethod
    def of(env_id: str, env: Any, drop: Sequence[str] | None = ()) -> "Game":
        with closing_on_error(env):
            return (TurnGame if hasattr(type(env), "agent_iter") else ParallelGame)(env_id, env, drop)

    def reset(self, seed: int) -> None:
        raise NotImplementedError

    def step(self, actions: Sequence[Any]) -> None:
        """Take an action for each of the `movers`."""
        raise NotImplementedError

    def close(self) -> None:
        self.env.close()

    def _add_mover(self, name: Any, observation: Any, info: Mapping[str, Any] | None) -> None:
        number = self._number(name)
        mask = mask_in(observation, info)
        self.movers.append((number, seen_part(observation, self.observation_spaces[number]), mask))

    def _add_reward(self, name: Any, reward: Any) -> None:
        try:
            reward = reward if type(reward) is float else float(getattr(reward, "item", lambda: reward)())
        except (TypeError, ValueError) as error:
            raise UsageError(
                f"{self.id} gave {name} the reward {reward!r}, which must be one number."
            ) from error
        if not math.isfinite(reward):
            raise Fault(
                f"{self.id} gave {name} a reward that is not finite ({reward}). Mend the environment."
            )
        if reward:
            self.rewards.append((self._number(name), reward))

    def _add_leaver(self, name: Any, observation: Any, *, is_terminated: bool) -> None:
        number = self._number(name)
        if is_terminated:
            self.leavers.append((number, None))
        elif observation is None:
            raise UsageError(f"{self.id} truncated {name}'s episode, and must give it a last observation.")
        else:  # A copy, since the environment may write the next agent's observation over it.
            self.leavers.append(
                (number, copy.deepcopy(seen_part(observation, self.observation_spaces[number])))
            )

    def _number(self, name: Any) -> int:
        if name not in self._numbers:
            raise UsageError(f"{self.id} has an agent {name!r} that is not in its possible_agents. Add it.")
        return self._numbers[name]

    def _space(self, kind: str, name: Any) -> Space:
        try:
            space = getattr(self.env, kind)(name)
        except (AttributeError, KeyError, TypeError, NotImplementedError) as error:
            raise UsageError(f"{self.id} needs a method {kind}(agent) that answers for {name!r}.") from error
        if not isinstance(space, spaces.Space):
            raise UsageError(f"{self.id}'s {kind}({name!r}) is {space!r}, and must be a gymnasium space.")
        return space

    def _seen_space(self, space: Space, drop: Sequence[str] | None) -> Space:
        """Return the space of what a network is given: an observation without its mask."""
        if isinstance(space, spaces.Dict):
            hidden = [key for key in space if not has_fixed_size(space[key])] if drop is None else drop
            kept = [(key, part) for key, part in space.items() if key != MASK_KEY and key not in hidden]
            if not kept:
                raise UsageError(f"nothing is left of {self.id}'s observation but its mask. Keep a part.")
            is_wrapped = [key for key, _ in kept] == ["observation"] and not isinstance(kept[0][1], Mapping)
            space = kept[0][1] if is_wrapped else spaces.Dict(kept)
        if not has_fixed_size(space):
            raise UsageError(
                f"{self.id} observes {space}, which has no fixed size. Wrap it so that it has, or name the "
                "parts to leave out in env.drop."
            )
        return space


class ParallelGame(Game):
    def reset(self, seed: int) -> None:
        answer = self.env.reset(seed=seed)
        if not (isinstance(answer, tuple | list) and len(answer) == 2 and isinstance(answer[0], Mapping)):
            raise UsageError(f"{self.id}'s reset must return two dictionaries: observations and infos.")
        self.rewards, self.leavers, self._gone = [], [], set[Any]()
        self._take_movers(answer[0], answer[1] or {}, list(self.env.agents))

    def step(self, actions: Sequence[Any]) -> None:
        answer = self.env.step(dict(zip(self._acting, actions, strict=True)))
        if len(answer) != 5 or not all(isinstance(part, Mapping) for part in answer):
            raise UsageError(
                f"{self.id}'s step must return five dictionaries by agent: observations, rewards, "
                "terminations, truncations and infos."
            )
        observations, rewards, terminations, truncations, infos = answer
        self.rewards, self.leavers = [], []
        listed = dict.fromkeys(self.env.agents)
        staying = [name for name in listed if not (terminations.get(name) or truncations.get(name))]
        self._gone.difference_update(staying)
        for name, reward in rewards.items():
            if name not in self._gone:
                self._add_reward(name, reward)
            elif reward:
                say_once(f"warning: {self.id} rewards agents that have left, and those rewards do not count.")
        for name in self._acting:
            if name not in rewards:
                raise UsageError(f"{self.id}'s step gave no reward for {name}, which acted. Give it 0.")
            if terminations.get(name) or truncations.get(name):
                self._add_leaver(name, observations.get(name), is_terminated=terminations.get(name, False))
                self._gone.add(name)
            elif name not in listed:
                raise UsageError(
                    f"{self.id} took {name} out of its agents, and must terminate or truncate it."
                )
        self._take_movers(observations, infos, staying)

    def _take_movers(
        self, observations: Mapping[Any, Any], infos: Mapping[Any, Any], names: list[Any]
    ) -> None:
        self.movers, self._acting, self.infos = [], names, infos
        for name in names:
            if name not in observations:
                raise UsageError(f"{self.id} gave no observation for {name}, which is among its agents.")
            self._add_mover(name, observations[name], infos.get(name))


class TurnGame(Game):
    """An agent is paid as its turn comes, with all that it has earned since its last."""

    def reset(self, seed: int) -> None:
        self.env.reset(seed=seed)
        self._next_turn()

    def step(self, actions: Sequence[Any]) -> None:
        self.env.step(actions[0])
        self._next_turn()

    def _next_turn(self) -> None:
        env, infos = self.env, {}
        self.movers, self.rewards, self.leavers = [], [], []
        while env.agents and not self.movers:
            name = env.agent_selection
            if name in infos:
                raise UsageError(
                    f"{self.id} keeps selecting {name} after its end. Its step must then call "
                    "self._was_dead_step(action)."
                )
            observation, reward, terminated, truncated, infos[name] = env.last()
            self._add_reward(name, reward)
            if terminated or truncated:
                self._add_leaver(name, observation, is_terminated=terminated)
                env.step(None)
            else:
                self._add_mover(name, observation, infos[name])
        self.infos = infos


def seen_part(observation: Any, space: Space) -> Any:
    """Return an observation as one of a game's `observation_spaces` describes it. Further keys may stay."""
    is_wrapped = isinstance(observation, dict) and not isinstance(space, spaces.Dict)
    return observation["observation"] if is_wrapped else observation


def mask_in(observation: Any, info: Mapping[str, Any] | None = None) -> Any:
    """Return the action mask, from either place where PettingZoo has one, or None."""
    if isinstance(observation, dict) and MASK_KEY in observation:
        return observation[MASK_KEY]
    return info.get(MASK_KEY) if info else None
