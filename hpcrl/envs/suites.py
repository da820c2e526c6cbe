"""Collections of tasks from the extras: registering their ids, and wrapping those that need it."""

import warnings
from typing import Any

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec
from gymnasium.spaces import Dict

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


def is_minigrid(spec: EnvSpec) -> bool:
    return str(spec.entry_point).startswith("minigrid.")


def wrap(spec: EnvSpec, env: Env, *, view_alone: bool = False) -> Env:
    """Return the environment in its suite's wrapper. `view_alone` is for `MiniGridView`."""
    if str(spec.entry_point).startswith("minatar."):
        return _MinAtar(env)
    if (
        is_minigrid(spec)
        and isinstance(env.observation_space, Dict)
        and "image" in env.observation_space.spaces
    ):
        from hpcrl.envs.minigrid import MiniGridView

        return MiniGridView(env, view_alone=view_alone)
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
