"""Random play in a game, which checks it, and shows who competes with whom."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from gymnasium.spaces import Box
from numpy.typing import NDArray

from hpcrl.envs.checks import require_finite
from hpcrl.envs.masks import as_masks
from hpcrl.envs.multi_agent.game import Game, TurnGame
from hpcrl.envs.spaces import Spaces
from hpcrl.runtime import clock
from hpcrl.runtime.errors import UsageError

CHECKED_STEPS, CHECKED_EPISODES, CHECK_SECONDS = 300, 3, 2.0
MOST_STEPS, MOST_EPISODES, MOST_SECONDS = 20_000, 200, 10.0  # To find the teams.
FEWEST_EPISODES = 5  # In fewer, the returns may have the same sum by chance.
OPPOSED_COSINE, OPPOSED_ERRORS = -0.3, -3.0
STEADY_SUM = 0.2  # Its deviation, as a share of one agent's.


@dataclass(frozen=True)
class Agents:
    """What a model must know of a game's agents.

    state_size: the numbers in the environment's `state()`, or 0 if it has none.
    """

    names: Sequence[str]
    spaces: Sequence[Spaces]
    state_size: int = 0


def check(game: Game) -> Agents:
    """Play a little, and return the agents, or name what is wrong with the environment."""
    spaces = _spaces(game)
    for one in spaces:
        one.tree()  # It refuses what a network cannot take.
    masked, size, deadline = set(), None, clock.now() + CHECK_SECONDS
    ledger = _Ledger(game) if isinstance(game, TurnGame) else None
    episodes = 0
    for steps, _ in enumerate(_random_steps(game, spaces)):
        for agent, observation, mask in game.movers:
            encoded(game, spaces[agent], [observation], [agent])
            if mask is not None:
                masked.add(agent)
        size = _state_size(game) if size is None else size
        episodes += not game.movers
        if ledger:
            ledger.follow()
        if episodes == CHECKED_EPISODES or steps == CHECKED_STEPS or clock.now() > deadline:
            break
    spaces = [replace(one, masked=agent in masked) for agent, one in enumerate(spaces)]
    return Agents([str(name) for name in game.names], spaces, size or 0)


def find_teams(game: Game) -> list[list[str]]:
    """Return the teams, whose members have the same returns, if any agents compete, and otherwise none.

    They compete if all returns have a nearly constant sum, if two agents' rewards mostly have opposite signs,
    or if one's good episodes are mostly another's bad ones.
    """
    count, deadline = len(game.names), clock.now() + MOST_SECONDS
    rewards, returns, totals = [], [], np.zeros(count)
    for steps, _ in enumerate(_random_steps(game, _spaces(game))):
        rewards.append(np.zeros(count))
        for agent, reward in game.rewards:
            rewards[-1][agent] += reward
        totals += rewards[-1]
        if not game.movers:
            returns.append(totals)
            totals = np.zeros(count)
        if len(returns) == MOST_EPISODES or steps == MOST_STEPS or clock.now() > deadline:
            break
    by_agent = np.array(returns or [totals]).T
    is_declared = getattr(game.env, "metadata", {}).get("zero_sum", False)
    spreads = by_agent - np.median(by_agent, axis=1, keepdims=True)
    are_opposed = _are_opposed(np.array(rewards)) or _are_opposed(spreads.T)
    if not (is_declared or has_constant_sum(by_agent) or are_opposed):
        return []
    teams: dict[Any, list[str]] = {}
    for name, own in zip(game.names, by_agent, strict=True):
        teams.setdefault(own.tobytes() if own.any() else name, []).append(str(name))
    return list(teams.values()) if len(teams) > 1 else []


def encoded(game: Game, spaces: Spaces, observations: Sequence[Any], agents: Sequence[int]) -> NDArray[Any]:
    """Return some agents' observations as a batch, or blame the environment."""
    try:
        batch = spaces.encode(observations)
    except (ValueError, KeyError, IndexError, TypeError) as error:
        if len(observations) > 1:
            for observation, agent in zip(observations, agents, strict=True):
                encoded(game, spaces, [observation], [agent])
        raise UsageError(
            f"{game.id} gave {game.names[agents[0]]} an observation that does not fit its observation_space: "
            f"{error}. Mend the environment."
        ) from error
    for part in spaces.split(batch):
        require_finite(game.id, observations=part)
    return batch


