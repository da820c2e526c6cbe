"""Compiling the kernels that a run will use, once a node, before its clock starts."""

import contextlib

import numpy as np

from hpcrl.actor_critic.config import ActorCriticConfig
from hpcrl.actor_critic.envs import is_strategy, make_envs
from hpcrl.actor_critic.model import starting_model
from hpcrl.actor_critic.multi_agent.envs import agents_of
from hpcrl.envs import strategy
from hpcrl.envs.construction import is_atari
from hpcrl.envs.multi_agent import PETTINGZOO
from hpcrl.rl.on_policy import warm_up
from hpcrl.rl.rollouts import EnvRunner
from hpcrl.runtime.application import import_code


def compile_kernels(config: ActorCriticConfig) -> None:
    warm_up.compile_kernels()
    if config.env.id == PETTINGZOO + strategy.__name__:
        agents_of(config.env)
    if not (is_atari(config.env.id) or is_strategy(config.env)):
        return
    import torch

    from hpcrl.rl.on_policy.networks.plain import build_network

    model = starting_model(config, None)
    blank = np.zeros((1, *model.spaces.input_shape), model.spaces.input_type)
    if config.model.memory == "none":
        build_network(model, torch.device("cpu"))(torch.from_numpy(blank))[0].sum().backward()
    if is_strategy(config.env):
        with contextlib.closing(make_envs(config.env, model.spaces, 1)) as envs:
            EnvRunner(envs, [0]).step(np.zeros(1, np.int64))


def load_acting(config: ActorCriticConfig) -> None:
    """Load what an actor needs, so that no environment waits for that once it has begun."""
    import_code("hpcrl.actor_critic.roles")
    warm_up.load_acting()
