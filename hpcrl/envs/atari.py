"""Atari games on ale-py's vector environment, with true rewards.

The observation is the last four images [4, 84, 84] in uint8, oldest first (Mnih et al. 2015). An image is
the maximum of two consecutive frames, in grey. The images from before an episode began are black.
"""

import functools
import re
from pathlib import Path
from types import ModuleType
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import VectorEnv
from numpy.typing import NDArray

from hpcrl.runtime.errors import UsageError, import_extra

FRAMES_PER_STEP = 4
MAX_FRAMES = 108_000  # Half an hour of play.
OBSERVATION_SHAPE = (4, 84, 84)
SEED_LIMIT = 2**31 - 2**16  # The emulator takes 32-bit seeds, and game k of a vector adds k.


def looks_like_atari(env_id: str) -> bool:
    """Tell by the name alone, which works without ale-py. `construction.is_atari` asks the registry."""
    return bool(re.search(r"(^|:)ALE/|NoFrameskip-v\d+$", env_id))


def find_rom(game: str) -> tuple[ModuleType, Path]:
    """Return ale-py and the file of a game that it can play. On any other, it would end the process."""
    ale = import_extra("ale_py", "atari")
    ale.ALEInterface.setLoggerMode(ale.LoggerMode.Error)  # Or every rank prints the emulator's banner.
    rom = ale.roms.get_rom_path(game)
    if not ale.ALEInterface.isSupportedROM(rom):
        raise UsageError(f"the emulator cannot play {game} with one player. Choose another env.id.")
    return ale, rom


def make_emulators(
    game: str,
    count: int,
    *,
    threads: int = 1,
    max_frames: int = MAX_FRAMES,
    noop_max: int = 30,
    sticky_actions: float = 0.0,
    frameskip: int = FRAMES_PER_STEP,
    fire_on_reset: bool = False,
    episodic_life: bool = False,
    all_actions: bool = False,
    colour_size: int | None = None,
    grey: bool = False,
) -> VectorEnv[Any, Any, Any]:
    """Return `count` emulators of a ROM such as 'pong'. Seeds must be Python ints below SEED_LIMIT.

    Rewards are never clipped. `info` has `lives` and `episode_frame_number`. `all_actions` gives every game
    the same 18. With a `colour_size`, an observation is the newest image alone, [1, size, size, 3], or
    if it is `grey` [1, size, size].

    Games are always whole. ale-py's own `episodic_life` would restart the game at each lost life, so that
    option is left to those who train: see `LostLives` and `EpisodicLife`.
    """
    find_rom(game)
    colour = {"img_height": colour_size, "img_width": colour_size, "grayscale": grey, "stack_num": 1}
    return _emulators_class()(
        game,
        count,
        num_threads=min(threads, count),
        max_num_frames_per_episode=max_frames,
        repeat_action_probability=sticky_actions,
        frameskip=frameskip,
        noop_max=noop_max,
        episodic_life=False,
        reward_clipping=False,
        use_fire_reset=fire_on_reset,
        full_action_space=all_actions,
        **(colour if colour_size else {}),
    )


@functools.cache
def _emulators_class() -> Any:
    from ale_py.vector_env import AtariVectorEnv

    class Emulators(AtariVectorEnv):
        def close_extras(self) -> None:
            """Let go of the emulators and their threads. ale-py reports any that are alive at exit."""
            del self.ale

    return Emulators


class AtariGame(gymnasium.Env[NDArray[np.uint8], int]):
    """One game of `make_emulators`, which takes the same options, as an ordinary environment."""

    def __init__(self, game: str, render_mode: str | None = None, **options: Any) -> None:
        fps = 60 / options.get("frameskip", FRAMES_PER_STEP)
        self.metadata = {"render_modes": ["rgb_array"], "render_fps": fps}
        self.render_mode = render_mode
        self._vector = make_emulators(game, 1, **options)
        self.observation_space = self._vector.single_observation_space
        self.action_space = self._vector.single_action_space
        self._observation = np.zeros(self.observation_space.shape or (), np.uint8)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[NDArray[np.uint8], dict[str, Any]]:
        super().reset(seed=seed)
        observations, infos = self._vector.reset(seed=None if seed is None else seed % SEED_LIMIT)
        self._observation = observations[0]
        return self._observation, _info(infos)

    def step(self, action: int) -> tuple[NDArray[np.uint8], float, bool, bool, dict[str, Any]]:
        observations, rewards, terminated, truncated, infos = self._vector.step(np.array([action], np.int64))
        self._observation = observations[0]
        return self._observation, float(rewards[0]), bool(terminated[0]), bool(truncated[0]), _info(infos)

    def render(self) -> Any:
        """Return the newest image as the agent sees it."""
        if not self.render_mode:
            return None
        image = self._observation[-1]
        return image.copy() if image.ndim == 3 else np.repeat(image[:, :, None], 3, axis=2)

    def close(self) -> None:
        self._vector.close()


class LostLives:
    """Tells which of a vector's games have just lost a life, for a learner to treat as terminal."""

    def __init__(self, info: dict[str, Any]) -> None:
        self._lives = np.array(info["lives"])

    def after_step(self, info: dict[str, Any]) -> NDArray[np.bool_]:
        before, self._lives = self._lives, np.array(info["lives"])
        return self._lives < before


class EpisodicLife(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Ends an episode at each lost life (Mnih et al. 2015). The next `reset` plays on in the same game."""

    def __init__(self, env: gymnasium.Env[Any, Any]) -> None:
        super().__init__(env)
        self._lives = 0
        self._paused: tuple[Any, dict[str, Any]] | None = None

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, Any]:
        paused, self._paused = self._paused, None
        observation, info = paused if paused and seed is None else self.env.reset(seed=seed, options=options)
        self._lives = info["lives"]
        return observation, info

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        lost_life, self._lives = info["lives"] < self._lives, info["lives"]
        if lost_life and not (terminated or truncated):
            self._paused = observation, info
        return observation, reward, terminated or lost_life, truncated, info


def _info(infos: dict[str, Any]) -> dict[str, Any]:
    return {name: int(infos[name][0]) for name in ("lives", "episode_frame_number")}
