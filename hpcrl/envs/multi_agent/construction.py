"""PettingZoo environments by their id."""

import re
import warnings
from types import ModuleType
from typing import Any

from hpcrl.envs import openspiel
from hpcrl.envs.multi_agent import OPENSPIEL, PETTINGZOO
from hpcrl.runtime.errors import UsageError, import_extra
from hpcrl.runtime.imports import import_named, trust

FAMILIES = "atari.", "butterfly.", "classic.", "sisl."  # Of PettingZoo's own, which need no "pettingzoo.".
# The tasks that the `pettingzoo` extra installs. A model file may name them, as it may a gymnasium id.
KNOWN_TASK = re.compile(r"(mpe2|(pettingzoo\.)?(atari|butterfly|classic|sisl))\.[a-z_]+_v\d+")


def find_module(env_id: str) -> ModuleType:
    """Return the module that a `pettingzoo/` id names."""
    import_extra("pettingzoo", "pettingzoo")
    name = env_id.removeprefix(PETTINGZOO)
    if not name:
        raise UsageError(f"env.id={env_id} needs a module, as in {PETTINGZOO}mpe2.simple_spread_v4.")
    if KNOWN_TASK.fullmatch(name):
        trust(env_id)
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # PettingZoo's, of modules.
        module = import_named("env.id", env_id, f"pettingzoo.{name}" if name.startswith(FAMILIES) else name)
    if not any(callable(vars(module).get(maker)) for maker in ("parallel_env", "env")):
        raise UsageError(f"env.id={env_id}: the module {name} needs a function parallel_env() or env().")
    return module


def find_game(env_id: str) -> Any:
    """Return the `pyspiel.Game` that an `openspiel/` id names."""
    return openspiel.load_game(env_id.removeprefix(OPENSPIEL), f"env.id={env_id}")


def make_pettingzoo(env_id: str, /, **options: Any) -> Any:
    """Return a `ParallelEnv` where the id has one, and otherwise an `AECEnv`."""
    if env_id.startswith(OPENSPIEL):
        import_extra("pettingzoo", "openspiel")
        from hpcrl.envs.multi_agent.openspiel import OpenSpielEnv

        for key in options.keys() - {"render_mode"}:
            raise UsageError(
                f"env.options.{key} does not reach OpenSpiel. Put a game's parameters in its id, as in "
                f"'{OPENSPIEL}kuhn_poker(players=3)'."
            )
        return OpenSpielEnv(env_id, find_game(env_id), **options)
    makers = vars(find_module(env_id))
    env = makers["parallel_env" if callable(makers.get("parallel_env")) else "env"](**options)
    pettingzoo = import_extra("pettingzoo", "pettingzoo")
    if not isinstance(env, pettingzoo.AECEnv | pettingzoo.ParallelEnv):
        raise UsageError(
            f"{env_id} made a {type(env).__name__}, and must make one of PettingZoo's ParallelEnv or AECEnv."
        )
    return env
