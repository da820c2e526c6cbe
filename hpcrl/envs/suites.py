"""Collections of tasks from the extras: registering their ids, and wrapping those that need it."""

import warnings
from typing import Any

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec
from gymnasium.spaces import Box, Dict
from numpy.typing import NDArray

from hpcrl.runtime.errors import import_extra

Env = gymnasium.Env[Any, Any]


def register(name: str) -> None:
    """Register the suite that an id belongs to, if it belongs to one."""
    if name.startswith("dm_control/"):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # Every rank would say that it has no display. States need none.
            import_extra("dm_control.suite", "dmc")
            import_extra("shimmy", "dmc")
    elif name.startswith("MinAtar/") and "MinAtar/Breakout-v0" not in gymnasium.registry:
        import_extra("minatar.gym", "minatar").register_envs()
    elif name.startswith(("MiniGrid-", "BabyAI-")):
        import_extra("minigrid", "minigrid")


def wrap(spec: EnvSpec, env: Env) -> Env:
    entry_point = str(spec.entry_point)
    if entry_point.startswith("minatar."):
        return _MinAtar(env)
    if entry_point.startswith("minigrid.") and isinstance(env.observation_space, Dict):
        return _MiniGridView(env)
    return env


class _MinAtar(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Makes an episode depend on its seed alone, and pictures bytes."""

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, Any]:
        if seed is not None:  # Or a sticky action could be the last episode's.
            self.unwrapped.game.last_action = 0  # type: ignore[attr-defined]
        return self.env.reset(seed=seed, options=options)

    def render(self) -> Any:
        picture: Any = self.env.render()
        return (255 * picture).astype(np.uint8) if self.render_mode == "rgb_array" else picture


class _MiniGridView(gymnasium.ObservationWrapper[Any, Any, Any]):
    """Shows the view alone, with a plane for each kind, colour and state, since their codes have no order."""

    def __init__(self, env: Env) -> None:
        from minigrid.core.constants import COLOR_TO_IDX, OBJECT_TO_IDX, STATE_TO_IDX

        super().__init__(env)
        counts = np.array([len(OBJECT_TO_IDX), len(COLOR_TO_IDX), len(STATE_TO_IDX)])
        self._first_planes = counts.cumsum() - counts
        width, height, _ = env.observation_space["image"].shape  # type: ignore[index]
        self._shape = width, height, int(counts.sum())
        self.observation_space = Box(0, 1, self._shape, np.uint8)

    def observation(self, observation: Any) -> NDArray[np.uint8]:
        planes = np.zeros(self._shape, np.uint8)
        np.put_along_axis(planes, observation["image"] + self._first_planes, 1, axis=2)
        return planes
