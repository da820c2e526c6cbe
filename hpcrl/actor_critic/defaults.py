"""A new run's defaults: a preset that suits its method and its task, and the values that follow from them."""

from collections.abc import Set
from pathlib import Path
from typing import Any

from gymnasium.spaces import Discrete

from hpcrl.actor_critic.config import ActorCriticConfig
from hpcrl.actor_critic.envs import spaces_of
from hpcrl.actor_critic.model import architecture_for, stacked_frames
from hpcrl.actor_critic.multi_agent import defaults as multi_agent
from hpcrl.envs.construction import is_known_atari
from hpcrl.envs.parts import is_board
from hpcrl.envs.spaces import Spaces
from hpcrl.nn.encoders import DENSE, encoder_for
from hpcrl.rl.asynchronous.defaults import asynchronous_defaults
from hpcrl.rl.model import pretrained_model
from hpcrl.rl.on_policy.architecture import Architecture
from hpcrl.rl.on_policy.learning.replay import step_bytes
from hpcrl.rl.settings import probing
from hpcrl.runtime.settings.reading import read_file
from hpcrl.runtime.store.models import read_model

PRESETS = Path(__file__).with_name("presets")
PPO_KEYS = {"learning.clip", "learning.entropy_weight"}  # Whoever gives one means to use it.
REPLAY_BYTES = 2**29


def defaults(config: ActorCriticConfig, given: Set[str]) -> dict[str, Any]:
    if multi_agent.applies(config):
        return multi_agent.defaults(config, given)
    spaces = _probe(config)
    pace = asynchronous_defaults(config, config.asynchronous_conflicts(with_lag="actor.max_lag" in given))
    is_asynchronous = bool(pace["env.slow"] or config.env.ranks)
    frame = _probe(config, frames=1) if config.env.frames > 1 else spaces  # A stack is of its frames' kind.
    method = _method(config, given, frame, is_asynchronous)
    values = read_file(ActorCriticConfig, path) if (path := _preset(config, method, spaces)) else {}
    values |= {"learning.method": method, "learning.clip_rewards": is_known_atari(config.env.id)}
    if method == "ppo":
        values["actor.max_lag"] = max(values.get("actor.max_lag", 1), config.actor.refresh - 1)
    if "learning.reward_scale" in given:
        values["learning.normalise_returns"] = False
    if config.learning.has_own_method:  # Its loss may know nothing of them.
        values["env.masks"] = False
    if spaces:
        with probing():
            values |= _by_network(config, method, spaces, has_board=bool(frame and _is_board(frame)))
    if is_asynchronous:
        values["actor.max_lag"] = None
    if pace["env.slow"] and method == "ppo":
        values |= read_file(ActorCriticConfig, PRESETS / "slow.yaml")
    return values | pace


def preset(config: ActorCriticConfig) -> Path | None:
    """Return the run's preset. PPO with discrete actions has one only for screens."""
    if multi_agent.applies(config):
        return multi_agent.preset(bool(config.selfplay.teams))
    return _preset(config, config.learning.method, _probe(config))


def _method(config: ActorCriticConfig, given: Set[str], spaces: Spaces | None, is_asynchronous: bool) -> str:
    """Return the method that was asked for, or else the one that suits the first model or the task."""
    if "learning.method" in given:
        return config.learning.method
    if config.run.init_from:  # Q-values are no logits, and logits no Q-values.
        with probing():
            earlier = read_model(config.run.init_from, "actor_critic").settings["learning"]["method"]
            return "pqn" if earlier == "pqn" else "ppo"
    if not spaces or is_asynchronous or given & PPO_KEYS or config.model.memory != "none":
        return "ppo"
    name = config.model.name
    suits = name in ("screen", "board") or (name == "auto" and (_is_screen(spaces) or _is_board(spaces)))
    return "pqn" if suits and isinstance(spaces.action, Discrete) and len(spaces.parts) == 1 else "ppo"


def _by_network(config: ActorCriticConfig, method: str, spaces: Spaces, *, has_board: bool) -> dict[str, Any]:
    values: dict[str, Any] = {}
    if earlier := pretrained_model(config.run, "actor_critic"):
        chosen = Architecture.of(earlier.model)
    else:
        settings = config.model
        if method == "pqn" and settings.name == "auto" and has_board:
            values["model.name"], settings = "board", settings.model_copy(update={"name": "board"})
        chosen = architecture_for(settings, spaces)
    if method == "pqn":
        fitting = REPLAY_BYTES / step_bytes(spaces, stacked_frames(config.env, spaces, chosen))
        values["learning.replay_steps"] = max(1, min(config.learning.replay_steps, int(fitting)))
    return values | {"model.width": chosen.width or None}


def _probe(config: ActorCriticConfig, **changes: Any) -> Spaces | None:
    with probing():
        return spaces_of(config.env.model_copy(update=changes), keeps_parts=config.model.name != DENSE)
    return None


def _is_screen(spaces: Spaces) -> bool:
    """Tell whether an observation is a large picture of bytes, and nothing else."""
    part, *others = spaces.parts
    return not others and part.has_bytes and encoder_for(part) == "screen"


def _is_board(spaces: Spaces) -> bool:
    return is_board(spaces.observation) and not spaces.flatten


def _preset(config: ActorCriticConfig, method: str, spaces: Spaces | None) -> Path | None:
    if method != "ppo":
        return PRESETS / ("pqn.yaml" if method == "pqn" else "one_step.yaml")
    if not spaces:
        return None
    if spaces.layout.mask_size:
        return PRESETS / "screens.yaml" if _is_screen(spaces) else None
    return PRESETS / ("continuous.yaml" if config.model.memory == "none" else "continuous_memory.yaml")
