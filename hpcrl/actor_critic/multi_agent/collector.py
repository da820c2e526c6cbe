"""Playing many games of several agents, with one network call for each policy and step."""

import statistics
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hpcrl.actor_critic.multi_agent.policies import Assignment, Policies
from hpcrl.actor_critic.multi_agent.trajectories import AgentRollouts, Trajectories
from hpcrl.envs.checks import require_finite
from hpcrl.envs.masks import as_masks
from hpcrl.envs.multi_agent.game import Game
from hpcrl.envs.multi_agent.joint import mean_info
from hpcrl.envs.multi_agent.survey import encoded
from hpcrl.rl.episodes import Episode
from hpcrl.rl.info import InfoLog
from hpcrl.rl.on_policy.policy import memory_width
from hpcrl.runtime import clock
from hpcrl.runtime.errors import UsageError
from hpcrl.runtime.world import Steps

SEED_LIMIT = 2**30
TURN_SECONDS = 0.01  # After which the rank's other roles may work.


class Rivals(NamedTuple):
    """In the first so many `games`, one of the `teams` learns, and the others play by these policies."""

    games: int
    teams: Sequence[Sequence[int]]
    policies: Policies


class Ended(NamedTuple):
    episode: Episode  # Its return is the mean over the agents that learnt in it.
    has_rivals: bool


class Infos:
    """Gives an `InfoLog` what it reads of some games."""

    def __init__(self, games: Sequence[Game]) -> None:
        self._games = games

    def info_values(self, key: str, rows: NDArray[np.int64]) -> tuple[NDArray[np.int64], Any]:
        infos = {row: mean_info(self._games[row].infos) for row in rows.tolist()}
        givers = [row for row, info in infos.items() if key in info]
        return np.array(givers, np.int64), [infos[row][key] for row in givers]


