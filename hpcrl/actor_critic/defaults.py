"""A new run's defaults, which follow from its method and its task."""

from collections.abc import Set
from typing import Any

from hpcrl.actor_critic.config import ActorCriticConfig
from hpcrl.actor_critic.envs import spaces_of
from hpcrl.actor_critic.model import architecture_for
from hpcrl.envs.construction import is_known_atari
from hpcrl.nn.encoders import DENSE
from hpcrl.rl.model import pretrained_model
from hpcrl.rl.on_policy.architecture import Architecture
from hpcrl.rl.settings import probing

# For methods that take one step on each batch.
ONE_STEP = {
    "model.value_trunk": False,
    "actor.rollout": 10,
    "learning.rate": 2e-3,
    "learning.adam_epsilon": 1e-3,
    "learning.max_gradient_norm": None,
    "learning.discount": 0.99,
    "learning.entropy_weight": 0.003,
    "learning.value_weight": 1.0,
}
# For PPO on Atari, where an update costs far more.
ATARI = {
    "actor.rollout": 32,
    "learning.epochs": 3,
    "learning.minibatches": 4,
    "learning.rate": 5e-4,
    "learning.discount": 0.99,
    "learning.gae_lambda": 0.9,
    "learning.entropy_weight": 0.03,
}
# For PPO where all actions are continuous.
CONTINUOUS = {
    "learning.discount": 0.99,
    "learning.gae_lambda": 0.95,
    "learning.entropy_weight": 0.0,
}


def defaults(config: ActorCriticConfig, given: Set[str]) -> dict[str, Any]:
    is_ppo, is_atari = config.learning.method == "ppo", is_known_atari(config.env.id)
    values: dict[str, Any] = {"learning.clip_rewards": is_atari}
    if not is_ppo:
        values |= ONE_STEP
    else:
        values |= {"actor.max_lag": max(1, config.actor.refresh - 1)} | (ATARI if is_atari else {})
    if "learning.reward_scale" in given:
        values["learning.normalise_returns"] = False
    if config.learning.has_own_method:  # Its loss may know nothing of them.
        values["env.masks"] = False
    with probing():
        spaces = spaces_of(config.env, keeps_parts=config.model.name != DENSE)
        if is_ppo and not spaces.layout.mask_size:
            values |= CONTINUOUS
        earlier = pretrained_model(config.run, "actor_critic")
        architecture = Architecture.of(earlier.model) if earlier else architecture_for(config.model, spaces)
        values["model.width"] = architecture.width or None
    return values
