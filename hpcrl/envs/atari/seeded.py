"""One Atari game, for play in which every episode has a seed of its own.

ale-py's vector environment loads the ROM again for each seed, which takes as long as 1,500 frames of Pong,
and passes every step to another thread. This one restores a snapshot, and stays in the caller's thread.
"""

from typing import Any

import gymnasium
import numpy as np
from numpy.typing import NDArray

from hpcrl.envs import atari

MAX_NOOPS = 30
SIDE = atari.OBSERVATION_SHAPE[1]

Pixels = NDArray[np.uint8]


class SeededAtari(gymnasium.Env[Pixels, Any]):
    """One emulator, with the options of `vector.make_emulators` that an id can set.

    The seed fixes how many frames, from 1 to 30, pass without an action at the start, and which frames stick.
    """

    def __init__(
        self,
        game: str,
        max_steps: int,
        render_mode: str | None = None,
        *,
        sticky_actions: float = 0.0,
        frameskip: int = atari.FRAMES_PER_STEP,
        all_actions: bool = False,
    ) -> None:
        self._sticky_actions, self._frameskip = sticky_actions, frameskip
        self.metadata = {"render_modes": ["rgb_array"], "render_fps": 60 / frameskip}
        self.render_mode = render_mode
        ale, rom = atari.find_rom(game)
        self._emulator = ale.ALEInterface()
        self._emulator.setInt("random_seed", 0)
        # The emulator's own sticky actions would draw the same numbers after every snapshot.
        self._emulator.setFloat("repeat_action_probability", 0.0)
        self._emulator.loadROM(rom)
        self._snapshot = self._emulator.cloneState(include_rng=True)
        self._actions = (
            self._emulator.getLegalActionSet() if all_actions else self._emulator.getMinimalActionSet()
        )
        self._noop = self._held = ale.Action.NOOP
        self._screens = np.zeros((2, *self._emulator.getScreenDims()), np.uint8)
        self._shrink = AreaResize(*self._screens.shape[1:])
        self._max_steps, self._steps = max_steps, 0
        self._observation = np.zeros(atari.OBSERVATION_SHAPE, np.uint8)
        self.observation_space = gymnasium.spaces.Box(0, 255, atari.OBSERVATION_SHAPE, np.uint8)
        self.action_space = gymnasium.spaces.Discrete(len(self._actions))

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Pixels, dict[str, Any]]:
        super().reset(seed=seed)
        self._emulator.restoreState(self._snapshot)
        self._emulator.reset_game()  # A snapshot leaves out the screen, which this draws anew.
        self._observation, self._steps = np.zeros_like(self._observation), 0
        self._held = self._noop
        self._hold(self._noop, int(self.np_random.integers(1, MAX_NOOPS + 1)))
        return self._observation, self._info()

    def step(self, action: int) -> tuple[Pixels, float, bool, bool, dict[str, Any]]:
        reward = self._hold(self._actions[action], self._frameskip)
        self._steps += 1
        terminated = self._emulator.game_over(with_truncation=False)
        truncated = not terminated and self._steps >= self._max_steps
        return self._observation, reward, terminated, truncated, self._info()

    def render(self) -> Any:
        return self._emulator.getScreenRGB() if self.render_mode else None

    def close(self) -> None:
        """Let go of ale-py's objects: it prints a long report on any that are alive at exit."""
        self._emulator = self._snapshot = self._actions = self._noop = self._held = None

    def _hold(self, action: Any, frames: int) -> float:
        """Play some frames, and add the brighter of the last two to the observation."""
        emulator, reward = self._emulator, 0
        for _ in range(frames - 1):
            reward += self._play_frame(action)
        emulator.getScreenGrayscale(self._screens[0])
        reward += self._play_frame(action)
        emulator.getScreenGrayscale(self._screens[1])
        image = self._shrink(np.maximum(self._screens[0], self._screens[1]))
        self._observation = np.concatenate([self._observation[1:], image[None]])
        return float(reward)

    def _play_frame(self, action: Any) -> int:
        """With sticky actions, a frame may repeat the last frame's action (Machado et al. 2018)."""
        may_stick = self._sticky_actions and action != self._held
        if not (may_stick and self.np_random.random() < self._sticky_actions):
            self._held = action
        return self._emulator.act(self._held)

    def _info(self) -> dict[str, Any]:
        return {
            "lives": self._emulator.lives(),
            "episode_frame_number": self._emulator.getEpisodeFrameNumber(),
        }


class AreaResize:
    """Shrinks a screen to 84 x 84. Each new pixel is the average of the area that it covers.

    The pattern of overlaps repeats, every 5 rows and 40 columns of most screens, so the matrices are small.
    They hold whole numbers, which makes the sums exact on any processor.
    """

    def __init__(self, height: int, width: int) -> None:
        self._rows, self._columns = _overlaps(height), _overlaps(width).T.copy()
        self._width = width
        self._area = np.float32(self._rows.shape[1] * len(self._columns))

    def __call__(self, screen: Pixels) -> Pixels:
        bands = screen.astype(np.float32).reshape(-1, self._rows.shape[1], self._width)
        sums = (self._rows @ bands).reshape(-1, len(self._columns)) @ self._columns
        return np.rint(sums / self._area).astype(np.uint8).reshape(SIDE, SIDE)


def _overlaps(length: int) -> NDArray[np.float32]:
    """Return how much each new pixel shares with each old one, over one period [new, old]."""
    old, new = np.array([length, SIDE]) // np.gcd(length, SIDE)
    return np.eye(old, dtype=np.float32).repeat(new, axis=0).reshape(new, old, old).sum(axis=1)