class Collector:
    def __init__(
        self,
        games: Sequence[Game],
        assignment: Assignment,
        policies: Policies,
        rng: np.random.Generator,
        *,
        discount: float | None = None,
        clip_rewards: bool = False,
        masked: bool = True,
        rivals: Rivals | None = None,
        log: InfoLog | None = None,
    ) -> None:
        self._games, self._assignment, self._policies, self._rng = games, assignment, policies, rng
        self._masked, self._rivals, self._log = masked, rivals, log if log and log.keys else None
        self._agents, seats = len(assignment.names), len(games) * len(assignment.names)
        models = assignment.models()
        self._trajectories = [
            Trajectories(model.spaces, memory_width(model), discount, clip_rewards=clip_rewards)
            for model in models
        ]
        self._memories = [policy.blank_memory(seats) for policy in policies.each]
        self._state_size = max(inputs.state_size for inputs in assignment.inputs)
        self._is_rival = [False] * seats
        self._returns: list[dict[int, float]] = [{} for _ in games]  # Of the agents that have taken part.
        self._lengths = [0] * len(games)
        self._ended: list[Ended] = []
        if self._log:
            self._log.begin(len(games))
        for number in range(len(games)):
            self._reset(number)

    def collect(self, number: int, version: int, steps: int) -> Steps[tuple[AgentRollouts, list[Ended]]]:
        """Take so many steps in each game, and return them with the episodes that ended."""
        due = clock.now() + TURN_SECONDS
        for _ in range(steps):
            for place, actions in enumerate(self._choose()):
                self._step(place, actions)
                if clock.now() > due:
                    yield None
                    due = clock.now() + TURN_SECONDS
        rollouts = {
            str(policy): vars(one.take(number, version)) for policy, one in enumerate(self._trajectories)
        }
        ended, self._ended = self._ended, []
        return AgentRollouts(number, version, steps * len(self._games), rollouts), ended

    def _choose(self) -> list[list[Any]]:
        """Return each game's actions, in the order of its movers."""
        policy_of, groups = self._assignment.policy_of, dict[tuple[int, bool], list[Any]]()
        actions: list[list[Any]] = [[None] * len(game.movers) for game in self._games]
        for number, game in enumerate(self._games):
            for place, (agent, observation, mask) in enumerate(game.movers):
                seat = number * self._agents + agent
                key = policy_of[agent], self._is_rival[seat]
                groups.setdefault(key, []).append((number, place, seat, agent, observation, mask))
        states = self._states(self._games) if self._state_size else None
        for (policy, is_rival), movers in groups.items():
            numbers, places, seats, agents, observations, masks = map(list, zip(*movers, strict=True))
            inputs = self._inputs(policy, observations, agents, None if states is None else states[numbers])
            chosen = self._sample(policy, is_rival, seats, inputs, masks)
            for number, place, action in zip(numbers, places, chosen, strict=True):
                actions[number][place] = action
        return actions

    def _sample(
        self, policy: int, is_rival: bool, seats: list[int], inputs: Any, given: list[Any]
    ) -> list[Any]:
        spaces, memories = self._assignment.inputs[policy].spaces, self._memories[policy]
        has_masks = self._masked and any(mask is not None for mask in given)
        masks = as_masks(given, spaces.layout, self._games[0].id) if has_masks else None
        memory = None if memories is None else memories[seats]
        policies = self._rivals.policies if self._rivals and is_rival else self._policies
        drawn = policies.each[policy].sample(inputs, memory, self._rng, masks)
        if memories is not None:
            memories[seats] = drawn.memory
        if not is_rival:
            self._trajectories[policy].add(seats, inputs, drawn, masks, memory)
        return spaces.decode(drawn.for_envs)

    def _inputs(self, policy: int, observations: list[Any], agents: list[int], states: Any) -> NDArray[Any]:
        inputs = self._assignment.inputs[policy]
        batch = encoded(self._games[0], inputs.spaces, observations, agents)
        return inputs.of(batch, agents, states if inputs.state_size else None)

    def _states(self, games: Sequence[Game]) -> NDArray[np.float32]:
        states = [np.ravel(game.env.state()) for game in games]
        if any(len(state) != self._state_size for state in states):
            raise UsageError(
                f"{games[0].id}'s state() does not always fit its state_space. Mend it, or start a run with "
                "model.critic_state=false."
            )
        batch = np.array(states, np.float32)
        require_finite(f"{games[0].id}'s state()", observations=batch)
        return batch

    def _step(self, number: int, actions: list[Any]) -> None:
        game = self._games[number]
        game.step(actions)
        self._lengths[number] += 1
        self._settle(number)
        if self._log:
            self._log.add(Infos(self._games), np.array([number]))
        if not game.movers:
            self._end_episode(number)
            self._reset(number)

    def _settle(self, number: int) -> None:
        """Pay a game's rewards, and end the trajectories of the agents that have left."""
        game, returns, first = self._games[number], self._returns[number], number * self._agents
        policy_of = self._assignment.policy_of
        for agent, reward in game.rewards:
            returns[agent] = returns.get(agent, 0.0) + reward
            self._trajectories[policy_of[agent]].reward(first + agent, reward)
        for agent, observation in game.leavers:
            returns.setdefault(agent, 0.0)
            policy, seat = policy_of[agent], first + agent
            trajectories, memories = self._trajectories[policy], self._memories[policy]
            if memories is not None:
                memories[seat] = 0
            if not trajectories.is_open(seat):
                continue
            if observation is None:
                trajectories.terminate(seat)
            else:
                state = self._states([game]) if self._state_size else None
                trajectories.truncate(seat, self._inputs(policy, [observation], [agent], state))

    def _end_episode(self, number: int) -> None:
        game, first = self._games[number], number * self._agents
        for seat in range(first, first + self._agents):
            if self._trajectories[self._assignment.policy_of[seat - first]].is_open(seat):
                name = game.names[seat - first]
                raise UsageError(f"{game.id} ended an episode, and neither terminated nor truncated {name}.")
        own = [total for agent, total in self._returns[number].items() if not self._is_rival[first + agent]]
        episode = Episode(statistics.fmean(own or [0.0]), self._lengths[number])
        if self._log:
            episode = episode._replace(info=self._log.end(number, mean_info(game.infos)))
        self._ended.append(Ended(episode, bool(self._rivals and number < self._rivals.games)))

    def _reset(self, number: int) -> None:
        game, first = self._games[number], number * self._agents
        if self._rivals and number < self._rivals.games:
            learners = self._rivals.teams[int(self._rng.integers(len(self._rivals.teams)))]
            self._is_rival[first : first + self._agents] = [
                agent not in learners for agent in range(self._agents)
            ]
        self._returns[number], self._lengths[number] = {}, 0
        game.reset(int(self._rng.integers(SEED_LIMIT)))
        if not game.movers:
            raise UsageError(f"{game.id} has no agents after its reset. Set self.agents there.")
        self._settle(number)


def team_numbers(teams: Sequence[Sequence[str]], names: Sequence[str]) -> list[list[int]]:
    """Return `selfplay.teams` by the agents' numbers, or refuse it."""
    numbers: Mapping[str, int] = {name: number for number, name in enumerate(names)}
    if teams and sorted(name for team in teams for name in team) != sorted(names):
        raise UsageError(f"selfplay.teams must name each of these agents once: {', '.join(names)}.")
    return [[numbers[name] for name in team] for team in teams]