def random_action(spaces: Spaces, mask: Any, rng: np.random.Generator, source: str) -> Any:
    """Draw uniformly among the allowed choices, and within a Box's bounds."""
    outputs = rng.uniform(-1, 1, (1, spaces.outputs)).astype(np.float32)
    if mask is not None:
        outputs = spaces.layout.masked(outputs, as_masks([mask], spaces.layout, source))
    return spaces.decode(outputs)[0]


def _spaces(game: Game) -> list[Spaces]:
    return [
        Spaces(*pair, flatten=False) for pair in zip(game.observation_spaces, game.action_spaces, strict=True)
    ]


def _random_steps(game: Game, spaces: Sequence[Spaces]) -> Iterator[None]:
    """Play one episode after another, and yield after each reset and each step."""
    rng = np.random.default_rng(0)
    while True:
        game.reset(int(rng.integers(2**30)))
        if not game.movers:
            raise UsageError(f"{game.id} has no agents after its reset. Set self.agents there.")
        yield None
        while game.movers:
            game.step([random_action(spaces[agent], mask, rng, game.id) for agent, _, mask in game.movers])
            yield None


def _state_size(game: Game) -> int:
    if not isinstance(getattr(game.env, "state_space", None), Box):
        return 0
    try:
        size = np.size(game.env.state())
    except NotImplementedError:
        return 0
    if size != math.prod(game.env.state_space.shape):
        raise UsageError(f"{game.id}'s state() has {size} numbers, and does not fit its state_space.")
    return size


def has_constant_sum(returns: NDArray[np.float64]) -> bool:
    """Tell whether some agents' returns [agents, episodes] vary, and their sum hardly does."""
    if returns.shape[1] < FEWEST_EPISODES:
        return bool(returns.any() and np.allclose(returns.sum(0), 0))
    return bool(returns.sum(0).std() + 1e-9 * np.abs(returns).max() < STEADY_SUM * returns.std(1).max())


def _are_opposed(rewards: NDArray[np.float64]) -> bool:
    """Tell whether two columns of rewards [steps, agents] are opposed, by more than chance explains."""
    products, sizes = rewards.T @ rewards, np.linalg.norm(rewards, axis=0)
    signs = np.sign(rewards)
    votes, counts = signs.T @ signs, np.abs(signs).T @ np.abs(signs)
    is_strong = products < OPPOSED_COSINE * np.outer(sizes, sizes)
    return bool((is_strong & (votes < OPPOSED_ERRORS * np.sqrt(counts))).any())


class _Ledger:
    """Checks that `last()` pays each agent what the steps' `rewards` gave it since its turn before."""

    def __init__(self, game: Game) -> None:
        self._game, self._step = game, game.env.step
        self._owed: dict[Any, float] = {}
        self._have_moved: set[Any] = set()  # A first turn may also bring a reward from the reset.
        game.env.step = self._step_and_count

    def _step_and_count(self, action: Any) -> None:
        self._step(action)
        for name, reward in self._game.env.rewards.items() if action is not None else ():
            self._owed[name] = self._owed.get(name, 0.0) + float(np.sum(reward))

    def follow(self) -> None:
        game, paid = self._game, dict(self._game.rewards)
        for agent, *_ in [*game.leavers, *game.movers]:
            name = game.names[agent]
            owed = self._owed.pop(name, 0.0)
            if name in self._have_moved and not math.isclose(
                owed, paid.get(agent, 0.0), rel_tol=1e-4, abs_tol=1e-6
            ):
                raise UsageError(
                    f"in {game.id}, {name} has had rewards of {owed:g} since its turn, and last() gives it "
                    f"{paid.get(agent, 0.0):g}. Each step must set the mover's _cumulative_rewards to 0, "
                    "set every agent's rewards, and call _accumulate_rewards()."
                )
        self._have_moved.update(game.names[agent] for agent, *_ in game.movers)
        if not game.movers:
            self._owed.clear()
            self._have_moved.clear()
