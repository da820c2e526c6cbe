"""Atari games on ale-py's vector environment."""

import functools
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import VectorEnv
from numpy.typing import NDArray

from hpcrl.envs.atari import FRAMES_PER_STEP, MAX_FRAMES, SEED_LIMIT, find_rom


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
    option is left to those who train: see `lives`.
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


def _info(infos: dict[str, Any]) -> dict[str, Any]:
    return {name: int(infos[name][0]) for name in ("lives", "episode_frame_number")}
