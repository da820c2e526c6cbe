"""Compiling the kernels that a run will use, once a node, before its clock starts."""

import numpy as np
import torch
from gymnasium.spaces import Box, Discrete

from hpcrl.actor_critic.architecture import Architecture
from hpcrl.actor_critic.config import ActorCriticConfig
from hpcrl.actor_critic.envs import is_strategy, make_envs
from hpcrl.actor_critic.learning import METHODS, Batch
from hpcrl.actor_critic.networks.builtin import grid
from hpcrl.actor_critic.networks.screens import ScreenConvolutions
from hpcrl.actor_critic.policy import sample_actions
from hpcrl.envs.atari import OBSERVATION_SHAPE
from hpcrl.envs.closing import closing
from hpcrl.envs.construction import is_atari
from hpcrl.rl.rollouts import EnvRunner


def compile_kernels(config: ActorCriticConfig) -> None:
    sample_actions(np.zeros((1, 1), np.float32), np.zeros(1), 0.0, False)
    network = grid(Box(0, 255, (4, 5, 5), np.uint8), Discrete(2), Architecture("grid", width=1))
    ones = torch.ones(1, 1)
    if method := METHODS.get(config.learning.method):
        observations = torch.zeros((2, 1, 4, 5, 5), dtype=torch.uint8)
        method(network, Batch(observations, ones.long(), ones, ones, ones, ones.bool()), config.learning)
    if is_atari(config.env.id):
        convolutions = ScreenConvolutions(Box(0, 255, OBSERVATION_SHAPE, np.uint8), subtracts_mean=True)
        convolutions(torch.zeros((1, *OBSERVATION_SHAPE), dtype=torch.uint8)).sum().backward()
    elif is_strategy(config.env):
        with closing(make_envs(config.env, 1)) as envs:
            EnvRunner(envs, [0]).step(np.zeros(1, np.int64))
