"""The strategy game as gymnasium environments: a native vector one, and a single game."""

from collections.abc import Sequence
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space
from numpy.typing import NDArray

from hpcrl.envs.strategy import batch, observation, picture, rules
from hpcrl.envs.strategy.scripts import SCRIPTS, Script
from hpcrl.runtime.errors import UsageError

Array = NDArray[Any]


class StrategyVectorEnv(VectorEnv[Array, Array, Array]):
    """Where a game ends, `info["outcome"]` is 1, 0 or -1. Its next step only starts a new one."""

    metadata = {  # noqa: RUF012
        "render_modes": ["rgb_array"],
        "render_fps": 4,
        "autoreset_mode": AutoresetMode.NEXT_STEP,
    }

    def __init__(
        self,
        num_envs: int = 1,
        *,
        opponent: str = "simple",
        hit_and_run_share: float = 0.0,
        frame_skip: int = 50,
        opponent_frame_skip: int = 50,
        curriculum: float = 0.0,
        render_mode: str | None = None,
    ) -> None:
        if opponent not in SCRIPTS:
            raise UsageError(f"the opponent must be one of {', '.join(SCRIPTS)}, not {opponent!r}.")
        _require_within("hit_and_run_share", hit_and_run_share, int | float, 0, 1)
        _require_within("frame_skip", frame_skip, int, 1, rules.TICK_LIMIT)
        _require_within("opponent_frame_skip", opponent_frame_skip, int, 1, rules.TICK_LIMIT)
        _require_within("curriculum", curriculum, int | float, 0, rules.TICK_LIMIT)
        if render_mode not in (None, "rgb_array"):
            raise UsageError(f"render_mode must be rgb_array or None, not {render_mode!r}.")
        self.num_envs, self.render_mode = num_envs, render_mode
        self.single_observation_space = spaces.Box(0, 255, observation.SHAPE, np.uint8)
        self.single_action_space = spaces.Discrete(rules.COMMANDS)
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)
        script = batch.OPPONENTS.index(SCRIPTS[opponent])
        self._match = batch.Match(script, float(hit_and_run_share), frame_skip, opponent_frame_skip)
        self.games = np.zeros(num_envs, rules.GAME)
        self.games["curriculum"] = curriculum
        self._seed([None] * num_envs)

    def reset(
        self, *, seed: int | Sequence[int] | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Array, dict[str, Any]]:
        """Take a seed for each game, or one number, from which they count up."""
        if seed is not None:
            self._seed(range(seed, seed + self.num_envs) if isinstance(seed, int | np.integer) else seed)
        planes = np.zeros((self.num_envs, *observation.SHAPE), np.uint8)
        batch.reset_games(self.games, self._match, planes)
        return planes, {}

    def step(self, actions: Array) -> tuple[Array, Array, Array, Array, dict[str, Any]]:
        commands, count = np.ascontiguousarray(actions, np.int64), self.num_envs
        if commands.shape != (count,) or commands.min() < 0 or commands.max() >= rules.COMMANDS:
            raise UsageError(f"each of the {count} games needs one command from 0 to {rules.COMMANDS - 1}.")
        planes = np.zeros((count, *observation.SHAPE), np.uint8)
        outcomes, ended = np.empty(count, np.int64), np.empty(count, np.bool_)
        batch.step_games(self.games, self._match, commands, planes, outcomes, ended)
        info = {"outcome": outcomes, "_outcome": ended.copy()}
        return planes, outcomes.astype(np.float64), ended, np.zeros(count, np.bool_), info

    def render(self) -> Any:
        return tuple(map(picture.draw, self.games)) if self.render_mode else None

    def scripted_commands(self, script: Script) -> Array:
        """Return what a script would do in the learner's place."""
        return batch.scripted_commands(self.games, script)

    def save_games(self) -> dict[str, Array]:
        return {name: self.games[name].copy() for name in rules.GAME.names or ()}

    def restore_games(self, saved: dict[str, Array]) -> None:
        """Load saved games, which are repeated or dropped if their number differs."""
        for name, values in saved.items():
            self.games[name] = np.resize(values, self.games[name].shape)

    def _seed(self, seeds: Sequence[int | None]) -> None:
        self.games["random"] = [np.random.SeedSequence(s).generate_state(1, np.uint64)[0] for s in seeds]


class StrategyEnv(gymnasium.Env[Array, int]):
    """One game. It takes the options of StrategyVectorEnv."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 4}  # noqa: RUF012

    def __init__(self, render_mode: str | None = None, **options: Any) -> None:
        self._batch = StrategyVectorEnv(1, render_mode=render_mode, **options)
        self.render_mode = render_mode
        self.observation_space = self._batch.single_observation_space
        self.action_space = self._batch.single_action_space

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Array, dict[str, Any]]:
        super().reset(seed=seed)
        return self._batch.reset(seed=seed)[0][0], {}

    def step(self, action: int) -> tuple[Array, float, bool, bool, dict[str, Any]]:
        planes, rewards, ended, _, info = self._batch.step(np.array([action]))
        result = {"outcome": int(info["outcome"][0])} if ended[0] else {}
        return planes[0], float(rewards[0]), bool(ended[0]), False, result

    def render(self) -> Any:
        return self._batch.render()[0] if self.render_mode else None


def _require_within(name: str, value: Any, kind: Any, low: int, high: int) -> None:
    if not isinstance(value, kind) or not low <= value <= high:
        number = "a whole number" if kind is int else "a number"
        raise UsageError(f"{name} must be {number} from {low} to {high}, not {value!r}.")
